"""Each family and each format on the emulated GPU, against transformers."""

import json
import re

import checkpoints
import clear_routes
import pytest
import quantised
from family_settings import FAMILIES
from gpu_machines import machine, needs_emulator
from test_cuda_models import BF16, F16, TOLERANCE, graphs_replayed, measure, start

pytestmark = [needs_emulator, pytest.mark.slow]

MIB = 1 << 20


def write(folder, name, format_name=None, adjust=clear_routes.separate, **settings):
    """Returns the folder to serve, and the one that transformers is to load."""
    if not format_name:
        return (checkpoints.write(folder, name, 1, adjust=adjust, **settings),) * 2
    quantised.write(folder, format_name, name, 1, adjust=adjust, **settings)
    return folder, quantised.reference(folder)


def cases():
    """Every family and format at TP=1 and 2. Between them, the first few have every block."""
    usual = [("qwen3.5-moe", "gptq-ordered", 2), ("gpt-oss", "mxfp4", 1), ("gemma4-moe", None, 2)]
    pairs = [(name, None) for name in FAMILIES]
    pairs += [("gpt-oss" if each == "mxfp4" else "tiny", each) for each in quantised.FORMATS]
    pairs += [("qwen3-moe", "fp8-block"), ("mixtral", "awq"), ("gemma4-e", "ct-mixed")]
    rest = [(*pair, tp) for pair in pairs for tp in (1, 2) if (*pair, tp) not in usual]
    return usual + [pytest.param(*case, marks=pytest.mark.release) for case in rest]


@pytest.mark.parametrize(("name", "format_name", "tp"), cases())
def test_matches_transformers(fleet, tmp_path, name, format_name, tp):
    folder, reference = write(tmp_path / "model", name, format_name)
    dtype = BF16 if tp == 1 or name.startswith(("gemma", "gpt-oss")) else F16
    order = "forward" if tp == 1 else "reverse"
    worker = start(fleet, folder, f"--tp={tp}", f"--dtype={dtype}", order=order)
    assert measure(worker, reference, dtype) < TOLERANCE
    assert all(len(graphs_replayed(worker, device)) >= 5 for device in range(tp))


@pytest.mark.release
@pytest.mark.parametrize("name", ["gpt-oss", "qwen2-moe", "gemma4-moe", "granite-shared"])
def test_a_random_router_weighs_experts_as_in_transformers(fleet, tmp_path, name):
    """All experts are chosen, so no tie matters, and every weight of a router counts in full."""
    setting = "top_k_experts" if name == "gemma4-moe" else "num_experts_per_tok"
    folder, _ = write(tmp_path / "model", name, adjust=None, **{setting: 7})
    assert measure(start(fleet, folder, f"--dtype={BF16}"), folder, BF16) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "format_name", "tp"),
    [
        ("qwen3.5-moe", "awq", 2),
        pytest.param("gemma4-e", None, 1, marks=pytest.mark.release),
        pytest.param("gpt-oss", "mxfp4", 1, marks=pytest.mark.release),
        pytest.param("gemma4-moe", None, 2, marks=pytest.mark.release),
        pytest.param("qwen3.5-moe", None, 1, marks=pytest.mark.release),
    ],
)
def test_the_memory_plan_covers_what_ranks_allocate(fleet, tmp_path, name, format_name, tp):
    """The context is so long that the cache takes all that the plan leaves."""
    folder, _ = write(tmp_path / "model", name, format_name, max_position_embeddings=1 << 18)
    flags = ["--device=cuda", f"--tp={tp}", "--max-num-seqs=8", "--max-num-batched-tokens=128"]
    flags += ["--gpu-memory-utilization=0.5", "--max-model-len=262144", "--stall-timeout=60s"]
    environment = machine(trace=1, gpu_mib=1024)
    log = fleet.worker(*flags, "--restart-after=60s", model=folder, environment=environment).log()

    # The stand-ins take nothing of what the plan keeps for the real libraries and for graphs.
    layers = json.loads((folder / "config.json").read_text())["num_hidden_layers"]
    planned = (512 - 256 - 16 * layers) * MIB
    # A rank has this before its free memory is measured.
    workspace = 32 * MIB
    held = [int(re.findall(rf"device {rank} holds (\d+)", log)[-1]) for rank in range(tp)]
    unused = planned - (max(held) - workspace)
    print(f"{unused / MIB:.2f} MiB of the plan are unused")
    # Small matrices need little of the 64 MiB for widening.
    assert 0 <= unused - (63 * MIB if format_name else 0) < 8 * MIB
