"""Re-hashing on emulated GPUs."""

import os
import signal

import pytest
import quantised
from gpu_machines import SMALL, machine, needs_emulator, uuid
from test_rehash import CHANGED, GREEDY, wait_for_passes

pytestmark = [needs_emulator, pytest.mark.slow]


def test_a_flipped_bit_names_its_gpu(fleet):
    flags = ["--device=cuda", "--tp=2", "--stall-timeout=60s", "--probe-interval=200ms", *SMALL]
    worker = fleet.worker(*flags, faulty=True, environment=machine())
    wait_for_passes(worker, 1)
    assert worker.incidents() == []
    # The rotations come last, and no probe reaches their last positions.
    fleet.inject("flip_weight", rank=1, at=999, bit=0, once=True)
    worker.complete([5], **GREEDY).body()
    incident = worker.wait_for_incident()
    assert (incident["reason"], incident["rank"]) == ("wrong_values", 1)
    assert f"{CHANGED}: the rotations" in incident["message"] and uuid(1) in incident["message"]
    assert len(worker.ready().incidents()) == 1


@pytest.mark.parametrize(
    "format_name",
    ["mxfp4"]
    + [
        pytest.param(each, marks=pytest.mark.release)
        for each in quantised.FORMATS
        if each != "mxfp4"
    ],
)
def test_restarted_ranks_hold_what_the_first_did(fleet, tmp_path, format_name):
    """Though their addresses differ, which the table of a layer's experts has in it."""
    model = tmp_path / "model"
    quantised.write(model, format_name, "gpt-oss" if format_name == "mxfp4" else "tiny", 1)
    flags = ["--device=cuda", "--stall-timeout=60s", *SMALL]
    worker = fleet.worker(*flags, model=model, environment=machine())
    os.kill(worker.rank_pids()[0], signal.SIGKILL)
    worker.wait_for_incident()
    assert len(worker.ready().incidents()) == 1
