"""The router in front of other engines: passing through, finding wedges, and retrying."""

import json
import random
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import pytest
from fake_engine import (
    DONE,
    OPENING,
    FakeEngine,
    counting_tokens,
    healthy,
    token,
    wedged,
    whole_stream,
)
from fake_kube import make_certificate
from router_rig import Call, wait_for_probes
from waiting import wait_until

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
# Unless a test is about a wedge, a busy machine must not be mistaken for one.
PATIENT = "--foreign-stall-timeout=60s"
QUICK = "--foreign-stall-timeout=2s"
NEVER_ABORT = "--foreign-abort-timeout=1h"


def add(rig, *arguments, **settings):
    rig.workers.append(FakeEngine(*arguments, **settings))
    return rig.workers[-1]


def start(rig, *flags, **options):
    rig.start("--policy=round-robin", "--warm-up=0", *flags, **options)


def wait_suspected(rig, engine, suspected=True):
    wait_until(lambda: rig.entry(engine)["suspected"] == suspected)
    return rig.entry(engine)


def test_fields_and_streams_pass_untouched_with_the_trace_and_our_key(rig):
    engine = add(rig, api_key="back")
    start(rig, PATIENT, "--worker-api-key=back")
    body = json.dumps({"stream": True, "max_tokens": 300, "new": ["é" * 200_000]}, indent=1)
    trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
    headers = {"traceparent": trace, "x-request-id": "r-1", "Authorization": "x", "Cookie": "c"}
    call = rig.post("/v1/chat/completions?api-version=1", body.encode(), headers)
    assert call.result() == (200, whole_stream(300))
    assert call.response.headers["Content-Type"] == "text/event-stream; charset=utf-8"
    [seen] = engine.attempts
    assert (seen.raw_body, seen.path) == (body.encode(), "/v1/chat/completions?api-version=1")
    assert [seen.headers[name] for name in headers] == [trace, "r-1", "Bearer back", None]
    entry = wait_until(lambda: rig.entry(engine)["engine"] == "vllm" and rig.entry(engine))
    assert (entry["models"], entry["status"]["load"]["kv_usage"]) == (["m"], 0.25)
    assert rig.metric("time_to_first_token_seconds_count") == 1


def test_unknown_routes_pass_through_to_the_engines_that_may_know_them(rig):
    def script(request):
        if request.path == "/v1/audio/speech":
            request.send(b"\x00\n\nRIFF", b"audio/wav").send(b"\xff").send(b"")
        else:
            request.reply(201, request.raw_body, Content_Type="text/html", Set_Cookie="a=b")

    engine, ours = add(rig, script), rig.worker(model="m")
    start(rig, PATIENT)
    for method in ["POST", "DELETE"] * 2:
        call = Call(rig.port, method, "/v1/files/a%20b", b"\x00data", {"Content-Type": "a/b"})
        assert call.result() == (201, b"\x00data")
        assert call.response.headers["Content-Security-Policy"] == "sandbox"
        assert "Set-Cookie" not in call.response.headers
        seen = engine.attempts[-1]
        assert (seen.method, seen.path) == (method, "/v1/files/a%20b")
        assert seen.headers["Content-Type"] == "a/b"
    assert rig.post("/v1/audio/speech", "{}").result() == (200, b"\x00\n\nRIFF\xff")
    for path in ["/v1/../sleep", "/v1/%2e%2e/sleep", "/sleep"]:
        assert rig.post(path, "{}").error()[0] == 404
    assert (len(engine.attempts), ours.plain_requests) == (5, [])


def test_https_workers_need_a_trusted_certificate(rig, tmp_path):
    contexts = []
    for name in ["trusted", "stranger"]:
        contexts.append(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        contexts[-1].load_cert_chain(*make_certificate(tmp_path, name))
    trusted, stranger = (add(rig, tls=context) for context in contexts)
    start(rig, PATIENT, f"--worker-ca-file={tmp_path / 'trusted.crt'}", routable=1)
    assert trusted.url.startswith("https://")
    assert rig.chat().result() == (200, whole_stream(8))
    wait_until(lambda: "certificate" in rig.entry(stranger)["message"])


def test_a_server_with_neither_models_nor_metrics_is_used_and_health_is_heeded(rig):
    engine = add(rig, models=None, has_metrics=False)
    start(rig, PATIENT)
    assert rig.chat(model="any").result()[0] == 200
    assert rig.entry(engine)["engine"] == "other"
    engine.health = 503
    rig.wait_routable(0)
    engine.health = 200
    rig.wait_routable(1)
    engine.kill()
    rig.wait_routable(0)
    engine.start()
    assert rig.chat().result()[0] == 200


def test_requests_go_by_model_and_the_list_is_the_union(rig):
    first, second = add(rig, models=["b", "lora"]), add(rig, models=["b"])
    ours = rig.worker(model="org/a", max_model_len=64)
    start(rig, PATIENT)
    cards = wait_until(lambda: len(data := rig.get("/v1/models").json()["data"]) == 3 and data)
    assert [card["id"] for card in cards] == ["b", "lora", "org/a"]
    assert (cards[0]["root"], cards[2]["max_model_len"]) == ("r", 64)
    assert rig.get("/v1/models/org/a").json()["id"] == "org/a"
    for model in ["b", "lora", "org/a"] * 4:
        assert rig.chat(model=model).result()[0] == 200
    assert [len(worker.attempts) for worker in (first, second, ours)] == [6, 2, 4]
    for call in [rig.chat(model="c"), rig.get("/v1/models/c")]:
        status, error = call.error()
        assert (status, error["code"]) == (404, "model_not_found") and "`lora`" in error["message"]
    second.models = ["b", "c"]
    wait_until(lambda: rig.chat(model="c").result()[0] == 200)


def test_each_of_a_workers_names_is_listed_and_routed(rig):
    both, other = rig.worker(model="a", models=["a", "b"]), rig.worker(model="c")
    start(rig, PATIENT)
    assert [card["id"] for card in rig.get("/v1/models").json()["data"]] == ["a", "b", "c"]
    assert [rig.chat(model=model).result()[0] for model in "abbcd"] == [200] * 4 + [404]
    assert (len(both.attempts), len(other.attempts)) == (3, 1)


def test_a_worker_that_answers_probes_and_never_generates_is_left_and_readmitted(rig):
    bad, good = add(rig), add(rig)
    start(rig, QUICK, NEVER_ABORT)
    bad.wedge()
    calls = [rig.chat(stream=stream) for stream in [True, True, False, False] * 8]
    results = [call.result() for call in calls]
    assert set(results) == {(200, whole_stream(8)), (200, b'{"from": "%s"}' % good.url.encode())}
    entry = rig.entry(bad)
    assert (entry["routable"], entry["state"]) == (False, "suspected")
    assert entry["status"]["incidents"][0]["reason"] == "engine_stalled"
    assert rig.metric("retries_total", reason="stalled") >= len(bad.attempts) > 0
    wait_until(lambda: not bad.running and "generated nothing" in rig.log())
    before = len(bad.attempts)
    assert [rig.chat().result()[0] for _ in range(4)] == [200] * 4
    assert len(bad.attempts) == before

    bad.recover()
    wait_until(lambda: rig.entry(bad)["routable"])
    assert bad.canaries[-1].body == {"model": "m", "prompt": "Hi", "max_tokens": 1, "stream": False}


def test_a_wedge_is_found_with_no_client_to_suffer_it(rig):
    bad, _ = add(rig, wedged, canary_script=wedged), add(rig)
    start(rig, QUICK, routable=ANY)
    wait_until(lambda: rig.entry(bad)["state"] == "suspected")
    assert rig.metric("workers_suspected") >= 1 and not bad.attempts


def test_the_last_worker_is_kept_and_its_requests_end_in_an_error(rig):
    engine = add(rig, lambda request: request.open().emit(2).hold())
    start(rig, QUICK, "--foreign-abort-timeout=4s")
    begun = rig.chat()
    begun.read_event()
    engine.wedge()
    waiting = rig.chat()
    entry = wait_until(lambda: rig.entry(engine)["state"] == "suspected" and rig.entry(engine))
    assert entry["routable"] and "no other worker" in entry["message"]
    for call, expected in [(begun, 200), (waiting, 504)]:
        status, error = call.error()
        assert (status, error["code"]) == (expected, "worker_stalled")
    engine.recover()
    assert rig.chat().result()[0] == 200
    rig.wait_idle()


def test_observing_only_reports(rig):
    release = threading.Event()
    slow = add(rig, lambda request: request.hold(release.is_set).finish(), canary_script=wedged)
    add(rig)
    start(rig, QUICK, "--foreign-abort-timeout=2s", "--observe-only")
    calls = [rig.chat(stream=False) for _ in range(2)]
    wait_suspected(rig, slow)
    wait_for_probes(slow, 8)
    assert rig.entry(slow)["routable"] and "--observe-only" in rig.entry(slow)["message"]
    release.set()
    assert [call.result()[0] for call in calls] == [200, 200]
    assert rig.metric("retries_total") == 0 and rig.metric("suspicions_total") >= 1


@pytest.mark.slow
@pytest.mark.parametrize("excuse", ["prefill", "counters", "another stream"])
def test_a_long_prefill_or_a_deep_queue_is_no_wedge(rig, excuse):
    release = threading.Event()
    busy = add(rig, has_metrics=excuse != "another stream")
    idle = add(rig, models=["other"])
    start(rig, "--foreign-stall-timeout=3s")
    wait_until(lambda: busy.canaries and busy.token_count)

    def script(request):
        tick = request.open().emit if request.body.get("moves") else lambda _: None
        request.hold(release.is_set, lambda: tick(1)).finish()

    busy.script = busy.canary_script = script
    prompt = "x" * (2_000_000 if excuse == "prefill" else 1)
    calls = [rig.chat(model="m", prompt=prompt)]
    if excuse == "another stream":
        calls.append(rig.chat(model="m", moves=True))
    with counting_tokens(busy if excuse == "counters" else idle):
        wait_for_probes(busy, 21)  # A probe in each tenth of the timeout, at most.
    assert rig.entry(busy)["status"]["incidents"] == []
    release.set()
    assert all(call.result()[1].endswith(DONE) for call in calls)


def close_delimited(request):
    request.handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
    request.handler.wfile.write(OPENING + token(0))
    request.cut()


@pytest.mark.parametrize(
    "script",
    [
        lambda request: request.open().emit(1).cut(),
        lambda request: request.open().emit(1).send(token(1)[:20]).cut(),
        lambda request: request.open().emit(1).send(token(1)[:20]).send(b""),
        close_delimited,
    ],
)
def test_a_death_between_events_or_inside_one_is_an_error_event(rig, script):
    add(rig, script)
    start(rig, PATIENT)
    call = rig.chat()
    assert call.error()[1]["code"] == "workers_failed"
    assert call.received.startswith(OPENING + token(0) + b'data: {"error"')


@pytest.mark.parametrize(
    "script",
    [
        lambda request: request.open().cut(),
        lambda request: request.reply(500, b"{}"),
        lambda request: request.reply(429, b"{}"),
    ],
)
def test_the_retry_leaves_the_worker_that_affinity_points_at(rig, script):
    tried = []

    def fail_first(request):
        tried.append(request.engine)
        (script if len(tried) == 1 else healthy)(request)

    for _ in range(3):
        add(rig, fail_first)
    rig.start(PATIENT, "--warm-up=0")
    assert rig.chat(prompt="x" * 2000).result() == (200, whole_stream(8))
    assert len(tried) == len(set(tried)) == 2


def test_a_bad_request_keeps_its_answer_and_counts_against_nobody(rig):
    engines = [add(rig, lambda request: request.reply(400, b'{"mine":1}')) for _ in range(2)]
    start(rig, PATIENT)
    assert [rig.chat().result() for _ in range(20)] == [(400, b'{"mine":1}')] * 20
    assert [len(engine.attempts) for engine in engines] == [10, 10]
    assert "out of use" not in rig.log() and rig.metric("suspicions_total") == 0


def test_the_budget_keeps_errors_from_multiplying_the_load(rig):
    engines = [add(rig, lambda request: request.reply(500, b'{"mine":1}')) for _ in range(3)]
    start(rig, PATIENT)
    assert {rig.chat().result() for _ in range(300)} == {(500, b'{"mine":1}')}
    # A fifth more, and what time earns: without a budget there would be 900.
    assert 300 < sum(len(engine.attempts) for engine in engines) < 500
    assert rig.metric("retries_denied_total") > 150


def test_a_worker_that_fails_every_request_at_once_is_left(rig):
    def broken(request):
        request.reply(500, b"{}")

    bad, _ = add(rig, broken, canary_script=broken), add(rig)
    start(rig, QUICK)
    assert [rig.chat().result()[0] for _ in range(8)] == [200] * 8
    wait_until(lambda: rig.entry(bad)["state"] == "suspected" and not rig.entry(bad)["routable"])
    assert rig.entry(bad)["status"]["incidents"][0]["reason"] == "canary_failed"


@pytest.mark.parametrize("status", [500, 503, None])
def test_a_request_that_may_change_something_is_not_repeated(rig, status):
    def script(request):
        if request.path != "/v1/batches":
            healthy(request)
        elif status:
            request.reply(status, b"{}")
        else:
            request.cut()

    engines = [add(rig, script) for _ in range(2)]
    start(rig, PATIENT)
    assert [rig.chat().result()[0] for _ in range(12)] == [200] * 12  # These fill the pools.
    assert rig.post("/v1/batches", "{}").result()[0] == (status or 502)
    assert sum(len(engine.attempts) for engine in engines) == 13


def test_a_request_that_kills_engines_kills_two_at_most(rig):
    def script(request):
        request.engine.kill() if request.body.get("kills") else healthy(request)

    engines = [add(rig, script) for _ in range(5)]
    start(rig, PATIENT, "--router-threads=1")
    assert [rig.chat().result()[0] for _ in range(10)] == [200] * 10
    assert rig.chat(kills=True).error()[1]["code"] == "workers_failed"
    assert sum(engine.server is not None for engine in engines) == 3


@pytest.mark.parametrize("refusal", [(500, b"{}"), (200, b'{"object":"error"}'), (404, b"")])
def test_the_canary_finds_the_route_that_an_embedding_server_takes(rig, refusal):
    def script(request):
        request.reply(*((200, b'{"data":[]}') if request.path == "/v1/embeddings" else refusal))

    engine = add(rig, canary_script=script)
    start(rig, PATIENT)
    wait_until(lambda: engine.canaries and engine.canaries[-1].path == "/v1/embeddings")
    wait_for_probes(engine, 2)
    assert len(engine.canaries) == 3 and not rig.entry(engine)["suspected"]


def test_a_suspect_keeps_only_the_model_that_nobody_else_has(rig):
    both, base = add(rig, models=["b", "lora"], canary_script=wedged), add(rig, models=["b"])
    start(rig, QUICK)
    wait_suspected(rig, both)
    wait_suspected(rig, base, False)
    for model in ["b"] * 4 + ["lora"]:
        assert rig.chat(model=model).result()[0] == 200
    assert [request.body["model"] for request in both.attempts] == ["lora"]


def test_a_model_whose_worker_is_being_replaced_waits_for_it(rig, tmp_path):
    other, old, new = add(rig, models=["a"]), add(rig, models=["b"]), add(rig, models=["b"])
    path = tmp_path / "router.yaml"
    path.write_text(f"worker: ['{other.url}', '{old.url}']")
    start(rig, PATIENT, f"--config={path}", discover=True, routable=2)
    path.write_text(f"worker: ['{other.url}']")
    rig.wait_routable(1)
    call = rig.chat(model="b")
    rig.wait_queued(1)
    assert rig.chat(model="a").result()[0] == 200
    path.write_text(f"worker: ['{other.url}', '{new.url}']")
    assert call.result()[0] == 200
    assert (len(other.attempts), len(new.attempts)) == (1, 1)


@pytest.mark.slow
def test_mixed_aborts_and_errors_leave_every_count_at_zero(rig):
    scripts = {
        "fine": healthy,
        "bad": lambda request: request.reply(400, b"{}"),
        "error": lambda request: request.reply(500, b"{}"),
        "cut": lambda request: request.open().emit(1).cut(),
        "leave": lambda request: request.open().emit(1).hold(),
    }

    def client(number):
        fate = random.Random(number).choices(list(scripts), [20, 10, 4, 1, 10])[0]
        call = rig.chat(fate=fate, stream=number % 2 == 0)
        return call.leave() if fate == "leave" else call.result()

    engines = [add(rig, lambda request: scripts[request.body["fate"]](request)) for _ in range(4)]
    start(rig, "--foreign-stall-timeout=4s")
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(client, range(400)))
    rig.wait_idle()
    # A request that was still counted would make its worker seem wedged, and call for canaries.
    wait_for_probes(engines[0], 4)
    before = [len(engine.canaries) for engine in engines]
    wait_for_probes(engines[0], 12)
    assert all(len(e.canaries) <= count + 1 for e, count in zip(engines, before, strict=True))


def test_an_engines_queue_is_bounded_and_the_rest_wait_in_the_router(rig):
    release = threading.Event()
    engine = add(rig, lambda request: request.hold(release.is_set).open().finish())
    start(rig, PATIENT)
    calls = [rig.chat() for _ in range(4)]
    wait_until(lambda: len(engine.running) == 4)
    engine.waiting = 1000
    wait_until(lambda: rig.entry(engine)["status"]["load"].get("waiting") == 1000)
    calls += [rig.chat() for _ in range(3)]
    rig.wait_queued(3)
    engine.waiting = 0
    release.set()
    assert all(call.result()[0] == 200 for call in calls)


def test_a_client_that_leaves_stops_the_work(rig):
    engine = add(rig, lambda request: request.open().emit(1).hold())
    start(rig, PATIENT)
    calls = [rig.chat(), rig.chat(stream=False)]
    wait_until(lambda: len(engine.running) == 2)
    for call in calls:
        call.leave()
    rig.wait_idle()


def test_a_worker_whose_probe_is_not_over_is_a_last_resort(rig):
    probed, busy = add(rig), add(rig, holds_probes=True)
    start(rig)
    wait_until(lambda: "fingerprint" in rig.entry(probed)["status"])
    for _ in range(4):
        assert rig.chat().result() == (200, whole_stream(8))
    assert (len(probed.attempts), len(busy.attempts)) == (4, 0)

    busy.holds_probes = False
    wait_until(lambda: "fingerprint" in rig.entry(busy)["status"])
    wait_until(lambda: rig.chat().result()[0] == 200 and busy.attempts)
