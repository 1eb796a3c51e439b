"""Requests keep away from workers that are slow or busy, and leave them."""

import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from continued import REQUESTS, Answer
from fake_engine import FakeEngine, whole_stream
from fake_worker import Kind, frame, healthy
from router_rig import wait_for_probes
from token_engine import TokenEngine, answer, events_of
from waiting import wait_until

POLICIES = ["cache-aware", "least-load", "round-robin"]
WIRE_QUEUED = 32
# A request is patient for two of these.
PROBES_TO_DECIDE = 5


def queued(attempt):
    attempt.accept()
    while True:
        attempt.send(frame(Kind.HEARTBEAT, flags=WIRE_QUEUED))
        attempt.hold(Once(), heartbeats=False)


class Once:
    """A release for hold() that lets it wait for one moment."""

    asked = False

    def is_set(self):
        was_asked, self.asked = self.asked, True
        return was_asked


def prompt(number, size=300):
    return [{"role": "user", "content": f"{number} " + "x" * size}]


def start_on(rig, first, *flags):
    """Only `first` is ready, until open_all()."""
    for worker in rig.workers:
        if worker is not first:
            worker.status["state"], worker.health = "loading", 503
    rig.start("--warm-up=0", "--retry-budget=0", "--max-attempts=1", *flags, routable=1)


def open_all(rig):
    for worker in rig.workers:
        worker.status["state"], worker.health = "ready", 200
    rig.wait_routable(len(rig.workers))


def slow_down(rig, worker, factor=10):
    worker.status["slowdown"] = factor
    wait_until(lambda: rig.entry(worker)["slowdown"] == factor)


def serve_others(rig, seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        assert rig.chat().result()[0] == 200
        time.sleep(0.1)


def moves(rig):
    assert rig.metric("resumes_total") == rig.metric("retries_total") == 0
    counts = {reason: rig.metric("moves_total", reason=reason) for reason in ["slow", "queued"]}
    return {reason: count for reason, count in counts.items() if count}


@pytest.mark.parametrize("policy", POLICIES)
def test_a_lone_client_keeps_off_a_slow_worker_until_it_recovers(rig, policy):
    slow, _ = rig.worker(), rig.worker()
    rig.start(f"--policy={policy}")
    slow_down(rig, slow, 3)
    for number in range(20):
        assert rig.chat(messages=prompt(number)).result()[0] == 200
    assert not slow.attempts
    slow_down(rig, slow, 1)
    for number in range(30):
        assert rig.chat(messages=prompt(number)).result()[0] == 200
    assert slow.attempts


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    "load", [{"messages": prompt("long", 16000)}, {"n": 128}], ids=["prompt", "n"]
)
def test_small_requests_avoid_a_long_prompt_or_many_choices(rig, policy, load):
    def script(attempt):
        attempt.accept().hold() if load.items() <= attempt.body.items() else healthy(attempt)

    workers = [rig.worker(script), rig.worker(script)]
    rig.start(f"--policy={policy}")
    large = rig.chat(**load)
    busy = wait_until(lambda: next((worker for worker in workers if worker.attempts), None))
    for number in range(12):
        assert rig.chat(messages=prompt(number)).result()[0] == 200
    assert len(busy.attempts) == 1
    large.leave()


def test_another_routers_prompts_count_too(rig):
    busy = rig.worker(load={"running": 1, "prompt_tokens": 4000})
    rig.worker(load={"running": 3})
    rig.start("--policy=round-robin")
    for _ in range(6):
        assert rig.chat().result()[0] == 200
    assert not busy.attempts


def test_a_stream_leaves_a_slow_worker_unchanged(rig):
    slow, sound = rig.worker(lambda attempt: attempt.accept().emit(3).hold()), rig.worker()
    start_on(rig, slow)
    call = rig.chat(max_tokens=50)
    call.read_event()
    open_all(rig)
    slow.status["slowdown"] = 10
    assert call.result() == (200, slow.attempts[0].answer())
    assert len(sound.attempts[0].tokens) == 3
    assert moves(rig) == {"slow": 1}
    assert f"moves from {slow.url} to {sound.url}: that worker is 10.0 times slower" in rig.log()
    rig.wait_idle()


@pytest.mark.parametrize(
    ("other", "fields"),
    [
        ({"numerics": "other"}, {}),
        ({"fingerprint": 0xF2}, {}),
        pytest.param({"load": {"running": 4, "waiting": 1}}, {}, marks=pytest.mark.release),
        pytest.param(
            {}, {"max_tokens": 4, "messages": prompt(0, 16000)}, marks=pytest.mark.release
        ),
    ],
    ids=["inexact", "other-weights", "no-room", "nearly-done"],
)
@pytest.mark.slow
def test_a_stream_stays_on_a_slow_worker(rig, other, fields):
    release = threading.Event()
    slow = rig.worker(lambda attempt: attempt.accept().emit(3).hold(release).finish(), numerics="a")
    rig.worker(**{"numerics": "a"} | other)
    start_on(rig, slow)
    call = rig.chat(**{"max_tokens": 50} | fields)
    call.read_event()
    open_all(rig)
    slow_down(rig, slow)
    wait_for_probes(slow, PROBES_TO_DECIDE)
    release.set()
    assert call.result() == (200, slow.attempts[0].answer())
    assert moves(rig) == {}


@pytest.mark.parametrize("stream", [True, False])
def test_a_queued_request_moves_to_a_free_worker(rig, stream):
    busy, free = rig.worker(queued), rig.worker(fingerprint=0xF2)
    start_on(rig, busy)
    call = rig.chat(stream=stream)
    wait_until(lambda: busy.attempts)
    open_all(rig)
    assert call.result() == (200, free.attempts[0].answer())
    assert moves(rig) == {"queued": 1}
    rig.wait_idle()


def test_the_queue_timeout_covers_a_workers_queue_and_not_a_long_prompt(rig):
    release = threading.Event()
    worker = rig.worker(lambda attempt: attempt.accept().hold(release).finish())
    rig.start("--queue-timeout=300ms")
    running = rig.chat()
    wait_until(lambda: worker.running)
    worker.script = queued
    status, error = rig.chat().error()
    assert (status, error["code"]) == (429, "workers_full")
    assert rig.metric("queue_timeouts_total") == rig.get("/status").json()["queue_timeouts"] == 1
    release.set()
    assert running.result() == (200, worker.attempts[0].answer())
    rig.wait_idle()


@pytest.mark.slow
def test_a_request_times_out_in_a_workers_queue_only_once_that_stands_still(rig):
    worker = rig.worker(queued)
    rig.start("--queue-timeout=2s")
    last = rig.chat()
    wait_until(lambda: worker.attempts)
    worker.script = healthy
    serve_others(rig, 3)
    assert rig.metric("queue_timeouts_total") == 0
    assert last.error()[1]["code"] == "workers_full"


@pytest.mark.slow
def test_a_request_that_has_outwaited_the_timeout_keeps_its_time_when_it_moves(rig):
    def queued_briefly(attempt):
        attempt.accept()
        time.sleep(0.25)
        attempt.send(frame(Kind.HEARTBEAT, flags=WIRE_QUEUED))
        time.sleep(0.1)
        attempt.finish()

    busy, joining = rig.worker(queued), rig.worker(queued_briefly)
    start_on(rig, busy, "--queue-timeout=3s")
    last = rig.chat()
    wait_until(lambda: busy.attempts)
    busy.script = healthy
    serve_others(rig, 3.5)
    open_all(rig)
    assert last.result() == (200, joining.attempts[0].answer())


def test_a_stream_does_not_wait_for_a_worker_that_is_set_aside(rig):
    first = rig.worker(lambda attempt: attempt.accept().emit(3).hold())
    rig.worker(fingerprint=0xF2)
    start_on(rig, first, "--return-timeout=500ms", "--max-attempts=5")
    call = rig.chat()
    call.read_event()
    open_all(rig)
    first.kill()
    first.status["state"] = "set_aside"
    first.start()
    assert call.error()[1]["code"] == "cannot_resume"


def test_a_resumed_stream_returns_to_its_worker_if_that_can_run_it_first(rig):
    first = rig.worker(lambda attempt: attempt.accept().emit(3).hold())
    busy = rig.worker(queued)
    start_on(rig, first, "--queue-timeout=100ms", "--max-attempts=2")
    call = rig.chat()
    call.read_event()
    open_all(rig)
    first.kill()
    wait_until(lambda: busy.attempts)
    first.script = healthy
    first.start()
    assert call.result() == (200, first.attempts[0].answer())
    assert rig.metric("moves_total", reason="queued") == 1
    assert rig.get("/status").json()["moves"] == {"slow": 0, "queued": 1}


@pytest.mark.parametrize("observes", [False, pytest.param(True, marks=pytest.mark.release)])
def test_a_stream_that_another_engine_keeps_queued_moves(rig, observes):
    release = threading.Event()
    busy = FakeEngine(lambda request: request.hold(release.is_set).open().finish(), waiting=3)
    rig.workers += [busy, FakeEngine()]
    start_on(rig, busy, "--foreign-stall-timeout=60s", *["--observe-only"] * observes)
    call, unstreamed = rig.chat(model="m"), rig.chat(model="m", stream=False)
    wait_until(lambda: len(busy.running) == 2)
    open_all(rig)
    if observes:
        wait_for_probes(busy, 3)
        release.set()
    assert call.result() == (200, whole_stream(8))
    release.set()
    assert unstreamed.json() == {"from": busy.url}
    assert moves(rig) == ({} if observes else {"queued": 1})


class QueueingEngine(FakeEngine):
    """It counts every request as waiting, and `running` others."""

    def __init__(self, script, running):
        self.gauges = {"running": running, "waiting": 3}
        super().__init__(script)

    def metrics(self):
        lines = [f'vllm:num_requests_{name}{{engine="0"}} {n}\n' for name, n in self.gauges.items()]
        return "".join(lines).encode()


def test_a_stream_that_another_engine_keeps_queued_times_out(rig):
    rig.workers.append(QueueingEngine(lambda request: request.hold(), running=0))
    rig.start("--queue-timeout=300ms", "--foreign-stall-timeout=60s")
    status, error = rig.chat(model="m").error()
    assert (status, error["code"]) == (429, "workers_full")
    rig.wait_idle()


@pytest.mark.slow
def test_one_that_the_engine_may_be_running_does_not(rig):
    release = threading.Event()
    engine = QueueingEngine(lambda request: request.hold(release.is_set).open().finish(), running=1)
    rig.workers.append(engine)
    rig.start("--queue-timeout=300ms", "--foreign-stall-timeout=60s")
    call = rig.chat(model="m")
    wait_until(lambda: engine.running)
    wait_for_probes(engine, 3)
    release.set()
    assert call.result() == (200, whole_stream(8))


class SteppingEngine(TokenEngine):
    """It is busy with somebody else's requests, at `rate` steps a second."""

    def __init__(self):
        self.rate, self.steps, self.read_at = 100, 1, time.monotonic()
        super().__init__([], timed_script=self.pace)

    def pace(self, request):
        time.sleep(4 / self.rate)
        answer(request)

    def metrics(self):
        now = time.monotonic()
        self.steps, self.read_at = self.steps + (now - self.read_at) * self.rate, now
        values = {"num_requests_running": 4}
        values |= {
            "iteration_tokens_total_count": self.steps,
            "generation_tokens_total": self.steps,
        }
        return "".join(f'vllm:{k}{{engine="0"}} {int(n)}\n' for k, n in values.items()).encode()


@pytest.mark.release
def test_a_stream_leaves_another_engine_that_is_slow_unless_it_could_change(rig):
    release = threading.Event()

    def trickle(request):
        """An event now and then, so that the stream is not left behind."""
        for event in events_of(request.engine, request.body):
            due = time.monotonic() + 0.5
            request.hold(lambda due=due: release.is_set() or time.monotonic() > due).send(event)
        request.send(b"")

    rig.workers += [SteppingEngine(), SteppingEngine()]
    slow = rig.workers[0]
    slow.script = trickle
    start_on(rig, slow, "--foreign-stall-timeout=2s")
    path, greedy = REQUESTS["chat"]
    seeded = greedy | {"temperature": 0.01, "seed": 1}
    calls = [rig.post(path, json.dumps(body)) for body in (greedy, seeded)]
    wait_until(lambda: len(slow.running) == 2)
    open_all(rig)
    wait_for_probes(slow, 12)
    slow.rate = 10
    Answer(calls[0].result()[1]).check_equals(Answer(b"".join(events_of(slow, greedy))))
    wait_for_probes(slow, 2)
    release.set()
    Answer(calls[1].result()[1]).check_equals(Answer(b"".join(events_of(slow, seeded))))
    assert moves(rig) == {"slow": 1}


def queue_up(rig, requests, *flags):
    """Sends (key, fields) while no worker is ready. Returns statuses, and bodies served."""
    worker = rig.worker(state="loading")
    rig.headers = {"Authorization": "Bearer a"}
    rig.start("--api-key=a", "--api-key=b", "--max-worker-requests=1", *flags, routable=0)
    calls = []
    for key, fields in requests:
        body = json.dumps({"stream": True, "max_tokens": 1, "user": key} | fields)
        calls.append(rig.post("/v1/chat/completions", body, {"Authorization": f"Bearer {key}"}))
        wait_until(lambda: rig.status()["queued"] + rig.metric("requests_total") == len(calls))
    worker.status["state"] = "ready"
    return Counter(call.result()[0] for call in calls), [each.body for each in worker.attempts]


def test_priority_orders_the_routers_queue(rig):
    _, served = queue_up(rig, [("a", {"priority": value}) for value in [1000, 0, -1000]])
    assert [body["priority"] for body in served] == [-1000, 0, 1000]


def test_a_client_that_fills_the_queue_neither_locks_out_nor_starves_another(rig):
    flood = [("a", {"priority": -1000, "cache_salt": f"salt {number}"}) for number in range(6)]
    statuses, served = queue_up(rig, [*flood, ("b", {}), ("b", {})], "--max-queued-requests=6")
    assert statuses == {200: 6, 429: 2}
    assert "".join(body["user"] for body in served) == "ababaa"


LONG = {"max_tokens": 40, "ignore_eos": True, "temperature": 0}


@pytest.mark.slow
def test_real_workers_keep_no_small_request_behind_a_large_one(fleet):
    busy, free = workers = [fleet.start_worker("--max-num-seqs=1", faulty=True) for _ in range(2)]
    router = fleet.router([each.ready() for each in workers], "--policy=round-robin")
    expected = router.complete([2] * 8, **LONG).json()["choices"]
    hold = fleet.hold(1000)
    long = router.complete([1] * 2000, **LONG)
    wait_until(lambda: any(worker.sequence_count() for worker in workers))
    if free.sequence_count():
        busy, free = free, busy
    for _ in range(4):
        assert router.complete([2] * 8, **LONG).json()["choices"] == expected
    assert router.metric("lockstep_router_moves_total", reason="queued") == 0

    # A router that knows only the busy worker times out, and one that finds the other moves.
    choices = busy.complete([3] * 8, n=128, **LONG)
    hasty = fleet.router([busy], "--queue-timeout=500ms")
    assert hasty.complete([2] * 8, **LONG).error()["code"] == "workers_full"
    config = fleet.folder / "router.yaml"
    config.write_text(f"worker: [{busy.url}]")
    growing = fleet.start_router([], f"--config={config}").wait_routable(1)
    small = growing.complete([2] * 8, **LONG)
    wait_until(lambda: growing.status()["in_flight"])
    config.write_text(f"worker: [{busy.url}, {free.url}]")
    assert small.json()["choices"] == expected
    assert growing.metric("lockstep_router_moves_total", reason="queued") == 1
    choices.leave()
    hold.unlink()
    assert long.status == 200


@pytest.mark.slow
def test_a_stream_and_a_lone_client_leave_a_real_worker_that_is_throttled(fleet):
    pace = fleet.inject("slow", phase="embed", ms=4)
    flags = ["--stall-timeout=1s", "--restart-after=10m"]
    workers = [fleet.start_worker(*flags, faulty=True) for _ in range(2)]
    router = fleet.router([each.ready() for each in workers], "--stall-timeout=60s")
    fields = {"max_tokens": 1000, "ignore_eos": True, "seed": 1, "stream": True}
    stream = router.complete("Hi", **fields)
    stream.read_events(100)
    slow = next(worker for worker in workers if worker.sequence_count())
    fleet.inject("throttle", slow, factor=10)
    wait_until(lambda: router.metric("lockstep_router_moves_total", reason="slow") == 1)
    slow.wait_idle()
    served = slow.metric("lockstep_prompt_tokens_total")
    for _ in range(6):
        assert router.complete("Hi", max_tokens=2).status == 200
    assert slow.metric("lockstep_prompt_tokens_total") == served
    pace.unlink()
    assert stream.answer() == router.complete("Hi", **fields).answer()


@pytest.mark.release
def test_two_routers_move_many_requests_a_few_times_and_change_no_answer(fleet):
    workers = [fleet.start_worker("--max-num-seqs=2", faulty=True) for _ in range(3)]
    flags = ["--policy=round-robin", "--stall-timeout=60s", "--queue-timeout=10m"]
    routers = [fleet.router([each.ready() for each in workers], *flags) for _ in range(2)]

    def ask(number):
        fields = {"seed": number % 4, "n": 1 + number % 2, "stream": number % 4 < 2}
        fields |= {"max_tokens": 30, "ignore_eos": True}
        call = routers[number // 4 % 2].complete([5 + number % 4] * 600, **fields)
        parts = call.events() if fields["stream"] else [call.json()]
        # How the events of two choices interleave depends on the load.
        return sorted((c for part in parts for c in part["choices"]), key=lambda c: c["index"])

    expected = [ask(number) for number in range(4)]
    fleet.inject("slow", workers[0], phase="embed", ms=60)
    count = 64
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(count))) == expected * (count // 4)
    move_count = sum(router.metric("lockstep_router_moves_total") for router in routers)
    assert 0 < move_count < count
    for router in routers:
        assert router.metric("lockstep_router_resumes_total") == 0
        wait_until(lambda router=router: router.status()["in_flight"] == 0)
    for worker in workers:
        worker.wait_idle()
