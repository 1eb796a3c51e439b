"""Verdicts on real rank processes, what follows from them, and the alarms that must not sound."""

import json
import math
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest
from hogs import busy_processes
from servers import is_alive
from stub_server import run_lockstep
from waiting import wait_until

QUICK = ["--stall-timeout=1s", "--restart-after=1.2s"]
PATIENT = ["--stall-timeout=1s", "--restart-after=10m"]
SEEDED = {"seed": 1, "max_tokens": 20, "ignore_eos": True}


def named(incident):
    return incident["reason"], incident["rank"]


def test_a_stopped_rank_is_named_everywhere_and_rejoins_without_a_reload(fleet):
    worker = fleet.worker("--tp=3", *PATIENT, faulty=True)
    expected = worker.complete("Hi", **SEEDED).answer()
    pids = worker.rank_pids()
    hold = fleet.inject("hold", rank=1, phase="attention", layer=1, position=10)
    call = worker.complete("Hi", **SEEDED)
    wait_until(worker.is_held)
    os.kill(pids[1], signal.SIGSTOP)
    hold.unlink()

    incident = worker.wait_for_incident()
    assert named(incident) == ("rank_stalled", 1)
    assert re.fullmatch(
        r"rank 1 \(cpu\) made no progress for \S+ s in attention, layer 1, step \d+; "
        r"it is stopped by a signal; ranks 0 and 2 wait for it",
        incident["message"],
    )
    status = worker.status()
    assert (status["state"], status["message"]) == ("stalled", incident["message"])
    assert [rank["phase"] for rank in status["ranks"]] == ["all_reduce", "attention", "all_reduce"]
    assert [worker.probe(path) for path in ("/readyz", "/health", "/livez")] == [503, 503, 200]
    assert worker.metric("lockstep_incidents_total", reason="rank_stalled", rank="1") == 1
    assert incident["message"] in run_lockstep("status", worker.url).stdout
    wait_until(lambda: incident["message"] in worker.log())
    assert worker.complete("Hi").status == 503

    os.kill(pids[1], signal.SIGCONT)
    assert call.answer() == expected
    assert worker.ready().rank_pids() == pids and worker.status()["restarts"] == 0


@pytest.mark.parametrize(
    ("tp", "rank", "action", "phase", "evidence"),
    [
        (1, 0, "spin", "mlp", "it is spinning or starved of CPU"),
        (2, 1, "spin", "attention", "it is spinning or starved of CPU; rank 0 waits for it"),
        (4, 3, "block", "logits", "it is blocked; ranks 0, 1 and 2 wait for it"),
        (2, 0, "block", "all_reduce", "it is blocked; rank 1 waits for it"),
        (2, 0, "spin", "sample", "it is spinning or starved of CPU"),
    ],
)
def test_a_stuck_rank_is_named_and_the_ranks_are_replaced(fleet, tp, rank, action, phase, evidence):
    worker = fleet.worker(f"--tp={tp}", *QUICK, faulty=True)
    expected = worker.complete("Hi", **SEEDED).answer()
    pids = worker.rank_pids()
    fleet.inject(action, rank=rank, phase=phase, position=10, once=True)
    assert worker.complete("Hi", **SEEDED).answer() == expected
    [incident] = worker.incidents()
    assert named(incident) == ("rank_stalled", rank)
    assert f" in {phase}, " in incident["message"] and incident["message"].endswith(evidence)
    assert not any(map(is_alive, pids)) and all(map(is_alive, worker.rank_pids()))
    assert worker.metric("lockstep_group_restarts_total") == 1


@pytest.mark.parametrize(
    ("action", "ending"),
    [
        ("crash", r"was killed by SIGSEGV in mlp, layer 2, step \d+"),
        ("exit", r"exited with code 3 in mlp, layer 2, step \d+"),
        ("fail", r"exited with code 1 in mlp, .*its last error: the device is lost \(injected\)"),
    ],
)
def test_a_dead_rank_is_named_with_its_cause(fleet, action, ending):
    worker = fleet.worker("--tp=2", "--stall-timeout=10m", faulty=True)
    fleet.inject(action, rank=1, phase="mlp", layer=2, once=True)
    worker.complete("Hi").answer()
    [incident] = worker.incidents()
    assert named(incident) == ("rank_died", 1)
    assert re.fullmatch(rf"rank 1 \(cpu\) {ending}", incident["message"])


def test_an_idle_rank_that_is_killed_is_replaced(fleet):
    worker = fleet.worker("--tp=2")
    os.kill(worker.rank_pids()[0], signal.SIGKILL)
    assert worker.wait_for_incident()["message"] == "rank 0 (cpu) was killed by SIGKILL while idle"
    worker.ready().complete("Hi").answer()


def test_of_ranks_that_fail_one_after_another_the_first_is_the_cause(fleet):
    worker = fleet.worker("--tp=3", "--stall-timeout=10m", faulty=True)
    pids = worker.rank_pids()
    holds = [fleet.inject("hold", rank=rank, phase="mlp", layer=0) for rank in range(3)]
    failure = fleet.inject("fail", phase="mlp", layer=0)
    call = worker.complete("Hi")
    wait_until(lambda: {rank["phase"] for rank in worker.status()["ranks"]} == {"mlp"})
    # The supervisor finds all three dead at once.
    worker.process.send_signal(signal.SIGSTOP)
    for rank in (2, 0, 1):
        holds[rank].unlink()
        wait_until(lambda rank=rank: not is_alive(pids[rank]))
    failure.unlink()
    worker.process.send_signal(signal.SIGCONT)
    call.answer()
    assert [named(incident) for incident in worker.incidents()] == [("rank_died", 2)]


@pytest.mark.parametrize("action", ["skip", "repeat", "resize"])
@pytest.mark.parametrize(("tp", "rank", "layer"), [(2, 0, 0), (3, 2, 2)])
def test_an_odd_collective_is_named_and_no_wrong_sum_gets_out(fleet, action, tp, rank, layer):
    worker = fleet.worker(f"--tp={tp}", faulty=True)
    fields = {**SEEDED, "logprobs": 2, "stream": True}
    expected = worker.complete("Hi", **fields).answer()
    fleet.inject(action, rank=rank, layer=layer, position=10, once=True)
    assert worker.complete("Hi", **fields).answer() == expected
    assert [named(incident) for incident in worker.incidents()] == [("collective_mismatch", rank)]


def test_when_every_rank_blocks_at_one_point_nobody_is_named(fleet):
    worker = fleet.worker("--tp=3", *PATIENT, faulty=True)
    fleet.inject("block", phase="mlp", layer=1)
    call = worker.complete("Hi")
    incident = worker.wait_for_incident()
    assert named(incident) == ("group_stalled", None)
    assert "in mlp, layer 1" in incident["message"] and "no one rank" in incident["message"]
    call.leave()


def test_a_scheduler_that_issues_nothing_is_a_stall_and_ends_the_worker(fleet):
    worker = fleet.worker("--tp=2", *QUICK, faulty=True)
    pids = worker.rank_pids()
    fleet.inject("stick_scheduler")
    call = worker.complete("Hi")
    assert call.status == 503 and "the scheduler has had work" in call.error()["message"]
    assert worker.exit_code() == 1 and not any(map(is_alive, pids))
    assert "the scheduler has had work" in worker.log().splitlines()[-1]


def test_a_scheduler_that_comes_back_rejoins(fleet):
    worker = fleet.worker(*PATIENT, faulty=True)
    router = fleet.router([worker])
    fault = fleet.inject("stick_scheduler")
    call = router.complete("Hi")
    assert named(worker.wait_for_incident()) == ("scheduler_stalled", None)
    wait_until(lambda: worker.metric("lockstep_requests_total", outcome="handed_back") == 1)
    fault.unlink()
    call.answer()


def test_a_group_that_fails_every_request_does_not_live_on(fleet):
    worker = fleet.worker("--max-restarts=1", faulty=True)
    fleet.inject("crash", phase="mlp", probes=False)
    assert worker.complete("first").status == 422
    assert worker.ready().complete("second").status == 503
    assert worker.exit_code() == 1


def test_restarts_back_off_and_end_with_the_verdict(fleet, tmp_path):
    message = tmp_path / "termination-log"
    message.touch()
    worker = fleet.worker("--tp=2", "--max-restarts=3", f"--termination-log={message}")
    for number in range(1, 5):
        os.kill(worker.ready().rank_pids()[1], signal.SIGKILL)
        wait_until(lambda number=number: worker.log().count("SIGKILL") >= number)
    assert worker.exit_code() == 1
    verdict = "giving up after 3 restarts: rank 1 (cpu) was killed by SIGKILL while idle"
    assert worker.log().splitlines()[-1].endswith(verdict) and message.read_text() == verdict
    assert re.findall(r"new ones in (\S+) s", worker.log()) == ["0.00", "0.25", "0.50"]


@pytest.mark.slow
def test_a_killed_rank_that_never_exits_ends_the_worker(fleet):
    worker = fleet.worker(*QUICK, faulty=True)
    fleet.inject("ignore_kill")
    fleet.inject("block", phase="mlp")
    assert worker.complete("Hi").status == 503
    assert worker.exit_code() == 1
    assert re.search(r"rank 0 \(pid \d+\) has not exited.*made no progress", worker.log())


def test_ranks_die_with_their_supervisor(fleet):
    worker = fleet.worker("--tp=3")
    pids = worker.rank_pids()
    os.kill(pids[1], signal.SIGSTOP)
    worker.process.kill()
    wait_until(lambda: not any(map(is_alive, pids)))


def test_nan_fails_one_request_and_its_pages_go_nowhere(fleet):
    worker = fleet.worker("--tp=2", "--max-num-batched-tokens=32", faulty=True)
    clean = [5] * 90
    expected = worker.complete(clean, logprobs=1, **SEEDED).answer()
    fleet.inject("nan", nan_token=77)
    hold = fleet.hold(0)
    tainted = [77] + [6] * 99
    calls = [worker.complete(tainted), worker.complete(clean, logprobs=1, **SEEDED)]
    worker.wait_for_sequences(2)
    hold.unlink()
    assert (calls[0].status, calls[0].error()["code"]) == (500, "bad_logits")
    assert calls[1].answer() == expected

    cached = worker.metric("lockstep_cached_prompt_tokens_total")
    assert worker.complete(tainted).status == 500
    assert worker.metric("lockstep_cached_prompt_tokens_total") == cached
    # This one is given the pages that still hold NaN.
    worker.complete([9] * 21, logprobs=1).answer()
    assert worker.incidents() == []


# No false alarms. The sleeps here are what is being tested.


@pytest.mark.slow
def test_a_frozen_pod_is_not_judged_for_the_gap(fleet):
    worker = fleet.worker("--tp=2", "--stall-timeout=4s", faulty=True)
    hold = fleet.hold(0)
    call = worker.complete("Hi")
    worker.wait_for_load(running=1)
    worker.signal_all(signal.SIGSTOP)
    time.sleep(6)
    # The supervisor wakes first, and finds that its ranks have done nothing for 6 s.
    worker.process.send_signal(signal.SIGCONT)
    worker.status()
    worker.signal_all(signal.SIGCONT)
    hold.unlink()
    call.answer()
    assert worker.incidents() == []


def thread_statuses(pids):
    return [path.read_text() for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/status")]


def context_switches(pids):
    return sum(map(int, re.findall(r"switches:\s*(\d+)", "".join(thread_statuses(pids)))))


@pytest.mark.slow
def test_a_long_prefill_is_healthy(fleet, tiny_model, tmp_path):
    """One step of real matrix products, made longer until it has lasted five timeouts."""
    folder = shutil.copytree(tiny_model, tmp_path / "wide")
    wide = {"num_hidden_layers": 1, "hidden_size": 1024, "intermediate_size": 32768}
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | wide))
    flags = ["--load-format=dummy", "--max-num-batched-tokens=4096", "--no-enable-prefix-caching"]
    environment = {"LOCKSTEP_CPU_PATH": "portable"}
    worker = fleet.worker(
        *flags, "--threads=1", "--stall-timeout=1s", model=folder, environment=environment
    )

    def seconds_of_step(length):
        """By the worker's own clock, which no delay in this process can add to."""
        series = "lockstep_time_to_first_token_seconds_sum"
        before = worker.metric(series)
        worker.complete([1] * length, max_tokens=1).answer()
        return worker.metric(series) - before

    length = 8
    while (seconds := seconds_of_step(length)) < 5:
        assert length < 4095, "no prefill was long enough"
        length = min(4095, math.ceil(length * 6 / seconds))
    assert worker.incidents() == []


@pytest.mark.slow
def test_idleness_is_healthy_and_uses_no_cpu(fleet):
    """Between the checks of its values."""
    worker = fleet.worker("--tp=2", "--threads=2", "--stall-timeout=1s", "--probe-interval=1h")
    worker.complete([1] * 200).answer()
    pids = worker.rank_pids()

    def switches_once_asleep():
        """Threads spin for a moment after a step, which on a busy machine can take any time."""
        count = context_switches(pids)
        is_asleep = all("(sleeping)" in status for status in thread_statuses(pids))
        return is_asleep and count == context_switches(pids) and count

    before = wait_until(switches_once_asleep)
    time.sleep(10)
    assert context_switches(pids) == before and worker.rank_pids() == pids
    assert (worker.probe(), worker.incidents()) == (200, [])


@pytest.mark.slow
@pytest.mark.parametrize(("tp", "cores", "hogs"), [(8, 2, 0), (8, 2, 6), (4, 1, 0), (4, 1, 4)])
def test_more_ranks_than_cores_and_busy_neighbours(fleet, tp, cores, hogs):
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    wrapper = ["taskset", "--cpu-list", allowed]
    with busy_processes(hogs, wrapper):
        worker = fleet.worker(f"--tp={tp}", wrapper=wrapper)
        calls = [worker.complete([i] * 300, max_tokens=30, ignore_eos=True) for i in range(8)]
        assert [call.json()["usage"]["completion_tokens"] for call in calls] == [30] * 8
    assert worker.incidents() == [] and "1 thread)" in worker.log()
