"""The router against scripted workers: routes, health, the queue and draining."""

import json
import random
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fake_worker import PATIENCE_S, WIRE_PATH, FakeWorker, Flag, Kind, Reason, frame, healthy
from paths import LOCKSTEP
from router_rig import Rig, wait_for_probes
from waiting import wait_until

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


def held(release):
    return lambda attempt: attempt.accept().emit(1).hold(release).finish()


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("endpoint", "path"), [(0, "/v1/chat/completions"), (1, "/v1/completions")]
)
def test_a_body_and_its_answer_pass_untouched(rig, endpoint, path, stream):
    worker = rig.worker()
    rig.start()
    body = json.dumps({"stream": stream, "max_tokens": 500, "x": "é" * 400_000}, indent=3).encode()
    call = rig.post(path, body, {"Cookie": "secret"})
    result = call.result()
    [attempt] = worker.attempts
    assert result == (200, attempt.answer())
    assert ("event-stream" if stream else "json") in call.response.headers["Content-Type"]
    assert (attempt.raw_body, attempt.endpoint, attempt.fingerprint) == (body, endpoint, 0)
    assert "Cookie" not in attempt.handler.headers
    rig.wait_idle()
    assert rig.metric("requests_total", route=path, status="200") == 1
    assert rig.metric("time_to_first_token_seconds_count") == 1


def test_plain_routes_are_proxied_without_the_clients_headers(rig):
    rig.worker()
    rig.start()
    for path in ["/v1/models", "/v1/models/org/name", "/v1/models/a%20b%3Fc%0D%0A%252e%252e"]:
        assert rig.get(path).json()["path"] == path
    for path in ["/tokenize", "/detokenize"]:
        seen = rig.post(path, "{}", {"X-Mine": "1", "Authorization": "Bearer mine"}).json()
        assert (seen["method"], seen["path"], seen["body"]) == ("POST", path, "{}")
        allowed = {"accept", "content-length", "content-type", "host", "user-agent", "x-request-id"}
        assert set(seen["headers"]) == allowed


def test_clients_cannot_reach_the_wire_path(rig):
    worker = rig.worker()
    rig.start()
    for prefix in ["", "/v1/models/../..", "/v1/models/%2e%2e/%2e%2e", "/v1/models/..%2f.."]:
        assert rig.post(prefix + WIRE_PATH, "LKST").result()[0] in (404, 405)
        assert rig.get(prefix + WIRE_PATH).result()[0] == 404
    assert worker.attempts == worker.plain_requests == []


@pytest.mark.parametrize("fault", ["cut", "overloaded", "frozen"])
def test_a_plain_request_is_retried_on_another_worker(rig, fault):
    bad, _ = rig.worker(), rig.worker()

    def fail(handler, _):
        handler.close_connection = True
        if fault == "overloaded":
            handler.reply(503, {})
        elif fault == "frozen":
            bad.status["state"] = "stalled"
            handler.rfile.read()

    bad.plain_script = fail
    rig.start()
    assert [rig.get("/v1/models").result()[0] for _ in range(3)] == [200] * 3
    assert bad.plain_requests


@pytest.mark.parametrize(
    ("worker_key", "environment"), [("front", {}), ("back", {"LOCKSTEP_WORKER_API_KEY": "back"})]
)
def test_keys_guard_both_sides_and_are_never_shown(rig, worker_key, environment):
    rig.worker(api_key=worker_key)
    other = rig.worker(api_key="other")
    rig.start("--api-key=front", routable=1, environment=environment)
    assert rig.chat().result()[0] == rig.get("/status").result()[0] == 401
    assert rig.get("/readyz").result()[0] == 200
    rig.headers = {"Authorization": "Bearer front"}
    assert rig.chat().result()[0] == rig.get("/v1/models").result()[0] == 200
    wait_until(lambda: "--worker-api-key" in rig.entry(other)["message"])
    assert worker_key not in rig.log() + json.dumps(rig.status())


def test_proxy_variables_are_ignored(rig):
    rig.worker()
    proxy = FakeWorker()
    rig.start(
        environment={
            "http_proxy": proxy.url,
            "ALL_PROXY": proxy.url,
            "no_proxy": "",
            "NO_PROXY": "",
        }
    )
    assert rig.chat().result()[0] == 200
    assert proxy.plain_requests == []
    proxy.close()


@pytest.mark.parametrize("flag", ["--worker-dns", "--worker"])
def test_a_name_finds_its_workers(rig, flag):
    worker = rig.worker()
    rig.start(f"{flag}=localhost:{worker.port}", discover=True)
    assert rig.chat().result() == (200, worker.attempts[0].answer())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--worker URL"),
        (["--worker=ftp://localhost"], "must start with http://"),
        (["--worker=http://me:secret@localhost"], "user name or password"),
        (["--worker=http://localhost:99999"], "is not a URL"),
        (["--worker-dns=localhost"], "NAME:PORT"),
        (["--worker-dns=localhost:1", "--worker-api-key=a secret"], "visible ASCII"),
    ],
)
def test_bad_settings_get_one_clear_line(flags, message):
    command = [LOCKSTEP, "router", "--port=0", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode != 0
    [line] = done.stderr.splitlines()
    assert message in line and "secret" not in line


@pytest.mark.parametrize(
    ("policy", "waiting", "shares"),
    [("least-load", 5, [0, 6, 6]), ("round-robin", 0, [4] * 3), ("round-robin", 5, [0, 6, 6])],
)
def test_policies(rig, policy, waiting, shares):
    release = threading.Event()
    rig.worker(held(release), load={"running": 30, "waiting": waiting, "kv_usage": 0.9})
    rig.worker(held(release))
    rig.worker(held(release))
    rig.start(f"--policy={policy}")
    calls = []
    for _ in range(12):
        calls.append(rig.chat())
        calls[-1].read_event()
    assert [rig.entry(worker)["in_flight"] for worker in rig.workers] == shares
    assert rig.metric("requests_in_flight") == 12
    release.set()
    assert all(call.result()[0] == 200 for call in calls)


def test_replicas_agree_on_where_a_prefix_goes(rig, tmp_path_factory):
    for _ in range(4):
        rig.worker()
    replica = Rig(tmp_path_factory.mktemp("replica"))
    rig.start("--warm-up=0")
    try:
        flags = [f"--worker={worker.url}" for worker in reversed(rig.workers)]
        replica.start("--warm-up=0", *flags, routable=4)
        wait_for_probes(rig.workers[0], 4)
        for number in range(120):
            system = {"role": "system", "content": f"{number % 20} " * 500}
            messages = [system, {"role": "user", "content": f"question {number}"}]
            assert (rig, replica)[number // 60].chat(messages=messages).result()[0] == 200
    finally:
        replica.close()
    homes = [{a.body["messages"][0]["content"] for a in worker.attempts} for worker in rig.workers]
    assert sum(map(len, homes)) == 20 and max(map(len, homes)) < 20


def test_a_request_carries_its_id_and_trace_to_the_worker(rig):
    worker = rig.worker()
    rig.start()
    trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
    body = json.dumps({"stream": False, "max_tokens": 1})
    call = rig.post("/v1/completions", body, {"traceparent": trace, "tracestate": "a=b"})
    assert call.result()[0] == 200
    seen = worker.attempts[0].handler.headers
    assert (seen["traceparent"], seen["tracestate"]) == (trace, "a=b")
    assert seen["x-request-id"] == call.response.headers["x-request-id"]


def test_while_clients_give_up_the_newest_request_goes_first(rig):
    release = threading.Event()
    worker = rig.worker(held(release))
    rig.start("--max-worker-requests=1")
    calls = [rig.chat(number=0)]
    calls[0].read_event()
    for number in (1, 2):
        calls.append(rig.chat(number=number))
        rig.wait_queued(number)
    impatient = [rig.chat() for _ in range(4)]
    rig.wait_queued(6)
    for call in impatient:
        call.leave()
    rig.wait_queued(2)
    release.set()
    assert all(call.result()[0] == 200 for call in calls)
    assert [attempt.body["number"] for attempt in worker.attempts] == [0, 2, 1]


def test_a_worker_joins_when_it_is_ready_and_again_when_it_returns(rig):
    worker = rig.worker(state="loading")
    worker.kill()
    rig.start(routable=0)
    assert [rig.get(path).result()[0] for path in ["/livez", "/readyz", "/health"]] == [
        200,
        503,
        503,
    ]
    call, models = rig.chat(), rig.get("/v1/models")
    rig.wait_queued(2)
    worker.start()
    wait_for_probes(worker, 3)
    assert worker.attempts == []
    worker.status["state"] = "ready"
    assert call.result() == (200, worker.attempts[0].answer())
    assert models.result()[0] == rig.get("/health").result()[0] == 200

    worker.kill()
    rig.wait_routable(0)
    assert rig.entry(worker)["status"]["state"] == "ready"
    worker.start()
    assert rig.chat().result()[0] == 200
    wait_until(lambda: rig.log().count("is ready") == 2)
    assert rig.log().count("is loading") == 1


def test_statuses_are_checked_and_incidents_logged_once(rig):
    worker, newer, garbled = rig.worker(), rig.worker(wire_version=2), rig.worker()
    garbled.answer_probe = lambda: b'{"state":"ready"}],"forged":['
    worker.status["load"] = {"kv_usage": float("nan"), "running": -1, "waiting": "many"}
    rig.start(routable=1)
    for messages in [["first"], ["first", "second\nforged"], ["second\nforged", "third"]]:
        worker.status["incidents"] = [{"time": "t", "message": message} for message in messages]
        wait_for_probes(worker, 3)
    wait_until(lambda: "third" in rig.log())
    assert [rig.log().count(text) for text in ["first", "second", "\nforged"]] == [1, 1, 0]
    assert rig.entry(worker)["status"]["load"]["kv_usage"] is None
    wait_until(lambda: "wire version 2" in rig.entry(newer)["message"])
    wait_until(lambda: rig.entry(garbled)["state"] == "unreadable")
    assert rig.entry(garbled)["status"] is None
    assert rig.status()["pid"] == rig.process.pid


@pytest.mark.parametrize(
    ("script", "status"),
    [
        (lambda attempt: attempt.error(400, "too long"), 400),
        (lambda attempt: attempt.accept().error(500, "not a number"), 500),
        (lambda attempt: attempt.handler.reply(413, {}), 413),
        (lambda attempt: attempt.handler.reply(404, {}), 502),
    ],
)
def test_a_failed_request_keeps_its_status_and_never_counts_against_the_worker(rig, script, status):
    worker = rig.worker(script)
    rig.start()
    assert [rig.chat().error()[0] for _ in range(20)] == [status] * 20
    assert len(worker.attempts) == 20
    assert "out of use" not in rig.log()


def test_a_pooled_connection_that_closes_as_it_is_reused_is_retried_unseen(rig):
    worker = rig.worker()
    worker.drops_reused_connections = True
    rig.start()
    assert [rig.chat().result()[0] for _ in range(30)] == [200] * 30
    assert worker.dropped_count > 0
    assert rig.metric("retries_total") == rig.metric("resumes_total") == 0


def test_the_queue_overflows_early_and_times_out_with_a_503(rig):
    rig.worker(state="loading")
    rig.start("--max-queued-requests=2", "--queue-timeout=2s", routable=0)
    calls = [rig.chat() for _ in range(5)]
    errors = sorted((status, error["code"]) for status, error in (call.error() for call in calls))
    assert errors == [(429, "queue_full")] * 3 + [(503, "no_worker")] * 2
    assert rig.metric("queue_timeouts_total") == 2
    assert all(call.response.headers["Retry-After"] for call in calls)


@pytest.mark.parametrize(
    "script",
    [
        lambda attempt: attempt.hand_back(Reason.FULL),
        lambda attempt: attempt.handler.reply(503, {}),
    ],
)
def test_a_full_worker_is_not_hammered_or_blamed(rig, script):
    worker = rig.worker(script)
    rig.start("--queue-timeout=2s")
    for call in [rig.chat() for _ in range(10)]:
        status, error = call.error()
        assert (status, error["code"]) == (429, "workers_full")
    # Each may try on arrival. After that, each probe allows one attempt, or a few if it is slow.
    assert len(worker.attempts) <= 10 + 3 * worker.probe_count
    assert "out of use" not in rig.log()


def test_a_full_workers_places_are_refilled_as_they_free(rig):
    places = threading.Semaphore(2)
    release = threading.Event()

    def script(attempt):
        if not places.acquire(blocking=False):
            return attempt.hand_back(Reason.FULL)
        attempt.accept().hold(release)
        places.release()
        attempt.finish()

    rig.worker(script)
    rig.start()
    calls = [rig.chat() for _ in range(40)]
    rig.wait_queued(38)
    assert rig.get("/v1/models").result()[0] == 200
    release.set()
    assert all(call.result()[0] == 200 for call in calls)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("stage", ["queued", "sent", "prefill", "decode", "parked"])
def test_a_client_that_leaves_stops_the_work(rig, stage, stream):
    def park(attempt):
        worker.status["state"] = "restarting"
        attempt.accept().emit(2).hand_back(Reason.GROUP_FAILED)
        worker.script = lambda again: again.hand_back(Reason.NOT_READY)

    scripts = {
        "sent": lambda attempt: attempt.hold(heartbeats=False),
        "prefill": lambda attempt: attempt.accept().hold(),
        "decode": lambda attempt: attempt.accept().emit(2).hold(),
        "parked": park,
    }
    worker = rig.worker(scripts.get(stage), state="loading" if stage == "queued" else "ready")
    rig.start("--queue-timeout=1h", routable=int(stage != "queued"))
    call = rig.chat(stream=stream)
    waiting = stage in ("queued", "parked")
    wait_until(lambda: rig.status()["queued"] if waiting else worker.running)
    call.leave()
    rig.wait_idle()
    assert rig.metric("requests_total", status="499") == 1
    assert waiting or worker.attempts[0].cancelled


def test_a_client_that_never_reads_is_cancelled_and_slows_nobody(rig):
    def flood(attempt):
        worker.script = healthy
        attempt.accept()
        for _ in range(4096):
            attempt.send(frame(Kind.DATA, b": " + b"x" * 65536 + b"\n\n", [1]))
        attempt.hold()

    worker = rig.worker(flood)
    rig.start()
    deaf = rig.chat()
    wait_until(lambda: worker.script is healthy)
    assert rig.chat().result()[0] == 200
    rig.wait_idle()
    assert worker.attempts[0].cancelled
    deaf.leave()


def test_the_size_of_a_streams_end_does_not_get_a_slow_client_cut(rig):
    first, last = (b": " + b"x" * (size << 20) + b"\n\n" for size in (12, 65))

    def long_end(attempt):
        attempt.accept()
        attempt.send(frame(Kind.DATA, first, [1]))
        attempt.send(frame(Kind.END, last))

    worker = rig.worker(long_end)
    rig.start()
    slow = rig.chat()
    wait_until(lambda: worker.attempts)
    rig.wait_idle()
    assert len(slow.result()[1]) == len(first) + len(last)


def test_a_thousand_mixed_aborts_and_errors_leave_every_count_at_zero(rig):
    seen = set()

    def script(attempt):
        first = attempt.id not in seen
        seen.add(attempt.id)
        match attempt.body["fate"] if first else "fine":
            case "bad":
                attempt.error(400, "bad")
            case "full":
                attempt.hand_back(Reason.FULL)
            case "cut":
                attempt.accept().emit(3).cut()
            case "suspect":
                attempt.accept().emit(1).hand_back(Reason.GROUP_FAILED, Flag.SUSPECT)
            case "leave late":
                attempt.accept().emit(1).hold()
            case _:
                healthy(attempt)

    def client(number):
        fates = ["fine", "bad", "leave early", "leave late"] * 6 + ["full", "cut", "suspect"]
        fate = random.Random(number).choice(fates)
        call = rig.chat(fate=fate, number=number)
        if fate == "leave late":
            call.read_event()
        return (number, call.leave() if "leave" in fate else call.result(), fate)

    for _ in range(4):
        rig.worker(script)
    rig.start()
    with ThreadPoolExecutor(32) as pool:
        results = list(pool.map(client, range(1000)))
    rig.wait_idle()
    answers = {a.body["number"]: a.answer() for worker in rig.workers for a in worker.attempts}
    for number, result, fate in results:
        if fate == "bad":
            assert result[0] == 400
        elif result:
            assert result == (200, answers[number])
    assert rig.metric("resumes_total") > 0


def test_a_drain_finishes_requests_and_closes_connections(rig):
    release = threading.Event()
    worker = rig.worker(held(release))
    rig.start("--drain-timeout=1h")
    call = rig.chat()
    call.read_event()
    rig.process.send_signal(signal.SIGTERM)
    wait_until(lambda: rig.get("/readyz").result()[0] == 503)
    wait_until(lambda: rig.get("/livez").response.will_close)
    assert rig.status()["state"] == "draining"
    late = rig.chat()
    late.read_event()
    release.set()
    assert [call.result(), late.result()] == [(200, each.answer()) for each in worker.attempts]
    assert rig.process.wait(PATIENCE_S) == 0


@pytest.mark.parametrize("second_signal", [False, True])
def test_a_drain_that_is_cut_short_ends_requests_with_an_error(rig, second_signal):
    worker = rig.worker(held(None))
    rig.start("--drain-timeout=" + ("1h" if second_signal else "200ms"))
    streamed, whole = rig.chat(), rig.chat(stream=False)
    streamed.read_event()
    wait_until(lambda: len(worker.running) == 2)
    rig.process.send_signal(signal.SIGINT)
    if second_signal:
        wait_until(lambda: rig.status()["state"] == "draining")
        rig.process.send_signal(signal.SIGINT)
    for call, expected in [(streamed, 200), (whole, 503)]:
        status, error = call.error()
        assert (status, error["code"]) == (expected, "shutting_down")
    assert rig.process.wait(PATIENCE_S) == 0
