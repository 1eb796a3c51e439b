"""Resumable streams in fleets that also have other engines, or workers that keep no streams."""

import contextlib
import json
import re
import socket
import struct
import threading

import httpx2
import openai
import pytest
from fake_engine import FakeEngine, whole_stream
from fake_worker import ENVELOPE, PATIENCE_S, Kind, Reason, frame, healthy
from router_rig import wait_for_probes
from waiting import wait_until

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
BODY = json.dumps({"stream": True, "max_tokens": 8})
ID_LINE = re.compile(rb"id: (\S+)\n")
SOME_ID = "A" * 44


def ask(rig):
    return rig.post(CHAT, BODY, {"X-Resumable": "1"})


def claim(rig, last_id, path=CHAT):
    return rig.post(path, BODY, {"Last-Event-ID": last_id})


def refusal(call):
    status, error = call.error()
    return status, error["code"]


def keeper(rig, script=healthy, is_repeat=False):
    """A worker that answers any claim with all the tokens of its first attempt."""

    def answer_claim(handler, _):
        first = worker.attempts[0]
        fields = (first.id.encode(), first.seed, first.created, worker.fingerprint)
        head = ENVELOPE.pack(b"LKST", 1, first.endpoint, False, *fields, 8, 0)
        body = head + b"".join(struct.pack("<Ii", *first.token(i)) for i in range(8))
        lines = b"HTTP/1.1 200 OK\r\nX-Lockstep-Stream: %041d\r\nContent-Length: %d\r\n\r\n"
        handler.wfile.write(lines % (is_repeat, len(body)) + body)

    worker = rig.worker(script, stream_store=7)
    worker.plain_script = answer_claim
    return worker


def engine(rig):
    rig.workers.append(FakeEngine())
    return rig.workers[-1]


def test_a_worker_that_keeps_streams_is_preferred(rig):
    engine(rig), rig.worker()
    new = keeper(rig)
    rig.start("--policy=round-robin")
    for count in range(1, 7):
        assert len(ID_LINE.findall(ask(rig).result()[1])) == 9
        assert len(new.attempts) == count


def test_another_engine_gives_no_ids_and_is_never_asked_to_start_again(rig):
    other = engine(rig)
    rig.start()
    assert ask(rig).result() == (200, whole_stream(8))
    assert refusal(claim(rig, SOME_ID)) == (410, "stream_gone")
    assert refusal(claim(rig, SOME_ID + ".1", RESPONSES)) == (410, "stream_gone")
    assert refusal(claim(rig, SOME_ID, "/v1/embeddings")) == (400, "not_resumable")
    assert len(other.attempts) == 1


def test_a_worker_that_keeps_no_streams_serves_them_all_the_same(rig):
    old = rig.worker()
    rig.start()
    _, body = ask(rig).result()
    assert ID_LINE.sub(b"", body) == old.attempts[0].answer()
    assert refusal(claim(rig, ID_LINE.findall(body)[2])) == (410, "stream_gone")
    assert not old.plain_requests


def test_its_clients_get_an_error_when_the_router_shuts_down(rig):
    rig.worker(lambda attempt: attempt.accept().emit(2).hold())
    rig.start("--drain-timeout=0s")
    call = ask(rig)
    assert call.response.status == 200
    rig.process.terminate()
    assert b'"shutting_down"' in call.result()[1]


def test_a_router_that_has_never_heard_from_a_worker_asks_for_patience(rig):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        rig.start(f"--worker={url}", "--stall-timeout=500ms", discover=True)
        assert refusal(claim(rig, SOME_ID)) == (503, "stream_unreachable")


def skip_what_was_missed(attempt):
    """As an older worker would, which has taken the keeper's address since the last probe."""
    attempt.worker.status["stream_store"] = None
    attempt.accept().finish()


@pytest.mark.parametrize(
    "then", [lambda each: each.hand_back(Reason.DRAINED), skip_what_was_missed]
)
def test_a_worker_that_keeps_no_streams_makes_the_missed_tokens_anew(rig, then):
    new, old = keeper(rig), rig.worker()
    rig.start()
    _, body = ask(rig).result()
    new.script = then
    status, rest = claim(rig, ID_LINE.findall(body)[2]).result()
    assert [len(each.tokens) for each in (new.attempts[1], old.attempts[0])] == [8, 3]
    seen = b"".join(map(new.attempts[0].event, range(3)))
    assert (status, seen + ID_LINE.sub(b"", rest)) == (200, new.attempts[0].answer())


@pytest.mark.parametrize("offset", [0, 1], ids=["same token", "another token"])
def test_the_rest_of_a_frame_comes_only_from_the_same_token(rig, offset):
    def two_events(attempt, offset=0):
        tokens = [attempt.accept().token(0)[1] + offset]
        attempt.send(frame(Kind.DATA, b"data: a\n\ndata: b\n\n", tokens))
        attempt.last(frame(Kind.END, b"data: [DONE]\n\n"))

    new = keeper(rig, two_events)
    rig.worker(lambda attempt: two_events(attempt, offset))
    rig.start()
    last_id = ID_LINE.findall(ask(rig).result()[1])[0]
    new.script = lambda attempt: attempt.hand_back(Reason.DRAINED)
    call = claim(rig, last_id)
    if offset:
        assert refusal(call) == (503, "stream_unreachable")
    else:
        assert ID_LINE.sub(b"", call.result()[1]) == b"data: b\n\ndata: [DONE]\n\n"


def test_a_resumed_response_that_fails_at_once_keeps_its_numbering(rig):
    def fail(attempt):
        attempt.accept().error(500, "it broke")

    def number(attempt):
        attempt.accept()
        for at in range(8):
            events = b"".join(b'data: {"sequence_number":%d}\n\n' % (2 * at + i) for i in (0, 1))
            attempt.send(frame(Kind.DATA, events, [attempt.token(at)[1]]))
        attempt.last(frame(Kind.END, b"data: {}\n\n"))

    def leave(attempt):
        new.status["state"] = "restarting"
        attempt.hand_back(Reason.NOT_READY)

    new = keeper(rig, number)
    new.status["endpoints"] = [RESPONSES]
    rig.start()
    ids = ID_LINE.findall(rig.post(RESPONSES, BODY, {"X-Resumable": "1"}).result()[1])
    assert [int(each.split(b".")[1]) for each in ids] == list(range(1, 18))
    for bad in [ids[4][:44], ids[4][:45], ids[4] + b"x", ids[4] + b"0" * 10]:
        assert refusal(claim(rig, bad, RESPONSES)) == (400, "invalid_event_id")

    new.script = leave
    call = claim(rig, ids[4], RESPONSES)
    assert call.response.status == 200
    new.script, new.status["state"] = fail, "ready"
    assert re.findall(rb'"sequence_number":(\d+)', call.result()[1]) == [b"5", b"6"]


def test_the_sdk_can_read_a_keep_alive_between_events_with_ids(rig):
    def leave(attempt):
        worker.status["state"] = "restarting"
        attempt.accept().emit(2).hand_back(Reason.GROUP_FAILED)

    worker = rig.worker(leave)
    rig.start()
    call = ask(rig)
    while (line := call.response.readline()) != b": keep-alive\n":
        assert line
        call.received += line
    worker.script, worker.status["state"] = healthy, "ready"
    body = call.received + line + call.response.read()

    events = httpx2.MockTransport(lambda _: httpx2.Response(200, content=body))
    client = openai.OpenAI(
        base_url="http://127.0.0.1", api_key="none", http_client=httpx2.Client(transport=events)
    )
    assert len(list(client.chat.completions.create(model="m", messages=[], stream=True))) == 8


def test_a_record_that_does_not_fit_the_id_is_not_believed(rig):
    new = keeper(rig)
    rig.start()
    ask(rig).result()
    assert refusal(claim(rig, ID_LINE.findall(ask(rig).result()[1])[2])) == (410, "stream_gone")
    assert len(new.attempts) == 2


def test_claims_wait_for_their_model_and_only_so_many(rig):
    new = keeper(rig)
    rig.worker(fingerprint=0xF2)
    rig.start("--max-queued-requests=1")
    last_id = ID_LINE.findall(ask(rig).result()[1])[2]
    new.status["state"] = "restarting"
    rig.wait_routable(1)
    calls = []
    for count in [1, 2, 3]:
        calls.append(claim(rig, last_id))
        rig.wait_queued(count)
    assert refusal(claim(rig, last_id)) == (429, "queue_full")
    assert calls[0].response.status == 200 and not rig.workers[1].attempts
    for call in calls:
        call.leave()
    rig.wait_idle()


def test_a_repeated_claim_waits_as_a_new_request_and_holds_up_none(rig):
    new = keeper(rig, is_repeat=True)
    rig.worker(fingerprint=0xF2)
    rig.start("--max-queued-requests=1")
    last_id = ID_LINE.findall(ask(rig).result()[1])[7]
    new.status["state"] = "restarting"
    rig.wait_routable(1)
    call = claim(rig, last_id)
    rig.wait_queued(1)
    assert refusal(claim(rig, last_id)) == (429, "queue_full")
    assert rig.chat().result()[0] == 200
    new.status["state"] = "ready"
    assert ID_LINE.sub(b"", call.result()[1]) == b"data: [DONE]\n\n"


def test_a_client_may_leave_while_its_claim_is_made(rig):
    asked, release = threading.Event(), threading.Event()
    rig.worker(stream_store=7).plain_script = lambda *_: (asked.set(), release.wait(PATIENCE_S))
    rig.start()
    call = claim(rig, SOME_ID)
    assert asked.wait(PATIENCE_S)
    call.leave()
    wait_until(lambda: rig.metric("requests_total", status="499") == 1)
    release.set()


@pytest.mark.parametrize("numerics", ["same", "other"])
def test_a_stream_leaves_a_worker_that_no_router_would_ask(rig, tmp_path, numerics):
    leaving = rig.worker(lambda each: each.accept().emit(2).hold(), stream_store=7, numerics="same")
    staying = rig.worker(stream_store=8, numerics=numerics)
    path = tmp_path / "router.yaml"
    path.write_text(f"worker: [{leaving.url}]")
    rig.start(f"--config={path}", discover=True, routable=1)
    call, plain = ask(rig), rig.chat()
    assert call.response.status == plain.response.status == 200

    (tmp_path / "next").write_text(f"worker: [{staying.url}]")
    (tmp_path / "next").replace(path)
    wait_for_probes(staying, 4)
    if numerics == "other":
        assert not staying.attempts
        rig.process.terminate()
    body = ID_LINE.sub(b"", call.result()[1])
    [moved] = staying.attempts
    assert (body, len(moved.tokens)) == (moved.answer(), 2)
    wait_until(lambda: len(leaving.running) == 1)


def test_a_search_asks_every_worker_once(rig):
    workers = [rig.worker(stream_store=number) for number in range(1, 21)]
    rig.start()
    assert refusal(claim(rig, SOME_ID)) == (410, "stream_gone")
    assert all(each.plain_requests == ["/internal/v1/claim"] for each in workers)


def test_made_up_ids_start_only_so_many_searches_and_hinder_no_other(rig):
    new = keeper(rig)
    with contextlib.ExitStack() as stack:
        closed = [stack.enter_context(socket.socket()) for _ in range(250)]
        for each in closed:
            each.bind(("127.0.0.1", 0))
        urls = [f"--worker=http://127.0.0.1:{each.getsockname()[1]}" for each in closed]
        rig.headers = {"Authorization": "Bearer one"}
        rig.start(*urls, "--api-key=one", "--api-key=two")
        last_id = ID_LINE.findall(ask(rig).result()[1])[2]
        flood = [claim(rig, SOME_ID) for _ in range(40)]
        sound = claim(rig, last_id)
        rig.headers = {"Authorization": "Bearer two"}
        assert refusal(claim(rig, SOME_ID)) == (410, "stream_gone")
        assert sound.result()[0] == 200
        codes = [refusal(each)[1] for each in flood]
    assert set(codes) == {"stream_gone", "too_many_searches"}
    assert len(new.plain_requests) == codes.count("stream_gone") + 2
