"""Other engines that hang, wholly or for some requests, and healthy ones that only seem to."""

import json
import signal
import threading
import time

import pytest
from continued import REQUESTS, Answer, ask
from fake_engine import DONE, FakeEngine, counting_tokens, healthy, wedged, whole_stream
from router_rig import wait_for_probes
from token_engine import TokenEngine, events_of
from waiting import wait_until

pytestmark = [
    pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning"),
    pytest.mark.slow,
]
STALL_S = 2
# Each tenth of the stall timeout has one probe at most.
TWO_TIMEOUTS = 21


def add(rig, *arguments, **settings):
    rig.workers.append(FakeEngine(*arguments, **settings))
    return rig.workers[-1]


def start(rig, *flags):
    flags = [f"--foreign-stall-timeout={STALL_S}s", "--foreign-abort-timeout=1h", *flags]
    rig.start("--policy=round-robin", "--warm-up=0", *flags)
    wait_until(lambda: all(engine.canaries for engine in rig.workers))


def reasons(rig, engine):
    return [incident["reason"] for incident in rig.entry(engine)["status"]["incidents"]]


def pausing(release):
    return lambda request: request.open().emit(2).hold(release.is_set).finish()


def begin(rig, **fields):
    call = rig.chat(**fields)
    call.read_event()
    return call


def freeze(request, _):
    request.hold()


def compute_and_deliver_nothing(request, _):
    request.engine.wedge()
    with counting_tokens(request.engine):
        request.hold()


def hang_one_rank(request, _):
    """Its gauges stay as they were, and the other rank has a queue."""
    request.engine.metrics = lambda: "".join(
        f'vllm:num_requests_running{{engine="{rank}"}} 1\n'
        f'vllm:num_requests_waiting{{engine="{rank}"}} 5\n'
        f'vllm:generation_tokens_total{{engine="{rank}"}} {tokens}\n'
        for rank, tokens in enumerate([time.monotonic(), 7])
    ).encode()
    request.hold()


def drain_and_hang(request, _):
    request.engine.health = 503
    request.engine.wedge()
    request.hold()


@pytest.mark.parametrize(
    ("fault", "count", "reason"),
    [
        (freeze, 1, "requests_wedged"),
        (compute_and_deliver_nothing, 2, "requests_wedged"),
        (hang_one_rank, 2, "requests_wedged"),
        (drain_and_hang, 2, "engine_stalled"),
    ],
)
def test_an_open_stream_goes_on_after(rig, fault, count, reason):
    plan = [(6, fault)]
    rig.workers += [TokenEngine(plan) for _ in range(count)]
    start(rig)
    path, body = REQUESTS["chat"]
    ask(rig, path, body).check_equals(Answer(b"".join(events_of(rig.workers[0], body))))
    assert rig.metric("resumes_total", reason="stalled") == 1
    wait_until(lambda: any(reason in reasons(rig, engine) for engine in rig.workers))


def test_a_frozen_stream_moves_past_a_queue_if_the_cache_has_room(rig):
    def freeze_after_more(request, event):
        wait_for_probes(engine, 3)
        request.send(event)
        request.hold()

    engine = TokenEngine([(6, freeze_after_more)], waiting=5)
    rig.workers.append(engine)
    start(rig)
    path, body = REQUESTS["chat"]
    with counting_tokens(engine):
        ask(rig, path, body).check_equals(Answer(b"".join(events_of(engine, body))))
    assert rig.metric("resumes_total", reason="stalled") == 1


def test_a_fleet_that_hangs_and_recovers_loses_no_stream(rig):
    thaw = threading.Event()

    def hang_everywhere(request, _):
        for engine in rig.workers:
            engine.canary_script = wedged
        request.hold(thaw.is_set).cut()

    plan = [(6, hang_everywhere), (0, hang_everywhere)]
    rig.workers += [TokenEngine(plan) for _ in range(2)]
    start(rig)
    path, body = REQUESTS["chat"]
    call = rig.post(path, json.dumps(body))
    wait_until(lambda: rig.metric("workers_suspected") == 2)
    for engine in rig.workers:
        engine.canary_script = healthy
    thaw.set()
    Answer(call.result()[1]).check_equals(Answer(b"".join(events_of(rig.workers[0], body))))
    wait_until(lambda: rig.metric("workers_suspected") == 0)


def test_a_worker_that_wedges_some_requests_is_reported_and_loses_its_traffic(rig):
    def script(request):
        (wedged if request.body.get("unlucky") else healthy)(request)

    bad, _ = add(rig, script), add(rig)
    start(rig)
    calls = [rig.chat(unlucky=True) for _ in range(6)]
    assert {call.result() for call in calls} == {(200, whole_stream(8))}
    entry = wait_until(lambda: rig.entry(bad)["state"] == "penalised" and rig.entry(bad))
    assert "while it serves others" in entry["message"]
    wait_until(lambda: "while it served others" in rig.log())
    assert "requests_wedged" in reasons(rig, bad)
    assert rig.metric("wedged_requests_total") == len(bad.attempts)
    assert rig.metric("retries_total", reason="stalled") == len(bad.attempts)

    before = len(bad.attempts)
    assert [rig.chat().result()[0] for _ in range(8)] == [200] * 8
    assert len(bad.attempts) == before
    rig.wait_idle()


def test_an_unstreamed_request_that_the_only_engine_has_lost_is_sent_to_it_again(rig):
    def script(request):
        if len(engine.attempts) > 1:
            return healthy(request)
        engine.metrics = lambda: b"vllm:num_requests_running 0\nvllm:generation_tokens_total 1\n"
        return request.hold()

    engine = add(rig, script)
    start(rig)
    assert rig.chat(stream=False, max_tokens=100_000).result()[0] == 200
    assert len(engine.attempts) == 2
    wait_until(lambda: "requests_wedged" in reasons(rig, engine))


def test_observing_reports_a_wedged_request_and_leaves_it_alone(rig):
    release = threading.Event()
    bad = add(rig, lambda request: request.open().hold(release.is_set).finish())
    add(rig)
    start(rig, "--observe-only")
    calls = [rig.chat() for _ in range(6)]
    wait_until(lambda: rig.metric("wedged_requests_total") == len(bad.attempts) >= 3)
    wait_for_probes(bad, 2)
    release.set()
    assert {call.result() for call in calls} == {(200, whole_stream(8))}
    assert rig.metric("retries_total") == rig.metric("penalties_total") == 0


def test_a_stream_that_cannot_be_continued_outlasts_a_suspicion(rig):
    release = threading.Event()
    engines = [add(rig, pausing(release)) for _ in range(2)]
    start(rig)
    call = begin(rig)
    [bad] = [engine for engine in engines if engine.attempts]
    bad.canary_script = wedged
    wait_until(lambda: rig.entry(bad)["suspected"])
    wait_for_probes(bad, 6)
    release.set()
    assert call.result() == (200, whole_stream(8))


def test_preemption_a_prefill_and_a_tool_call_may_each_pause_a_stream(rig):
    release = threading.Event()

    def script(request):
        request.open().emit(0 if request.body.get("prompt") else 2).hold(release.is_set).finish()

    preempting, prefilling, parsing = (add(rig, script, models=[name]) for name in "abc")
    preempting.waiting = preempting.kv_usage = 1
    prefilling.metrics = lambda: b"sglang:num_running_reqs 2\nsglang:token_usage 0.25\n"
    start(rig)
    calls = [rig.chat(model="b", prompt="x" * 2_000_000)]
    wait_until(lambda: prefilling.running)
    calls += [begin(rig, model="a"), begin(rig, model="b")]
    calls += [begin(rig, model="c", tools=[{"type": "function"}])]
    with counting_tokens(preempting), counting_tokens(parsing):
        wait_for_probes(preempting, TWO_TIMEOUTS)
    release.set()
    assert all(call.result()[1].endswith(DONE) for call in calls)
    assert [reasons(rig, engine) for engine in rig.workers] == [[], [], []]


def test_neither_a_drain_nor_a_frozen_router_moves_a_stream_that_flows(rig):
    release = threading.Event()
    engine = add(
        rig, lambda request: request.open().hold(release.is_set, lambda: request.emit(1)).finish()
    )
    start(rig)
    call = begin(rig)
    engine.health = 503
    rig.wait_routable(0)
    rig.process.send_signal(signal.SIGSTOP)
    time.sleep(1.5 * STALL_S)
    rig.process.send_signal(signal.SIGCONT)
    wait_for_probes(engine, 4)
    release.set()
    assert call.result()[1].endswith(DONE)
    assert reasons(rig, engine) == [] and len(engine.attempts) == 1
