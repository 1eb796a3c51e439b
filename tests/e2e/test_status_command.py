"""`lockstep status`, against servers that say what a test wants."""

import json
import re

import pytest
from stub_server import Exchange, StubServer, refusal, refusing_url, run_lockstep, running_lockstep

HOSTILE = "a\x1b[2J\x9b1m\r\nforged\u202e\x7f\x00b"


def incident(second, message, rank=1):
    time = f"2026-01-02T03:04:{second:02}.678Z"
    return {"time": time, "reason": "rank_stalled", "rank": rank, "message": message}


def worker(**changes):
    rank = {"rank": 0, "pid": 42, "device": "cpu", "step": 812, "layer": 14, "phase": "all_reduce"}
    return {
        "state": "ready",
        "pid": 41,
        "model": "qwen",
        "message": "",
        "restarts": 2,
        "load": {"running": 3, "waiting": 5, "kv_usage": 0.12},
        "ranks": [{**rank, "idle_s": 2.04}, {**rank, "rank": 1, "pid": 43, "layer": None}],
        "incidents": [],
        **changes,
    }


@pytest.fixture
def server():
    with StubServer() as server:
        server.status = worker()
        server.routes["/status"] = lambda exchange: exchange.reply(server.status)
        yield server


def show(server, status, *flags):
    server.status = status
    result = run_lockstep("status", server.url, *flags)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_a_router_is_shown_with_its_workers_ranks_and_incidents(server):
    first = worker(incidents=[incident(5, "first"), incident(9, "third")])
    second = worker(ranks=[], incidents=[incident(7, "second", rank=None)], model="模型")
    gone = {"routable": False, "in_flight": 0, "state": "unreachable"}
    workers = [
        {"url": "http://a:1", "routable": True, "in_flight": 12, "status": first},
        {"url": "http://bb:2", **gone, "message": "connection refused", "status": second},
        {"url": "http://c:3", **gone, "status": None},
    ]
    assert show(server, {"state": "ready", "queued": 4, "workers": workers}) == (
        f"""Router {server.url}: ready, 1 of 3 workers routable, 4 queued

WORKER       ROUTABLE  IN FLIGHT  STATE        SLOW  RUNNING  WAITING  KV CACHE  PROBED  RESTARTS  PID  MODEL
http://a:1   yes              12  ready           -        3        5     12.0%       -         2   41  qwen
http://bb:2  no                0  unreachable     -        3        5     12.0%       -         2   41  模型
http://c:3   no                0  unreachable     -        -        -         -       -         -    -  -

http://bb:2: connection refused

WORKER      RANK  PID  DEVICE  STEP  LAYER  PHASE       IDLE  SLOW  WEIGHTS CHECKED
http://a:1     0   42  cpu      812     14  all_reduce  2.0s     -                -
http://a:1     1   43  cpu      812      -  all_reduce     -     -                -

Incidents:
TIME                      WORKER       REASON        RANK  MESSAGE
2026-01-02T03:04:05.678Z  http://a:1   rank_stalled     1  first
2026-01-02T03:04:07.678Z  http://bb:2  rank_stalled     -  second
2026-01-02T03:04:09.678Z  http://a:1   rank_stalled     1  third
"""  # noqa: E501
    )


def test_a_worker_is_shown_with_its_message(server):
    text = show(server, worker(state="loading", message="reading layer 3"))
    assert text.splitlines()[1].split()[:4] == [server.url, "loading", "-", "3"]
    assert f"{server.url}: reading layer 3\n" in text
    assert text.endswith("No incidents.\n")


def test_slowness_checks_gpus_and_moves_are_shown(server):
    ranks = [
        {"rank": 0, "slowdown": 1, "weights": {"passes": 0, "age_s": 99}},
        {"rank": 1, "slowdown": 3.14, "weights": {"passes": 2, "age_s": 12}},
    ]
    hot = incident(1, "slow") | {"gpus": [{"rank": 1, "summary": "91 C"}]}
    slow = worker(slowdown=3.14, ranks=ranks, probe={"age_s": 4}, incidents=[hot])
    workers = [
        {"url": "a", "slowdown": 1, "status": slow},
        {"url": "b", "slowdown": 2.5, "status": worker(slowdown=1, ranks=[])},
    ]
    status = {"workers": workers, "moves": {"slow": 7, "queued": 0}, "queue_timeouts": 2}
    lines = [" ".join(line.split()) for line in show(server, status).splitlines()]
    assert "a no - ready 3.1x 3 5 12.0% 4.0s ago 2 41 qwen" in lines
    assert "b no - ready 2.5x 3 5 12.0% - 2 41 qwen" in lines
    assert "a 0 - - - - - - - -" in lines
    assert "a 1 - - - - - - 3.1x 12.0s ago" in lines
    assert "Requests since its start: 7 moved off slow workers, 2 timed out waiting." in lines
    assert lines[-1] == "its GPU 1 91 C"


def test_only_the_newest_incidents_are_listed(server):
    text = show(server, worker(incidents=[incident(i, f"n{i}") for i in range(25)]))
    assert "The last 10 of 25 incidents" in text
    assert re.findall(r" n(\d+)\n", text) == [str(i) for i in range(15, 25)]


def test_empty_and_mistyped_documents_are_shown(server):
    assert "0 of 0 workers routable" in show(server, {"workers": []})
    odd = worker(load=[], ranks=[None, 3], incidents=["x", {"time": 4}], pid={}, message=7)
    assert "0 of 3 workers" in show(server, {"workers": [None, "x", {"url": 1, "status": odd}]})


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_text_from_a_server_stays_text(server, flags):
    inner = worker(state=HOSTILE, model=HOSTILE, message=HOSTILE, incidents=[incident(1, HOSTILE)])
    status = {"state": HOSTILE, "workers": [{"url": HOSTILE, "status": inner}]}
    status["waiting"] = [dict.fromkeys(["reason", "model", "worker", "message"], HOSTILE), None]
    text = show(server, status, *flags)
    assert text.replace("\n", "").isprintable()
    assert "\nforged" not in text
    assert "a\\u001b[2J" in text
    if flags:
        assert json.loads(text) == status


def test_the_key_comes_from_a_flag_or_the_environment(server):
    server.key = "right"
    assert "needs an API key (HTTP 401)" in refusal(run_lockstep("status", server.url))
    message = refusal(run_lockstep("status", server.url, "--api-key", "hunter2"))
    assert "refused the API key" in message
    assert "hunter2" not in message
    assert "qwen" in show(server, worker(), "--api-key=right")
    assert "qwen" in run_lockstep("status", server.url, LOCKSTEP_API_KEY="right\n").stdout


def test_a_url_needs_no_scheme_and_may_end_in_a_slash(server):
    assert "qwen" in run_lockstep("status", server.url.removeprefix("http://") + "/").stdout


def test_a_refused_connection_is_explained():
    with refusing_url() as url:
        assert f"cannot connect to {url}; is a server" in refusal(run_lockstep("status", url))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda exchange: exchange.reply({"detail": HOSTILE}, 500), "HTTP 500: a\\u001b[2J"),
        (lambda exchange: exchange.reply(b"<html>"), "did not answer with JSON"),
        (lambda exchange: exchange.reply({"ok": True}), "not that of a Lockstep router or worker"),
        (lambda exchange: exchange.stream(["x"], cut=True), "gave no whole answer"),
    ],
)
def test_a_wrong_answer_is_explained(server, answer, message):
    server.routes["/status"] = answer
    assert message in refusal(run_lockstep("status", server.url))


def test_a_silent_server_times_out(server):
    server.routes["/status"] = Exchange.hang
    assert "within 0.1 s" in refusal(run_lockstep("status", server.url, "--timeout=100ms"))


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_watch_outlasts_a_failure_and_ends_with_its_reader(server, flags):
    answers = iter([(worker(model="before"), 200), ({"error": "down"}, 503)])
    later = (worker(model="after"), 200)
    server.routes["/status"] = lambda exchange: exchange.reply(*next(answers, later))
    with running_lockstep("status", server.url, "--watch", "--interval=10ms", *flags) as process:
        text = ""
        while "after" not in text:
            line = process.stdout.readline()
            assert line
            text += line
        process.stdout.close()
        assert process.wait(60) == 1
    assert re.search("before.*HTTP 503: down.*after", text, re.DOTALL)
    assert "\x1b" not in text
    if flags:
        assert ["error" in json.loads(line) for line in text.splitlines()] == [False, True, False]
