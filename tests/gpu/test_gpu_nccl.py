"""Two ranks over NCCL, sharing a GPU if there is only one. tests/gpu/run starts these."""

import json
import os
import signal
import subprocess

import pytest
from paths import LOCKSTEP
from test_cuda_models import BF16, TOLERANCE, measure
from test_gpu_models import FLAGS


@pytest.fixture(scope="module")
def worker(module_fleet):
    command = [LOCKSTEP, "doctor", "--device=cuda", "--no-compare-logits", "--json"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    sharing = ["--share-gpu"] if len(report["gpus"]) < 2 else []
    return module_fleet.worker(*FLAGS, "--tp=2", *sharing)


def test_tp2_matches_transformers(worker, tiny_model):
    print(worker.status()["transport_trials"])
    assert measure(worker, tiny_model, BF16) < TOLERANCE


@pytest.mark.parametrize(
    ("number", "reason"),
    [(signal.SIGSTOP, "rank_stalled"), (signal.SIGKILL, "rank_died")],
    ids=["frozen", "killed"],
)
def test_a_rank_is_named_and_replaced(worker, number, reason):
    before = worker.ready().status()
    rank = before["ranks"][1]
    os.kill(rank["pid"], number)
    call = worker.complete([5, 6, 7], max_tokens=4)
    incident = worker.wait_for_incident(len(before["incidents"]) + 1)
    call.leave()
    assert (incident["reason"], incident["rank"]) == (reason, 1)
    assert rank["gpu"]["uuid"] in incident["message"]

    reply = worker.ready().complete([5, 6, 7], max_tokens=4, ignore_eos=True).json()
    assert reply["usage"]["completion_tokens"] == 4
    assert rank["pid"] not in worker.rank_pids()
