"""Machines with GPUs, as the stand-ins play them. See tests/cuda/standins/standin.h."""

import os
from pathlib import Path

import pytest
from paths import BUILD

MODULE = BUILD / "tests" / "cuda" / "lockstep-cuda-emulated.so"
# Few rows, so that there are few graphs to record on an emulator.
SMALL = ["--max-num-seqs=2", "--max-num-batched-tokens=32", "--max-model-len=256"]

needs_emulator = pytest.mark.skipif(
    not MODULE.exists() and not os.environ.get("CI"), reason="built without the CUDA Toolkit"
)


def machine(**traits):
    """The environment for machine(peer="hangs", gpus=2). Names in capitals stay as they are."""
    names = {name: name if name.isupper() else f"STANDIN_{name.upper()}" for name in traits}
    return {"LOCKSTEP_CUDA_MODULE": str(MODULE)} | {names[k]: str(v) for k, v in traits.items()}


def uuid(physical):
    return f"GPU-00000000-0000-0000-0000-{physical:012x}"


def pci_address(physical):
    return f"0000:{physical + 1:02x}:00.0"


def children(worker):
    files = Path(f"/proc/{worker.pid}/task").glob("*/children")
    return {int(pid) for file in files for pid in file.read_text().split()}
