"""bench/chaos notices each way in which a continued answer can be wrong."""

import json
import sys

import pytest
from paths import ROOT

sys.path.append(str(ROOT / "bench"))
from faults.foreign.answers import Answer


def event(delta, finish_reason=None, logprob=-1.0):
    logprobs = {"content": [{"token": delta["content"], "logprob": logprob}]}
    choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": finish_reason}
    return {"id": "one", "choices": [choice]}


OPENING = {"id": "one", "choices": [{"index": 0, "delta": {"role": "assistant"}}]}
A, B = event({"content": "a"}), event({"content": "b"}, "length")
USAGE = {"id": "one", "choices": [], "usage": {"completion_tokens": 2}}


def read(events, ending=b"data: [DONE]"):
    answer = Answer()
    answer.read_events([b"data: " + json.dumps(each).encode() for each in events] + [ending])
    return answer


WHOLE = read([OPENING, A, B, USAGE])


@pytest.mark.parametrize(
    ("events", "difference", "shows_when_sampled"),
    [
        ([OPENING, B, USAGE], "text", True),
        ([OPENING, A, A, B, USAGE], "text", True),
        ([OPENING, event({"content": "c"}), B, USAGE], "text", False),
        ([OPENING, event({"content": "a"}, logprob=-1.1), B, USAGE], "a log-probability", False),
        ([OPENING, A, OPENING, B, USAGE], "roles", True),
        ([OPENING, A, event({"content": "b"}, "stop"), USAGE], "endings", True),
        ([OPENING, A, B | {"id": "two"}, USAGE], "ids", True),
        ([OPENING, A, B, USAGE | {"usage": {"completion_tokens": 1}}], "usage", True),
        ([OPENING, A, B], "usage", True),
        ([OPENING, A, B | {"prompt_token_ids": [1]}, USAGE], "added fields", True),
    ],
)
def test_a_change_is_named(events, difference, shows_when_sampled):
    assert next(read(events).differences(WHOLE, is_greedy=True)).startswith(difference)
    assert any(read(events).differences(WHOLE, is_greedy=False)) == shows_when_sampled


def test_an_answer_is_right_only_if_it_ends_well():
    assert not any(read([OPENING, A, B, USAGE]).differences(WHOLE, is_greedy=True))
    assert "lost" in read([OPENING, A], b'data: {"error": "lost"}').error
    with pytest.raises(ValueError, match="no \\[DONE\\]"):
        read([OPENING, A, B, USAGE], b"")
