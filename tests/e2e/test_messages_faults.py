"""A stream of /v1/messages survives faults with the same bytes, as a chat's does."""

import os
import re
import signal

import anthropic
import pytest
from anthropic_api import MESSAGES, TOOLS, anonymous, message_of_stream, request, user
from scripted import cue
from servers import Call, Worker
from waiting import wait_until

ANSWERS = {
    "text and calls": request(cue("two"), tools=TOOLS),
    "thought and call": request(cue("thought_call"), tools=TOOLS),
    "omitted thought": request(cue("thought"), thinking={"type": "adaptive", "display": "omitted"}),
    "broken call": request(cue("broken"), tools=TOOLS),
    "cut call": request(cue("call"), tools=TOOLS, max_tokens=9),
    "stop sequence": request(cue("thought"), stop_sequences=["sunny"]),
}
FAULTS = {"killed": signal.SIGKILL, "frozen": signal.SIGSTOP}


def sweep(name, fault):
    """A worker waits longer before each restart, so a fault at every token would take minutes."""
    return pytest.param(name, fault, True, 3, marks=pytest.mark.release)


@pytest.mark.parametrize(
    ("name", "fault", "stream", "stride"),
    [
        ("text and calls", "killed", True, 5),
        ("omitted thought", "killed", True, 4),
        ("thought and call", "killed", False, 9),
        ("thought and call", "frozen", True, 12),
        *(sweep(name, fault) for name in ANSWERS for fault in FAULTS),
    ],
)
def test_an_answer_survives_fault_after_fault(fleet, scripted_model, name, fault, stream, stride):
    """A rank fails after every `stride` tokens."""
    flags = ["--threads=1", "--max-restarts=99", "--stall-timeout=1s", "--restart-after=1.5s"]
    workers = [fleet.worker(*flags, model=scripted_model, faulty=True) for _ in range(2)]
    router = fleet.router(workers)
    body = ANSWERS[name] | {"stream": stream}
    usage = router.call(MESSAGES, ANSWERS[name]).json()["usage"]
    expected = anonymous(router.call(MESSAGES, body).body())
    for worker in workers:
        worker.wait_idle()

    offsets = range(1, usage["output_tokens"] - 1, stride)
    holds = [fleet.hold(usage["input_tokens"] + offset) for offset in offsets[:1]]
    call = router.call(MESSAGES, body)
    for offset in offsets:
        victim = wait_until(lambda: next(filter(Worker.is_held, workers), None))
        [rank] = victim.rank_pids()
        os.kill(rank, signal.SIGSTOP)
        if offset + stride in offsets:
            holds.append(fleet.hold(usage["input_tokens"] + offset + stride))
        holds.pop(0).unlink()
        os.kill(rank, FAULTS[fault])
        wait_until(lambda victim=victim, rank=rank: rank not in victim.rank_pids())
    received = call.body()
    assert anonymous(received) == expected
    assert len(set(re.findall(rb'"msg_\w+"', received))) == 1
    resumed = sum(worker.metric("lockstep_resumed_requests_total") for worker in workers)
    assert resumed >= len(offsets) >= 2


def read_resumable(router, body, **headers):
    """Each event's id, and the rest of it."""
    call = Call(router.port, MESSAGES, body, {"X-Resumable": "1", **headers})
    assert call.status == 200, call.body()
    return re.findall(rb"id: (\S+)\n(event: .*\ndata: .*\n\n)", call.body())


def test_another_router_goes_on_after_any_event(fleet, scripted_model):
    worker = fleet.worker("--threads=1", model=scripted_model)
    first, second = (fleet.router([worker]) for _ in range(2))
    for answer in ANSWERS.values():
        body = answer | {"stream": True}
        events = read_resumable(first, body)
        whole = anonymous(b"".join(event for _, event in events))
        assert whole == anonymous(first.call(MESSAGES, body).body())
        assert message_of_stream(whole)["stop_reason"]
        for count, (last_id, _) in enumerate(events, 1):
            assert read_resumable(second, body, **{"Last-Event-ID": last_id}) == events[count:]


@pytest.mark.parametrize("place", ["router", "worker"])
def test_the_sdk_raises_if_a_stream_cannot_go_on(fleet, scripted_model, place):
    worker = fleet.worker("--threads=1", "--max-restarts=0", model=scripted_model, faulty=True)
    server = fleet.router([worker], "--resume-timeout=1s") if place == "router" else worker
    client = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0)
    fields = {"model": "tiny", "messages": [user(cue("two"))], "tools": TOOLS}
    fleet.hold(client.messages.count_tokens(**fields).input_tokens + 9)
    with client, client.messages.stream(max_tokens=99, **fields) as stream:
        wait_until(worker.is_held)
        os.kill(worker.rank_pids()[0], signal.SIGKILL)
        with pytest.raises(anthropic.APIStatusError) as lost:
            stream.until_done()
        assert [block.type for block in stream.current_message_snapshot.content] == ["text"]
    assert lost.value.body["error"]["type"] == "overloaded_error"


@pytest.mark.release
@pytest.mark.parametrize("place", ["router", "worker"])
def test_a_call_that_is_held_back_is_covered_by_pings(fleet, scripted_model, place):
    worker = fleet.worker("--threads=1", model=scripted_model, faulty=True)
    server = fleet.router([worker]) if place == "router" else worker
    body = ANSWERS["text and calls"] | {"stream": True}
    usage = server.call(MESSAGES, ANSWERS["text and calls"]).json()["usage"]
    expected = anonymous(server.call(MESSAGES, body).body())
    hold = fleet.hold(usage["input_tokens"] + 12)
    call = server.call(MESSAGES, body)
    while b"event: ping\n" not in call.received:
        call.read_events(1)
    assert b"tool_use" not in call.received
    hold.unlink()
    assert anonymous(call.body()) == expected
