"""Workers that say they are well and fail requests: errors under a 200, and bad logits."""

import json
import threading

import fake_engine
import pytest
from fake_engine import DONE, OPENING, FakeEngine, token, whole_stream
from fake_worker import Flag, Kind, Reason, frame
from router_rig import wait_for_probes
from waiting import wait_until

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


def add_engine(rig, *arguments, **settings):
    rig.workers.append(FakeEngine(*arguments, **settings))
    return rig.workers[-1]


def start(rig, *flags, stall_timeout="60s"):
    flags = [f"--foreign-stall-timeout={stall_timeout}", *flags]
    rig.start("--policy=round-robin", "--warm-up=0", *flags)


def error_body(code):
    return json.dumps({"error": {"message": "it broke", "code": code}}).encode()


def error_event(code):
    return b"data: %s\n\n" % error_body(code)


def failing(code, after=0, event=None):
    def script(request):
        if request.body["stream"]:
            request.open().emit(after).send((event or error_event(code)) + DONE).send(b"")
        else:
            request.reply(200, error_body(code))

    return script


def bad_logits(after):
    def script(attempt):
        attempt.accept().emit(after - attempt.position).error(500, "NaN", Flag.BAD_LOGITS)

    return script


@pytest.mark.parametrize("stream", [True, False])
def test_an_error_under_a_200_is_retried_counted_and_held_against_the_engine(rig, stream):
    bad, good = add_engine(rig, failing(500)), add_engine(rig)
    start(rig)
    expected = whole_stream(8) if stream else b'{"from": "%s"}' % good.url.encode()
    assert {rig.chat(stream=stream).result() for _ in range(20)} == {(200, expected)}
    assert len(bad.attempts) == rig.metric("hidden_errors_total") == 3
    assert rig.metric("retries_total", reason="bad_reply") == 3
    assert rig.entry(bad)["state"] == "penalised"
    assert rig.metric("penalties_total") == rig.metric("workers_penalised") == 1

    # It is still there for what the other cannot do, and that ends its penalty.
    bad.script, good.script = good.script, bad.script
    assert rig.chat(stream=stream).result()[0] == 200
    wait_until(lambda: rig.entry(bad)["state"] == "ready")


def test_all_the_streams_of_an_engine_that_dies_move_whatever_the_budget(rig):
    release = threading.Event()
    dying = add_engine(rig, lambda request: failing(500)(request.hold(release.is_set)))
    add_engine(rig)
    start(rig, "--retry-budget=0")
    calls = [rig.chat() for _ in range(40)]
    wait_until(lambda: sum(len(engine.attempts) for engine in rig.workers) == 40)
    assert len(dying.running) > 10
    release.set()
    assert {call.result() for call in calls} == {(200, whole_stream(8))}


def test_an_error_in_mid_answer_ends_the_stream_and_is_no_success(rig):
    bad, good = add_engine(rig, failing(500, after=1)), add_engine(rig)
    start(rig)
    results = [rig.chat().result() for _ in range(12)]
    assert results.count((200, OPENING + token(0) + error_event(500))) == len(bad.attempts) == 3
    rig.wait_idle()
    assert [rig.metric("requests_total", status=status) for status in ["200", "500"]] == [9, 3]

    # Clients would pass over these two.
    aborted = b'data: {"choices":[{"delta":{},"finish_reason":"abort"}]}\n\n'
    for event in [b'error: {"code":500,"message":"it broke"}\n\n', aborted]:
        good.script = failing(500, after=1, event=event)
        status, error = rig.chat().error()
        assert (status, error["code"]) == (200, "worker_error")


def test_an_error_that_the_request_causes_counts_against_nobody(rig):
    engines = [add_engine(rig, lambda each: failing(**each.body["fails"])(each)) for _ in range(2)]
    start(rig)
    for _ in range(8):
        assert rig.chat(fails={"code": 400}).result() == (400, error_body(400))
        assert rig.chat(fails={"code": 400, "after": 1}).error()[1]["code"] == 400
    assert sum(len(engine.attempts) for engine in engines) == 16
    assert {rig.chat(fails={"code": 500}).result() for _ in range(8)} == {(500, error_body(500))}
    assert sum(len(engine.attempts) for engine in engines) == 16 + 2 * 8
    rig.wait_idle()
    assert rig.metric("requests_total", status="400") == 16
    assert rig.metric("penalties_total") == rig.metric("requests_total", status="200") == 0


# What many releases of vLLM send when their engine dies, and SGLang for a prompt that is too long.
BAD_REQUEST = b'data: {"error": {"message": "m", "type": "BadRequestError", "code": 400}}\n\n'


@pytest.mark.parametrize("after", [0, 1])
def test_an_engine_that_calls_its_own_failure_a_bad_request_is_found_out(rig, after):
    bad, _ = add_engine(rig, failing(400, after, BAD_REQUEST)), add_engine(rig)
    start(rig)
    results = [rig.chat().result() for _ in range(12)]
    rig.wait_idle()
    assert len(bad.attempts) == 3 and rig.entry(bad)["state"] == "penalised"
    assert results.count((200, whole_stream(8))) == 12 - 3 * after
    assert rig.metric("requests_total", status="500") == 3 * after


def test_two_engines_are_believed_that_a_request_is_bad(rig):
    engines = [add_engine(rig, failing(400, event=BAD_REQUEST)) for _ in range(3)]
    start(rig, "--retry-budget=0")
    assert {rig.chat().error()[0] for _ in range(12)} == {400}
    assert sum(len(engine.attempts) for engine in engines) == 2 * 12
    assert rig.metric("penalties_total") == rig.metric("workers_suspected") == 0


def test_an_engine_that_cuts_off_a_bad_request_for_a_response_stays_in_use(rig):
    """As vLLM does for a schema that it cannot compile."""
    created = b'event: response.created\ndata: {"type":"response.created"}\n\n'
    engines = [add_engine(rig, lambda request: request.send(created).cut()) for _ in range(2)]
    start(rig)
    body = json.dumps({"stream": True, "max_tokens": 8})
    assert {rig.post("/v1/responses", body).error()[0] for _ in range(4)} == {502}
    assert [len(engine.attempts) for engine in engines] == [4, 4]
    assert "out of use" not in rig.log() and rig.metric("penalties_total") == 0

    engines[0].recover()
    assert {rig.post("/v1/responses", body).result() for _ in range(8)} == {(200, whole_stream(8))}
    assert rig.entry(engines[1])["state"] == "penalised"


@pytest.mark.parametrize(("flags", "most"), [([], 2), (["--observe-only"], 0)])
def test_half_of_a_fleet_keeps_its_share(rig, flags, most):
    for _ in range(4):
        add_engine(rig, failing(500, after=1))
    start(rig, *flags)
    for _ in range(30):
        rig.chat().error()
    assert rig.metric("workers_penalised") == most


def test_an_idle_sglang_is_seldom_made_to_generate_for_its_health(rig):
    release = threading.Event()
    engine = add_engine(rig, owner="sglang", has_metrics=False)
    start(rig, stall_timeout="2s")
    wait_for_probes(engine, 8)
    assert rig.entry(engine)["engine"] == "sglang"
    assert engine.health_count <= 2 + engine.probe_count // 4

    engine.script = lambda request: fake_engine.healthy(request.hold(release.is_set))
    call = rig.chat()
    wait_until(lambda: engine.running)
    checks, probes = engine.health_count, engine.probe_count
    wait_until(lambda: engine.health_count >= checks + 3)
    assert engine.probe_count < probes + 30
    release.set()
    call.result()


@pytest.mark.parametrize("stream", [True, False])
def test_bad_logits_move_the_answer_and_are_held_against_the_worker(rig, stream):
    bad, good = rig.worker(bad_logits(after=3)), rig.worker()
    start(rig)
    for _ in range(6):
        assert rig.chat(stream=stream).result() == (200, good.attempts[-1].answer())
        rig.wait_idle()
    assert [len(attempt.tokens) for attempt in good.attempts].count(3) == len(bad.attempts) == 1
    assert rig.metric("bad_logits_total") == rig.metric("resumes_total", reason="bad_logits") == 1
    assert rig.entry(bad)["state"] == "penalised" and "not finite" in rig.entry(bad)["message"]


def test_a_request_with_bad_logits_everywhere_fails_after_three_workers_and_blames_none(rig):
    workers = [rig.worker(bad_logits(after=2)) for _ in range(5)]
    start(rig)
    status, error = rig.chat().error()
    assert (status, error["code"]) == (200, "bad_logits") and "3 attempts" in error["message"]
    assert sorted(len(worker.attempts) for worker in workers) == [0, 0, 1, 1, 1]
    rig.wait_idle()
    assert rig.metric("requests_total", status="500") == 1 and rig.metric("penalties_total") == 0


@pytest.mark.parametrize("stream", [True, False])
def test_other_weights_start_an_unseen_answer_anew_and_never_continue_a_stream(rig, stream):
    bad, good = rig.worker(bad_logits(after=3), fingerprint=0xBAD), rig.worker()
    start(rig)
    results = []
    for _ in range(10):
        results.append(rig.chat(stream=stream).result())
        rig.wait_idle()
    failures = [body for _, body in results if b"NaN" in body]
    assert (len(bad.attempts), len(failures)) == ((3, 3) if stream else (1, 0))
    assert not any(attempt.tokens for attempt in good.attempts)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("peer", ["lockstep", "another engine"])
def test_tokens_that_made_no_event_bind_an_answer_to_no_weights(rig, stream, peer):
    def script(attempt):
        attempt.accept().send(frame(Kind.DATA, tokens=[7]))
        attempt.error(500, "NaN", Flag.BAD_LOGITS)

    bad = rig.worker(script, fingerprint=0xBAD, model="m")
    good = rig.worker(model="m") if peer == "lockstep" else add_engine(rig)
    start(rig)
    for _ in range(4):
        status, body = rig.chat(stream=stream).result()
        assert status == 200 and b"NaN" not in body
    assert len(good.attempts) == 4 and rig.entry(bad)["state"] == "penalised"


def test_a_resume_prefers_equal_numerics_and_is_otherwise_counted_as_inexact(rig):
    def fail(attempt):
        attempt.worker.status["state"] = "restarting"
        attempt.hand_back(Reason.GROUP_FAILED)

    def resume_from(first, others):
        """Returns the worker that finishes an answer which `first` begins."""
        release = threading.Event()
        for worker in rig.workers:
            worker.status["state"] = "ready" if worker is first else "loading"
            worker.attempts.clear()
        wait_until(lambda: rig.entry(first)["routable"])
        rig.wait_routable(1)
        first.script = lambda attempt: fail(attempt.accept().emit(3).hold(release))
        call = rig.chat()
        wait_until(lambda: first.running)
        for worker in others:
            worker.status["state"] = "ready"
        rig.wait_routable(1 + len(others))
        release.set()
        assert call.result() == (200, first.attempts[0].answer())
        [finisher] = [worker for worker in others if worker.attempts]
        return finisher

    first, twin = (rig.worker(numerics="cpu/tp2") for _ in range(2))
    strangers = [rig.worker(numerics="cpu/tp1") for _ in range(4)]
    start(rig)
    assert rig.entry(twin)["numerics"] == "cpu/tp2"
    assert [resume_from(first, [twin, *strangers]) for _ in range(2)] == [twin, twin]
    assert rig.metric("inexact_resumes_total") == 0
    resume_from(first, strangers)
    assert rig.metric("inexact_resumes_total") == 1
    wait_until(lambda: "inexact resume" in rig.log())


def test_an_engine_that_comes_back_does_not_pay_for_its_death(rig):
    dying, _ = add_engine(rig, failing(500)), add_engine(rig)
    start(rig, stall_timeout="10s")
    wait_until(lambda: rig.chat().result()[0] == 200 and rig.metric("penalties_total") == 1)
    dying.kill()
    wait_until(lambda: rig.entry(dying)["state"] == "unreachable")
    dying.start()
    rig.wait_routable(2)
    assert rig.entry(dying)["state"] == "ready"

    before = len(dying.attempts)
    wait_until(lambda: rig.chat().result()[0] == 200 and len(dying.attempts) > before)
    assert rig.metric("penalties_total") == 1
