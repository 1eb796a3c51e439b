"""Re-hashing and NVML on a real card. tests/gpu/run starts these."""

import os
import signal
import subprocess

import pytest
from test_gpu_models import FLAGS
from waiting import wait_until

IS_REHEARSAL = bool(os.environ.get("LOCKSTEP_GPU_REHEARSAL"))


@pytest.fixture(scope="module")
def worker(module_fleet):
    return module_fleet.worker(*FLAGS, "--probe-interval=200ms")


def test_serving_changes_no_weight(worker):
    def passes():
        return worker.status()["ranks"][0]["weights"]["passes"]

    worker.complete([5] * 50, max_tokens=8, ignore_eos=True).answer()
    wanted = passes() + 2
    wait_until(lambda: passes() >= wanted)
    assert worker.incidents() == []


def ask_nvidia_smi(uuid, field):
    """None if the card has no such figure."""
    command = [
        "nvidia-smi",
        f"--id={uuid}",
        f"--query-gpu={field}",
        "--format=csv,noheader,nounits",
    ]
    text = subprocess.check_output(command, text=True, timeout=30).strip()
    return int(text) if text.isdigit() else None


def test_a_verdict_has_what_nvidia_smi_shows(worker):
    [rank] = worker.status()["ranks"]
    os.kill(rank["pid"], signal.SIGKILL)
    assert worker.wait_for_incident()["reason"] == "rank_died"
    [gpu] = wait_until(lambda: worker.incidents()[0].get("gpus"))
    print(gpu)
    uuid = gpu["uuid"]
    assert uuid == rank["gpu"]["uuid"]
    # An emulated GPU is unknown to any NVML.
    assert (gpu["problem"] is None) != IS_REHEARSAL
    if IS_REHEARSAL:
        return
    assert gpu["xids"] is not None and gpu["throttle_reasons"] is not None
    assert 0 < gpu["sm_clock_mhz"] <= gpu["max_sm_clock_mhz"]
    assert gpu["max_sm_clock_mhz"] == ask_nvidia_smi(uuid, "clocks.max.sm")
    assert 0 < gpu["memory_clock_mhz"] <= ask_nvidia_smi(uuid, "clocks.max.memory")
    assert abs(gpu["temperature_c"] - ask_nvidia_smi(uuid, "temperature.gpu")) <= 10
    assert gpu["ecc_uncorrected"] == ask_nvidia_smi(uuid, "ecc.errors.uncorrected.volatile.total")
