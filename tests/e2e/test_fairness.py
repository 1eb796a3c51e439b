"""No request keeps others waiting. Holds stop a large request before its end, so a small one that
is answered meanwhile has not waited for it."""

import json
import os
import signal
import struct
import time

import pytest
from servers import CHAT, COMPLETIONS
from waiting import wait_until

LONG = {"max_tokens": 3000, "ignore_eos": True}
SMALL = {"max_tokens": 16, "ignore_eos": True, "seed": 1}
HELLO = [{"role": "user", "content": "Hi"}]
LETTERS = {"regex": "[a-z ]{400}"}
NEIGHBOURS = {
    "a long prompt": ({"prompt": [5] * 4000, "max_tokens": 1}, 1, 2500),
    "a batch of prompts": ({"prompt": [[i] * 2000 for i in range(100)], **LONG}, 100, 1900),
    "choices": ({"prompt": [5], "n": 128, **LONG}, 128, 60),
}


def start_held(fleet, worker, body, position):
    """The request runs until a step gets to `position`."""
    hold = fleet.hold(position, worker)
    call = worker.call(COMPLETIONS, body)
    wait_until(worker.is_held)
    return call, hold


@pytest.mark.parametrize("neighbour", NEIGHBOURS)
def test_a_small_request_does_not_wait_for_a_large_one(fleet, neighbour):
    body, sequences, end = NEIGHBOURS[neighbour]
    worker = fleet.worker(fleet.kv_cache_size(tokens=16384), "--threads=1", faulty=True)
    expected = worker.complete([7] * 20, **SMALL).answer()
    large, first_hold = start_held(fleet, worker, body, 5)
    small = worker.complete([7] * 20, **SMALL)
    worker.wait_for_sequences(sequences + 1)
    fleet.hold(end)
    first_hold.unlink()
    assert small.answer() == expected
    large.leave()


def test_choices_that_lose_their_places_keep_their_bytes(fleet):
    worker = fleet.worker("--max-num-seqs=4", faulty=True)
    body = {"prompt": [5] * 30, "n": 4, "seed": 2, "max_tokens": 40, "ignore_eos": True}
    expected = worker.call(COMPLETIONS, body).answer()
    large, hold = start_held(fleet, worker, body, 40)
    small = worker.complete([7], **SMALL)
    worker.wait_for_sequences(5)
    hold.unlink()
    assert small.status == 200 and large.answer() == expected
    assert worker.metric("lockstep_preemptions_total") == 1


def test_a_crowd_that_fights_for_slots_and_pages_gets_the_bytes_of_each_alone(fleet):
    worker = fleet.worker("--max-num-seqs=4", fleet.kv_cache_size(tokens=512))
    extras = [{}, {"logprobs": 2}, {"frequency_penalty": 1}, {"structured_outputs": LETTERS}]
    bodies = [
        {"prompt": [5 + i % 3] * (10 + 37 * i % 300), "n": 1 + i % 3, "priority": -i % 5}
        | {"max_tokens": 30, "ignore_eos": True, "seed": i, **extras[i % 4]}
        for i in range(20)
    ]
    calls = [worker.call(COMPLETIONS, body) for body in bodies]
    together = [call.answer() for call in calls]
    assert worker.metric("lockstep_preemptions_total") > 0
    assert together == [worker.call(COMPLETIONS, body).answer() for body in bodies]


@pytest.mark.parametrize("requests", [1, 4], ids=["choices", "requests"])
def test_a_resumed_stream_goes_on_though_every_slot_is_taken(fleet, requests):
    first, second = (fleet.worker("--max-num-seqs=4", faulty=True) for _ in range(2))
    body = {"prompt": [7] * 20, "stream": True, **SMALL}
    expected = first.call(COMPLETIONS, body).answer()
    fleet.hold(25, first)
    hold = fleet.hold(10, second)
    others = [second.complete([5], n=4 // requests, **LONG) for _ in range(requests)]
    second.wait_for_sequences(4)
    stream = fleet.router([first, second]).call(COMPLETIONS, body).read_events(2)
    os.kill(first.pid, signal.SIGKILL)
    second.wait_for_sequences(5)
    fleet.hold(100, second)
    hold.unlink()
    assert stream.answer() == expected
    for other in others:
        other.leave()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (COMPLETIONS, {"prompt": "Hi", "max_tokens": 2}),
        (CHAT, {"messages": HELLO, "max_tokens": 2}),
        ("/v1/responses", {"input": "Hi", "max_output_tokens": 16}),
        ("/v1/messages", {"model": "tiny", "messages": HELLO, "max_tokens": 2}),
    ],
    ids=["completions", "chat", "responses", "messages"],
)
def test_a_lower_priority_goes_first(fleet, path, body):
    worker = fleet.worker("--max-num-seqs=1", faulty=True)
    running, hold = start_held(fleet, worker, {"prompt": [5], "max_tokens": 1}, 0)
    earlier = worker.complete([6] * 300, priority=-1)
    worker.wait_for_sequences(2)
    urgent = worker.call(path, {**body, "priority": -2})
    worker.wait_for_sequences(3)
    fleet.hold(299)
    hold.unlink()
    assert (running.status, urgent.status) == (200, 200)
    refused = worker.call(path, {**body, "priority": "high"})
    assert refused.status == 400 and "priority" in refused.error()["message"]
    earlier.leave()


def test_a_direct_request_times_out_in_the_queue_and_a_routed_one_is_left_to_its_router(fleet):
    worker = fleet.worker("--max-num-seqs=1", "--queue-timeout=1s", faulty=True)
    router = fleet.router([worker])
    running, hold = start_held(fleet, worker, {"prompt": [5], "max_tokens": 1}, 0)
    routed = router.complete([6] * 100, n=3, max_tokens=1)
    worker.wait_for_load(waiting=3, prompt_tokens=100)
    for call in [worker.complete("Hi", stream=stream) for stream in (False, True)]:
        assert (call.status, call.response.getheader("Retry-After")) == (429, "1")
        assert "within 1 s (--queue-timeout)" in call.error()["message"]
    assert worker.metric("lockstep_queue_timeouts_total") == worker.status()["queue_timeouts"] == 2
    hold.unlink()
    assert (running.status, routed.status) == (200, 200)
    worker.wait_for_load(running=0, waiting=0, prompt_tokens=0)


def test_a_direct_request_outwaits_the_timeout_while_the_queue_moves(fleet):
    worker = fleet.worker("--max-num-seqs=1", "--queue-timeout=3s", faulty=True)
    ends = range(10, 100, 10)
    holds = [fleet.hold(end) for end in ends]
    calls = []
    for end in ends:
        calls.append(worker.complete([end] * (end + 1), max_tokens=1))
        worker.wait_for_sequences(len(calls))
    for hold, call in zip(holds, calls, strict=True):
        time.sleep(0.5)
        hold.unlink()
        assert call.status == 200


@pytest.mark.slow
def test_no_request_times_out_behind_a_prompt_that_advances_while_slots_are_free(fleet):
    worker = fleet.worker("--max-num-batched-tokens=16", "--queue-timeout=2s", faulty=True)
    router = fleet.router([worker], "--queue-timeout=2s")
    fleet.inject("slow", phase="attention", layer=0, ms=100)
    document = [5] * 640
    first = worker.complete([*document, 6], max_tokens=1)
    worker.wait_for_sequences(1)
    calls = [server.complete([*document, 7], max_tokens=1) for server in (worker, router)]
    assert [call.status for call in (first, *calls)] == [200] * 3


@pytest.mark.slow
def test_a_queued_direct_request_outlasts_wrong_values_and_a_long_reload(fleet):
    flags = ["--max-num-seqs=1", "--queue-timeout=2s", "--probe-interval=50ms"]
    worker = fleet.worker(*flags, faulty=True)
    fleet.inject("slow", phase="attention", layer=0, ms=20)
    running = worker.complete([5], max_tokens=4000, ignore_eos=True)
    worker.wait_for_sequences(1)
    queued = worker.complete([6], max_tokens=1)
    worker.wait_for_sequences(2)
    fleet.inject("slow", phase="load_weights", ms=3000, once=True)
    fleet.inject("flip_weight", bit=0, once=True)
    assert (running.status, queued.status) == (503, 200)


@pytest.mark.release
def test_a_queued_stream_gets_keep_alives(fleet):
    worker = fleet.worker("--max-num-seqs=1", faulty=True)
    running, _ = start_held(fleet, worker, {"prompt": [5], "max_tokens": 1}, 0)
    queued = worker.complete("Hi", stream=True)
    assert queued.response.readline() == b": keep-alive\n"
    running.leave()


@pytest.mark.parametrize(("requests", "choices", "key"), [(2, 4, "many"), (8, 1, "one")])
def test_large_requests_and_other_tenants_leave_room_in_the_queue(fleet, requests, choices, key):
    flags = ["--max-num-seqs=2", "--max-waiting-seqs=6", "--api-key=many", "--api-key=one"]
    worker = fleet.worker(*flags, faulty=True)
    worker.headers = {"Authorization": "Bearer many"}
    hold = fleet.hold(0)
    calls = [worker.complete([5], n=choices, max_tokens=1) for _ in range(requests)]
    worker.wait_for_sequences(8)
    worker.headers = {"Authorization": f"Bearer {key}"}
    assert worker.complete([6], n=2).status == 429
    spare = 3 - requests * (key == "many")
    calls += [worker.complete([6], max_tokens=1) for _ in range(spare)]
    worker.wait_for_sequences(8 + spare)
    assert worker.complete([6]).status == 429
    hold.unlink()
    assert {call.status for call in calls} == {200}


def test_heartbeats_say_whether_a_request_is_queued(fleet):
    heartbeat, accept, moving, queued = 0, 1, 2, 32
    worker = fleet.worker("--max-num-seqs=1", faulty=True)
    running, hold = start_held(fleet, worker, {"prompt": [5], "max_tokens": 1}, 0)
    body = json.dumps({"prompt": [6] * 20}).encode()
    head = struct.pack("<4sIBB32sQqQIQ", b"LKST", 1, 1, 0, b"0" * 32, 1, 1, 0, 0, len(body))
    call = worker.call("/internal/v1/generate", head + body)

    def read_frame():
        (length,) = struct.unpack("<I", call.response.read(4))
        return tuple(call.response.read(length)[:2])

    wait_until(lambda: read_frame()[0] == accept)
    assert read_frame() in [(heartbeat, queued), (heartbeat, queued | moving)]
    wait_until(lambda: read_frame() == (heartbeat, queued))
    fleet.hold(10)
    hold.unlink()
    wait_until(lambda: read_frame() == (heartbeat, 0))
    assert running.status == 200
