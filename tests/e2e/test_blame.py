"""A request that makes ranks fail is ended, and no other is blamed."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from servers import COMPLETIONS
from waiting import wait_until

QUICK = ["--stall-timeout=1s", "--restart-after=1.5s"]
PROMPT = list(range(30, 50))
SAMPLED = {"seed": 4, "temperature": 1.5, "max_tokens": 60, "ignore_eos": True}
STREAM = {"prompt": PROMPT, "stream": True, **SAMPLED}
POISON = 777


@pytest.mark.slow
@pytest.mark.parametrize("action", ["crash", "spin"])
@pytest.mark.parametrize("workers", [0, 1, 3], ids=["direct", "one worker", "three workers"])
def test_poison_fails_alone_and_the_fleet_lives(fleet, workers, action):
    flags = ["--tp=2", "--max-restarts=1", *QUICK]
    group = [fleet.worker(*flags, faulty=True) for _ in range(max(workers, 1))]
    server = fleet.router(group) if workers else group[0]
    bodies = [STREAM | {"seed": seed, "logit_bias": {POISON: -100}} for seed in range(6)]
    expected = [server.call(COMPLETIONS, body).answer() for body in bodies]

    fleet.inject(action, rank=1, phase="mlp", token=POISON)
    hold = fleet.hold(30)
    innocents = [server.call(COMPLETIONS, body).read_events(1) for body in bodies[:1]]
    innocents += [server.call(COMPLETIONS, body) for body in bodies[1:]]
    poison = {"prompt": [1, POISON, 2], "stream": True}
    call = server.call(COMPLETIONS, poison)
    wait_until(
        lambda: sum(w.sequence_count() for w in group) == 7 or any(w.incidents() for w in group)
    )
    hold.unlink()

    assert call.error()["code"] == "poison_request"
    assert [innocent.answer() for innocent in innocents] == expected
    incidents = [incident for worker in group for incident in worker.ready().incidents()]
    assert sorted(incident["by_suspect"] for incident in incidents) == [False, True, True]

    # It is remembered, and the official client does not try again.
    assert server.call(COMPLETIONS, poison).status == 422
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    with pytest.raises(openai.UnprocessableEntityError):
        client.post("/completions", cast_to=object, content=json.dumps(poison).encode())
    assert sum(len(worker.incidents()) for worker in group) == 3


@pytest.mark.parametrize("routed", [False, True], ids=["direct", "routed"])
def test_poison_that_strikes_only_in_decoding(fleet, routed):
    worker = fleet.worker("--max-restarts=1", faulty=True)
    server = fleet.router([worker]) if routed else worker
    fleet.inject("crash", phase="mlp", token=POISON, rows=1)
    assert server.complete(PROMPT, logit_bias={POISON: 100}).status == 422
    worker.ready().complete("Hi", logit_bias={POISON: -100}).answer()


@pytest.mark.parametrize("routed", [False, True], ids=["direct", "routed"])
def test_poison_is_found_even_if_its_client_never_waits_for_the_verdict(fleet, routed):
    worker = fleet.worker(*QUICK, faulty=True)
    server = fleet.router([worker]) if routed else worker
    fleet.inject("crash", phase="mlp", layer=2, token=POISON)
    for attempt in range(1, 4):
        hold = fleet.hold(0)
        call = server.ready().complete([1, POISON])
        wait_until(worker.is_held)
        call.leave()
        wait_until(
            lambda n=attempt: worker.metric("lockstep_requests_total", outcome="cancelled") == n
        )
        hold.unlink()
        worker.wait_for_incident(attempt)
        worker.ready()
    assert server.complete([1, POISON]).status == 422


@pytest.mark.parametrize("routed", [False, True], ids=["direct", "routed"])
def test_a_strike_is_forgotten_when_the_request_succeeds(fleet, routed):
    worker = fleet.worker(faulty=True)
    server = fleet.router([worker]) if routed else worker
    for _ in range(2):
        # Once as an ordinary request, and once alone.
        fleet.inject("crash", phase="mlp", layer=0, once=True)
        fleet.inject("crash", phase="mlp", layer=1, once=True)
        server.complete("Hi").answer()
    assert len(worker.incidents()) == 4


@pytest.mark.parametrize(
    ("unrelated", "cost"), [(1, 3), pytest.param(2, 9, marks=pytest.mark.release)]
)
def test_it_takes_two_unrelated_failures_to_ask_for_more_proof(fleet, unrelated, cost):
    worker = fleet.worker(faulty=True)
    for count in range(unrelated):
        os.kill(worker.rank_pids()[0], signal.SIGKILL)
        worker.wait_for_incident(count + 1)
        worker.ready()
    fleet.inject("crash", phase="mlp", token=POISON)
    assert worker.complete([1, POISON]).status == 422
    assert worker.ready().status()["restarts"] == unrelated + cost


def test_a_burst_of_poison_costs_the_innocent_nothing(fleet):
    worker = fleet.worker(faulty=True)
    router = fleet.router([worker], "--max-attempts=2")
    fleet.inject("crash", phase="mlp", layer=2, token=POISON)
    hold = fleet.hold(0)
    calls = [router.complete([number, POISON]) for number in range(4)]
    calls += [router.complete([number], logit_bias={POISON: -100}) for number in range(3)]
    worker.wait_for_sequences(7)
    hold.unlink()
    assert [call.status for call in calls] == [422] * 4 + [200] * 3


def test_poison_leaves_the_last_worker_alone_while_the_others_reload(fleet):
    workers = [fleet.worker(faulty=True) for _ in range(3)]
    router = fleet.router(workers)
    fleet.inject("crash", phase="mlp", token=POISON)
    reloading = fleet.inject("hold", phase="load_weights")
    call = router.complete([1, POISON])
    router.wait_routable(1)
    wait_until(lambda: router.status()["queued"] == 1)
    router.complete("Hi", logit_bias={POISON: -100}).answer()
    reloading.unlink()
    assert call.status == 422


@pytest.mark.parametrize("routed", [False, True], ids=["direct", "routed"])
def test_a_stream_outlives_four_kills_and_any_freezes(fleet, routed):
    worker = fleet.worker("--tp=2", "--max-restarts=9", *QUICK, faulty=True)
    server = fleet.router([worker]) if routed else worker
    expected = server.call(COMPLETIONS, STREAM).answer()
    hold = fleet.inject("hold", rank=1, phase="mlp", position=50)
    call = server.call(COMPLETIONS, STREAM)
    for count, number in enumerate([signal.SIGKILL] * 4 + [signal.SIGSTOP]):
        wait_until(worker.ready().is_held)
        os.kill(worker.rank_pids()[1], number)
        wait_until(lambda count=count: worker.status()["restarts"] == count + 1)
    hold.unlink()
    assert call.answer() == expected


@pytest.mark.parametrize("workers", [0, 2], ids=["direct", "two workers"])
@pytest.mark.parametrize("company", [0, 3], ids=["by itself", "among others"])
def test_a_request_that_gets_its_ranks_killed_is_ended(fleet, workers, company):
    """As by the kernel, when memory runs out."""
    group = [fleet.worker("--max-restarts=2", faulty=True) for _ in range(max(workers, 1))]
    server = fleet.router(group) if workers else group[0]
    bodies = [STREAM | {"seed": seed, "logit_bias": {POISON: -100}} for seed in range(company)]
    expected = [server.call(COMPLETIONS, body).answer() for body in bodies]

    fleet.inject("kill", phase="mlp", token=POISON)
    hold = fleet.hold(0)
    innocents = [server.call(COMPLETIONS, body) for body in bodies]
    wait_until(lambda: sum(worker.sequence_count() for worker in group) == company)
    call = server.complete([1, POISON])
    wait_until(lambda: sum(worker.sequence_count() for worker in group) == company + 1)
    hold.unlink()

    assert call.error()["code"] == "poison_request"
    assert [innocent.answer() for innocent in innocents] == expected
    assert 5 <= sum(len(worker.ready().incidents()) for worker in group) <= 6


@pytest.mark.parametrize("workers", [pytest.param(1, marks=pytest.mark.release), 2])
def test_a_request_whose_arrival_gets_ranks_killed_is_ended(fleet, workers):
    """Every kill but the first comes before the control has finished."""
    flags = ["--max-restarts=2", "--probe-interval=1h"]
    group = [fleet.worker(*flags, faulty=True) for _ in range(workers)]
    router = fleet.router(group)
    fleet.inject("hold", phase="mlp", token=POISON)
    fleet.inject("slow", phase="mlp", layer=0, ms=200, probes=True)
    killed = set()

    def kill_where_it_is():
        for status in (worker.status() for worker in group):
            pid = status["ranks"][0]["pid"]
            has_request = status["load"]["running"] + status["load"]["waiting"] > 0
            if status["state"] == "ready" and has_request and pid and pid not in killed:
                killed.add(pid)
                os.kill(pid, signal.SIGKILL)

    with ThreadPoolExecutor() as pool:
        error = pool.submit(router.complete([1, POISON]).error)
        wait_until(lambda: kill_where_it_is() or error.done())
    assert error.result()["code"] == "poison_request"
    assert 5 <= sum(len(worker.ready().incidents()) for worker in group) <= 6


@pytest.mark.release
def test_a_request_whose_arrival_gets_ranks_killed_is_found_among_others(fleet):
    """They all return to new ranks together, and the kill comes before any of them has a step."""
    worker = fleet.worker("--max-restarts=4", "--probe-interval=1h", faulty=True)
    router = fleet.router([worker])
    body = STREAM | {"max_tokens": 20, "logit_bias": {POISON: -100}}
    expected = router.call(COMPLETIONS, body).answer()
    fleet.inject("hold", phase="mlp", token=POISON)
    fleet.inject("slow", phase="mlp", layer=0, ms=100, probes=True)
    prompt = [POISON] * 150  # more than the others have between them
    killed = set()

    def kill_if_it_is_there():
        status = worker.status()
        pid, is_there = status["ranks"][0]["pid"], status["load"]["prompt_tokens"] >= len(prompt)
        if status["state"] == "ready" and is_there and pid and pid not in killed:
            killed.add(pid)
            os.kill(pid, signal.SIGKILL)

    innocents = [router.call(COMPLETIONS, body) for _ in range(3)]
    wait_until(lambda: worker.sequence_count() == len(innocents))
    with ThreadPoolExecutor() as pool:
        error = pool.submit(router.complete(prompt).error)
        wait_until(lambda: kill_if_it_is_there() or error.done())
    assert error.result()["code"] == "poison_request"
    assert [innocent.answer() for innocent in innocents] == [expected] * len(innocents)


@pytest.mark.parametrize("routed", [False, True], ids=["direct", "routed"])
def test_tokens_between_its_kills_do_not_save_a_request(fleet, routed):
    worker = fleet.worker(faulty=True)
    server = fleet.router([worker]) if routed else worker
    # Only a step that decodes is struck, and each time ten tokens further on.
    for position in range(30, 130, 10):
        fleet.inject("kill", phase="mlp", position=position, rows=1, once=True)
    call = server.complete(PROMPT, max_tokens=120, ignore_eos=True)
    assert call.error()["code"] == "poison_request"
    # One makes it a suspect, two are put up with, and four are the proof.
    assert len(worker.ready().incidents()) == 7


@pytest.mark.parametrize("workers", [0, 1, 3], ids=["direct", "one worker", "three workers"])
def test_workers_that_crash_on_everything_blame_themselves(fleet, workers):
    group = [fleet.worker("--max-restarts=20", faulty=True) for _ in range(max(workers, 1))]
    server = fleet.router(group) if workers else group[0]
    bodies = [STREAM | {"seed": seed} for seed in range(4)]
    expected = [server.call(COMPLETIONS, body).answer() for body in bodies]

    hold = fleet.hold(0)
    calls = [server.call(COMPLETIONS, body) for body in bodies]
    wait_until(lambda: sum(worker.sequence_count() for worker in group) == len(bodies))
    fault = fleet.inject("crash", phase="mlp", layer=2)
    hold.unlink()
    wait_until(lambda: all(len(worker.incidents()) >= 3 for worker in group))
    fault.unlink()
    assert [call.answer() for call in calls] == expected


@pytest.mark.parametrize(
    ("action", "workers"), [("crash", 4), pytest.param("kill", 6, marks=pytest.mark.release)]
)
def test_a_suspect_is_not_blamed_for_a_worker_that_broke_while_idle(fleet, action, workers):
    group = [fleet.worker("--max-restarts=20", faulty=True) for _ in range(workers)]
    router = fleet.router(group)
    expected = router.call(COMPLETIONS, STREAM).answer()
    fault = fleet.inject(action, phase="mlp", layer=2)
    call = router.call(COMPLETIONS, STREAM)
    wait_until(lambda: all(worker.incidents() for worker in group))
    fault.unlink()
    assert call.answer() == expected


def test_a_worker_that_never_recovers_exits_and_bans_nothing(fleet):
    worker = fleet.worker("--max-restarts=2", faulty=True)
    fleet.inject("crash", phase="mlp", layer=2)
    assert worker.complete("Hi").error()["code"] == "worker_lost"
    assert worker.process.wait(60) == 1
