"""Responses and Messages streams of other engines, which are generated again after a loss."""

import json

import pytest
from fake_engine import FakeEngine
from typed_streams import MESSAGES, RESPONSES, decode, encode, essence, events_for, failure_of
from waiting import wait_until

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
ANSWER = [("thought", 'Hm, "é"\n'), ("text", "It is 🦊, so"), ("call", '{"a":1}'), ("text", "Ok")]
PATHS = pytest.mark.parametrize("path", [RESPONSES, MESSAGES])


class Fleet:
    """Each request that reaches an engine follows the next step of a plan.

    A step may give an `answer`, the `size` of its pieces, how many events go out (`count`), and
    what happens `then`. A stream that merely ends early puts no engine out of use.
    """

    def __init__(self, rig, *flags, shape="vllm", engine_count=3):
        self.rig, self.shape, self.plan, self.requests, self.sent = rig, shape, [], [], []
        rig.workers += [FakeEngine(self.follow) for _ in range(engine_count)]
        rig.start("--policy=round-robin", "--warm-up=0", *flags)

    def follow(self, request):
        step = self.plan.pop(0) if self.plan else {}
        self.requests.append(request)
        if "status" in step:
            return request.reply(step["status"], step["body"], Content_Type="application/json")
        answer, size = step.get("answer", ANSWER), step.get("size", 3)
        events = events_for(request.path, self.shape, answer, size, request.body)
        self.sent.append(encode(events[: step.get("count")], ensure_ascii=size % 2))
        request.send(self.sent[-1] + step.get("tail", b"") or b": hello\n\n")
        return step.get("then", lambda it: it.send(b""))(request)

    def ask(self, path, *plan, **fields):
        self.plan[:], self.requests[:], self.sent[:] = plan, [], []
        body = {"model": "m", "stream": True, "temperature": 0} | fields
        return self.rig.post(path, json.dumps(body)).result()[1]


def whole(path, shape="vllm", answer=ANSWER):
    return essence(encode(events_for(path, shape, answer, 1, {})))


def into_text(path):
    """A count of events that ends in the middle of the first text."""
    events = events_for(path, "vllm", ANSWER, 3, {})
    return 1 + next(at for at, event in enumerate(events) if '"is "' in json.dumps(event))


@PATHS
@pytest.mark.parametrize("shape", ["vllm", "sglang", "llamacpp"])
def test_a_stream_is_one_answer_wherever_it_is_lost(rig, path, shape):
    fleet = Fleet(rig, shape=shape)
    stream = fleet.ask(path)
    assert [stream] == fleet.sent
    for count in range(len(decode(stream))):
        print("lost after", count)
        again = {"size": 2 + count % 4}
        assert essence(fleet.ask(path, {"count": count}, again)) == whole(path, shape)
    assert rig.metric("regenerations_total") > 10


@PATHS
def test_it_survives_a_death_an_error_and_a_loss_while_it_catches_up(rig, path):
    fleet = Fleet(rig, engine_count=4)
    error = b'event: error\ndata: {"type":"error","error":{"type":"api_error","message":"x"}}\n\n'
    dying = {
        "count": 5 if path == RESPONSES else 3,
        "tail": b"event: x\ndata: {",
        "then": lambda request: request.cut(),
    }
    plan = [dying, {"count": into_text(path) + 2, "tail": error}, {"count": 4}, {"size": 5}]
    stream = fleet.ask(path, *plan)
    assert stream.startswith(fleet.sent[0]) and essence(stream) == whole(path)
    assert len(fleet.requests) == 4


@PATHS
def test_a_loss_before_any_text_or_in_a_lone_call_is_unseen_even_for_a_sample(rig, path):
    fleet = Fleet(rig)
    opening = 4 if path == RESPONSES else 2
    for lost in [{"count": opening}, {"count": opening + 1, "answer": [("call", "{}" * 9)]}]:
        other = {"answer": [("text", "Something else")]}
        assert fleet.ask(path, lost, other, temperature=1) == fleet.sent[1]


@PATHS
def test_another_answer_is_never_spliced_on(rig, path):
    fleet = Fleet(rig)
    thought = ANSWER[0]
    for other in [
        [thought, ("text", "It it 🦊, so")],
        [thought, ("text", "It")],
        [thought, ("text", "It"), ("text", " is 🦊")],
        [thought, ("thought", "It is 🦊")],
        [thought, ("call", "It is 🦊")],
        [("text", thought[1]), ANSWER[1]],
        [("thought", thought[1] + "It is 🦊")],
        [],
    ]:
        stream = fleet.ask(path, {"count": into_text(path)}, {"answer": other})
        assert "came out differently" in failure_of(stream) and len(fleet.requests) == 2
        assert stream.partition(b"event: error")[0] == fleet.sent[0]


@PATHS
def test_a_sample_is_drawn_again_a_few_times(rig, path):
    fleet = Fleet(rig)
    lost, other = {"count": into_text(path)}, {"answer": [("text", "No")]}
    lucky = [ANSWER[0], ("text", "It is a fox")]
    stream = fleet.ask(path, lost, other, other, {"answer": lucky}, temperature=1)
    assert essence(stream) == whole(path, answer=lucky)
    stream = fleet.ask(path, lost, *[other] * 9, temperature=1)
    assert "sampled with no seed" in failure_of(stream) and len(fleet.requests) == 5


def test_a_message_that_ends_for_no_reason_goes_on(rig):
    fleet = Fleet(rig)
    close, stop = {"type": "content_block_stop", "index": 1}, {"type": "message_stop"}
    aborted = encode([close, {"type": "message_delta", "delta": {"stop_reason": None}}, stop])
    for tail in [aborted, aborted[:-2], encode([close, stop]), encode([stop])[:-2]]:
        stream = fleet.ask(MESSAGES, {"count": into_text(MESSAGES), "tail": tail})
        assert essence(stream) == whole(MESSAGES)


def test_an_unstreamed_message_that_vllm_has_aborted_starts_again(rig):
    bodies = [b'{"type":"message","content":[]}', b'{"type":"message","stop_reason":"end_turn"}']
    plan = [{"status": 200, "body": body} for body in bodies]
    assert Fleet(rig).ask(MESSAGES, *plan, stream=False) == bodies[1]


def test_a_sample_waits_for_no_worker_and_a_greedy_answer_does(rig):
    fleet = Fleet(rig, engine_count=1)
    lost = {"count": into_text(MESSAGES)}
    assert "sampled with no seed" in failure_of(fleet.ask(MESSAGES, lost, temperature=1))
    assert essence(fleet.ask(MESSAGES, lost)) == whole(MESSAGES)


def test_state_passes_through_and_what_the_engine_runs_is_not_run_twice(rig):
    fleet = Fleet(rig)
    lost = {"count": into_text(RESPONSES)}
    stream = fleet.ask(RESPONSES, lost, previous_response_id="r", store=True)
    assert essence(stream) == whole(RESPONSES)
    assert [request.body["previous_response_id"] for request in fleet.requests] == ["r", "r"]
    unknown = {"status": 404, "body": b"{}"}
    assert "refused" in failure_of(fleet.ask(RESPONSES, lost, unknown, previous_response_id="r"))

    item = {"type": "response.output_item.added", "item": {"type": "mcp_call", "id": "i"}}
    hosted = lost | {"tail": encode([item | {"sequence_number": lost["count"]}])}
    assert "neither text nor" in failure_of(fleet.ask(RESPONSES, hosted))
    assert len(fleet.requests) == 1
    assert "background" in failure_of(fleet.ask(RESPONSES, lost, background=True))
    assert len(fleet.requests) == 1


@PATHS
def test_with_no_continuing_a_call_is_not_held_back_and_an_early_end_is_an_error(rig, path):
    fleet = Fleet(rig, "--no-continue-streams")
    stream = fleet.ask(path, {"count": 4, "answer": [("call", "{}" * 9)]})
    assert stream.startswith(fleet.sent[0]) and "--no-continue-streams" in failure_of(stream)
    assert fleet.ask(path, {"count": 2}) == fleet.sent[1]


def test_an_engines_own_errors_get_the_shape_of_the_api(rig):
    fleet = Fleet(rig)
    theirs = b'{"error":{"code":400,"message":"too \\"long\\"","type":"exceed_context_size_error"}}'
    body = json.loads(fleet.ask(MESSAGES, {"status": 400, "body": theirs}))
    assert body["error"] == {"type": "invalid_request_error", "message": 'too "long"'}
    assert fleet.ask(RESPONSES, {"status": 400, "body": theirs}) == theirs
    right = b'{"type":"error","error":{"type":"x","message":"y"}}'
    assert fleet.ask(MESSAGES, {"status": 400, "body": right}) == right
    flat = b'event: error\ndata: {"type":"error","code":"invalid_prompt","message":"no good"}\n\n'
    assert "no good" in failure_of(fleet.ask(RESPONSES, {"count": 6, "tail": flat}))


@PATHS
def test_a_regenerated_stream_keeps_its_tenants_salt_and_shows_no_key(rig, path):
    rig.headers = {"x-api-key": "key-one"}
    fleet = Fleet(rig, "--api-key=key-one", "--api-key=key-two", "--worker-api-key=w")
    salts = []
    for headers in [{"x-api-key": "key-two"}, {"Authorization": "Bearer key-two"}, rig.headers]:
        rig.headers = headers
        assert essence(fleet.ask(path, {"count": into_text(path)})) == whole(path)
        salts += [request.body["cache_salt"] for request in fleet.requests]
        assert not any("key-" in f"{request.headers}{request.body}" for request in fleet.requests)
    assert salts == [salts[0]] * 4 + [salts[4]] * 2 and salts[0] != salts[4]


def test_a_hung_engine_loses_the_stream(rig):
    fleet = Fleet(rig, "--foreign-stall-timeout=1s", engine_count=2)

    def hang(request):
        request.engine.wedge()
        request.hold(each_moment=lambda: request.send(encode([{"type": "ping"}])))

    stream = fleet.ask(MESSAGES, {"count": into_text(MESSAGES), "then": hang})
    assert essence(stream) == whole(MESSAGES)
    wait_until(lambda: fleet.requests[0].cancelled)
