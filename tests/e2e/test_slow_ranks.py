"""Ranks that are slow, crawl or flap. tests/unit/worker/group/test_speed.c has the wider sweeps."""

import contextlib
import os
import re
import signal
import threading
import time
from pathlib import Path

import pytest
from gpu_machines import SMALL, machine, needs_emulator
from hogs import busy_processes
from openapi import JSON, answer_schema, check
from waiting import wait_until

# A verdict then takes 1.5 s of work.
QUICK = ["--stall-timeout=500ms", "--restart-after=10m"]
SEEDED = {"seed": 1, "max_tokens": 20, "ignore_eos": True}


def named(worker):
    return [(incident["reason"], incident["rank"]) for incident in worker.incidents()]


def paced_worker(fleet, *flags, **options):
    """Its steps take a few milliseconds, mostly asleep."""
    fleet.inject("slow", phase="embed", ms=4)
    return fleet.worker(*flags, faulty=True, **options)


@contextlib.contextmanager
def repeating(action):
    done = threading.Event()

    def repeat():
        while not done.is_set():
            action(done)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def traffic(server, tokens=100, rest_s=0, prompt=(5, 6, 7)):
    def ask(done):
        if server.complete(prompt, max_tokens=tokens, ignore_eos=True).json().get("error"):
            done.wait(0.02)
        done.wait(rest_s)

    return repeating(ask)


def set_apart(worker, rank):
    """So that a busy test machine excuses none of the rank's slowness. Returns its process id."""
    pid = worker.rank_pids()[rank]
    os.setpriority(os.PRIO_PROCESS, pid, os.getpriority(os.PRIO_PROCESS, pid) + 1)
    return pid


def duty_cycle(pid, running_s, period_s):
    def times():
        return Path(f"/proc/{pid}/schedstat").read_text()

    def cycle(done):
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            os.kill(pid, signal.SIGSTOP)
            done.wait(period_s - running_s)
            before = times()
            os.kill(pid, signal.SIGCONT)
            # On a busy machine it may get no core in that time, and would then be stalled.
            while not done.wait(running_s) and times() == before:
                pass

    return repeating(cycle)


@pytest.mark.parametrize(("tp", "rank"), [(1, 0), (3, 1)])
def test_a_throttled_rank_is_named_serves_on_and_is_cleared_without_traffic(fleet, tp, rank):
    worker = paced_worker(fleet, f"--tp={tp}", *QUICK)
    router = fleet.router([worker])
    expected = router.complete("Hi", **SEEDED).answer()
    assert worker.status()["slowdown"] == 1
    throttle = fleet.inject("throttle", rank=rank, factor=8)
    with traffic(router, tokens=10):
        incident = worker.wait_for_incident()
    assert incident["factor"] >= 2.25
    assert incident["message"].startswith(f"rank {rank} (cpu) is slow: its work takes ")

    status = worker.status()
    check(answer_schema("/status", 200, JSON), status, closed=True)
    assert (status["state"], worker.probe()) == ("ready", 200)
    assert [each["slowdown"] > 1 for each in status["ranks"]] == [i == rank for i in range(tp)]
    assert status["slowdown"] == status["ranks"][rank]["slowdown"]
    assert f"tp{tp}" in status["speed"]["hardware"] and status["speed"]["relative_cost"] > 0
    assert worker.metric("lockstep_rank_slowdown", rank=str(rank)) > 1
    assert router.complete("Hi", **SEEDED).answer() == expected
    assert worker.metric("lockstep_requests_total", outcome="handed_back") == 0

    throttle.unlink()
    wait_until(lambda: worker.status()["slowdown"] == 1)
    assert named(worker) == [("rank_slow", rank)] and worker.status()["restarts"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(("tp", "rank"), [(1, 0), (2, 1)])
def test_a_rank_that_runs_a_tenth_of_the_time_is_named(fleet, tp, rank):
    """With steps of about 100 microseconds, from the first request on, and a lone client."""
    # So little work fits between two stops that it may count as a crawl, if a restart is allowed.
    worker = fleet.worker(f"--tp={tp}", *QUICK, "--max-restarts=0")
    with duty_cycle(worker.rank_pids()[rank], 0.025, 0.25), traffic(worker, rest_s=0.02):
        worker.wait_for_incident()
    assert named(worker) == [("rank_slow", rank)]


@pytest.mark.slow
def test_a_rank_that_is_stopped_inside_a_collective_is_not_excused(fleet):
    """Rank 0 spends nearly all its time waiting for rank 1, so the signals find it there."""
    fleet.inject("slow", rank=1, phase="mlp", ms=3)
    worker = fleet.worker("--tp=2", *QUICK, faulty=True)
    with duty_cycle(worker.rank_pids()[0], 0.05, 0.25), traffic(worker, tokens=20):
        worker.wait_for_incident()
    assert named(worker) == [("rank_slow", 0)]


@pytest.mark.slow
def test_one_long_step_is_judged_while_it_runs(fleet):
    worker = fleet.worker(*QUICK, faulty=True)
    fleet.inject("slow", phase="attention", layer=0, ms=200, token=9)
    fleet.inject("throttle", factor=3000, token=9)
    call = worker.complete([9], max_tokens=1)
    incident = worker.wait_for_incident()
    assert worker.status()["load"]["running"] == 1 and incident["rank"] == 0
    call.leave()


@pytest.mark.slow
@pytest.mark.parametrize(("tp", "rank"), [(1, 0), (2, 1)])
def test_a_crawling_rank_is_stalled_until_it_really_recovers(fleet, tp, rank):
    worker = paced_worker(fleet, f"--tp={tp}", "--restart-after=10m")
    expected = worker.complete("Hi", **SEEDED).answer()
    with duty_cycle(set_apart(worker, rank), 0.002, 0.65):
        call = worker.complete("Hi", **SEEDED)
        assert "crawls" in worker.wait_for_incident()["message"]
        step = worker.status()["ranks"][rank]["step"]
        while (status := worker.status())["ranks"][rank]["step"] < step + 2:
            assert status["state"] == "stalled"
            time.sleep(0.05)
    assert call.answer() == expected
    assert worker.ready().status()["restarts"] == 0 and named(worker) == [("rank_stalled", rank)]


@pytest.mark.slow
def test_a_lone_worker_that_crawls_on_after_a_restart_still_serves(fleet):
    worker = paced_worker(fleet, "--stall-timeout=500ms", "--restart-after=600ms")
    router = fleet.router([worker])
    fields = SEEDED | {"max_tokens": 4}
    expected = router.complete("Hi", **fields).answer()
    set_apart(worker, 0)
    fleet.inject("throttle", factor=150)
    while worker.status()["slowdown"] == 1:
        assert router.complete("Hi", **fields).answer() == expected
    assert named(worker) == [("rank_stalled", 0), ("rank_slow", 0)]
    assert (worker.probe(), worker.status()["restarts"]) == (200, 1)


def test_with_no_restart_to_spare_a_crawling_rank_is_only_slow(fleet):
    worker = paced_worker(fleet, *QUICK, "--max-restarts=0")
    set_apart(worker, 0)
    fleet.inject("throttle", factor=100)
    with traffic(worker, tokens=2):
        worker.wait_for_incident()
    assert named(worker) == [("rank_slow", 0)]


@pytest.mark.slow
def test_a_flapping_group_is_readmitted_later_each_time_and_then_restarted(fleet):
    worker = fleet.worker("--tp=2", *QUICK)
    expected = worker.complete("Hi", **SEEDED).answer()
    pid = worker.rank_pids()[1]
    for number in range(1, 5):
        worker.ready()
        os.kill(pid, signal.SIGSTOP)
        call = worker.complete("Hi", **SEEDED)
        worker.wait_for_incident(number)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
        assert call.answer() == expected
    messages = " ".join(incident["message"] for incident in worker.incidents())
    assert re.findall(
        r"stalled (\d) times in a row, so it (must go \S+|is restarted)", messages
    ) == [
        ("2", "must go 0.5"),
        ("3", "must go 1.0"),
        ("4", "is restarted"),
    ]
    assert named(worker) == [("rank_stalled", 1)] * 4 and worker.status()["restarts"] == 1


@pytest.mark.slow
def test_a_rank_that_stops_again_on_probation_is_not_readmitted(fleet):
    worker = fleet.worker()
    [pid] = worker.rank_pids()
    for number in 1, 2:
        worker.ready()
        os.kill(pid, signal.SIGSTOP)
        call = worker.complete("Hi", max_tokens=1)
        worker.wait_for_incident(number)
        os.kill(pid, signal.SIGCONT)
        assert call.status == 200
    os.kill(pid, signal.SIGSTOP)
    returns = worker.log().count("progress has returned")
    worker.wait_for_incident(3)
    assert worker.log().count("progress has returned") == returns


@pytest.mark.slow
def test_a_stall_that_ends_at_once_drops_the_timings_before_it(fleet):
    """Mostly, the rank runs again before the watchdog's next tick."""
    worker = paced_worker(fleet, *QUICK)
    pid = worker.rank_pids()[0]
    with traffic(worker, tokens=10):
        wait_until(lambda: worker.status()["speed"]["relative_cost"])
    os.kill(pid, signal.SIGSTOP)
    call = worker.complete("Hi", max_tokens=1)
    worker.wait_for_incident()
    os.kill(pid, signal.SIGCONT)
    call.answer()
    assert worker.ready().status()["speed"]["relative_cost"] is None


@pytest.mark.slow
def test_ranks_that_are_slow_alike_and_steps_that_are_held_raise_nothing(fleet):
    worker = paced_worker(fleet, "--tp=2", *QUICK)
    hold = fleet.hold(0)
    call = worker.complete("Hi")
    wait_until(worker.is_held)
    time.sleep(2)
    hold.unlink()
    call.answer()
    fleet.inject("throttle", factor=8)
    worker.complete("Hi", max_tokens=100, ignore_eos=True).answer()
    assert named(worker) == [] and worker.status()["speed"]["relative_cost"] > 0


@pytest.mark.release
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_rank_that_is_starved_alone_is_named_and_a_crowded_worker_is_not(fleet):
    core = min(os.sched_getaffinity(0))
    flags = ["--threads=1", "--max-restarts=0", "--no-enable-prefix-caching", *QUICK]
    request = {"prompt": [5] * 2000, "tokens": 1}
    on_core = ["taskset", "--cpu-list", str(core)]
    crowded = fleet.worker(*flags, wrapper=on_core)
    starved = fleet.worker(*flags)
    os.sched_setaffinity(starved.rank_pids()[0], {core})
    with busy_processes(4, on_core), traffic(crowded, **request), traffic(starved, **request):
        starved.wait_for_incident()
        wait_until(lambda: crowded.status()["speed"]["relative_cost"])
        time.sleep(2)
    assert (named(starved), named(crowded)) == ([("rank_slow", 0)], [])


@needs_emulator
@pytest.mark.release
@pytest.mark.parametrize("how", ["throttle", "signals"])
@pytest.mark.parametrize(("tp", "rank"), [(1, 0), (2, 0), (2, 1)])
def test_a_slow_gpu_is_named(fleet, tp, rank, how):
    flags = ["--device=cuda", f"--tp={tp}", *SMALL, "--restart-after=10m"]
    worker = fleet.worker(*flags, faulty=True, environment=machine(gpus=2))
    with contextlib.ExitStack() as stack:
        if how == "throttle":
            fleet.inject("throttle", rank=rank, factor=10)
        else:
            stack.enter_context(duty_cycle(worker.rank_pids()[rank], 0.05, 0.5))
        stack.enter_context(traffic(worker, tokens=4))
        incident = worker.wait_for_incident()
    assert named(worker) == [("rank_slow", rank)] and f"(cuda:{rank}, " in incident["message"]
