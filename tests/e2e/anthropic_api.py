"""Anthropic's API as its SDK defines it: requests, and a strict reading of answers."""

import itertools
import json
import re

import pydantic
from anthropic.types import Message, RawMessageStreamEvent
from servers import CHAT
from tool_scripts import WEATHER

MESSAGES = "/v1/messages"
COUNT = "/v1/messages/count_tokens"
PING = re.compile(rb"event: ping\ndata: .*\n\n")
TOOLS = [
    {"name": "weather", "input_schema": WEATHER},
    {"name": "now", "description": "Tells the time", "input_schema": {"maxProperties": 0}},
]
SALTS = map(str, itertools.count())
EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)
DELTAS = {
    "text": ["text_delta"],
    "thinking": ["thinking_delta", "signature_delta"],
    "tool_use": ["input_json_delta"],
}


def user(*content):
    return turn("user", *content)


def assistant(*content):
    return turn("assistant", *content)


def system(*content):
    return turn("system", *content)


def turn(role, *content):
    """One string is the content itself, and several are text blocks."""
    if len(content) == 1 and isinstance(content[0], str):
        return {"role": role, "content": content[0]}
    return {"role": role, "content": [text(c) if isinstance(c, str) else c for c in content]}


def text(words):
    return {"type": "text", "text": words}


def tool_use(name, arguments, call_id="toolu_1"):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def tool_result(content, call_id="toolu_1", **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def request(content, **fields):
    """`content` is the user's text, or all the messages."""
    messages = [user(content)] if isinstance(content, str) else content
    return {"model": "tiny", "max_tokens": 200, "seed": 1, "messages": messages, **fields}


def assert_no_extras(value):
    if isinstance(value, pydantic.BaseModel):
        assert not value.model_extra, value
        value = list(value.__dict__.values())
    for member in value if isinstance(value, list) else []:
        assert_no_extras(member)


def message_of_body(body):
    assert_no_extras(Message.model_validate_json(body, strict=True))
    return json.loads(body)


def events_of(body):
    *chunks, rest = PING.sub(b"", body).split(b"\n\n")
    assert rest == b""
    events = []
    for chunk in chunks:
        name, data = re.fullmatch(rb"event: (\w+)\ndata: (.*)", chunk).groups()
        assert_no_extras(EVENT.validate_json(data, strict=True))
        events.append(json.loads(data))
        assert events[-1]["type"] == name.decode()
    return events


def message_of_stream(body):
    """What the events add up to. Blocks must not overlap, and a call's input must be whole."""
    start, *events, delta, stop = events_of(body)
    assert [e["type"] for e in (start, delta, stop)] == [
        "message_start",
        "message_delta",
        "message_stop",
    ]
    message, block = start["message"], None
    assert (message["content"], message["stop_reason"]) == ([], None)
    for event in events:
        assert event["index"] == len(message["content"])
        assert (block is None) == (event["type"] == "content_block_start")
        if block is None:
            block = event["content_block"]
        elif event["type"] == "content_block_delta":
            assert event["delta"].pop("type") in DELTAS[block["type"]]
            [(key, piece)] = event["delta"].items()
            block[key] = block.get(key, "") + piece
        else:
            if block["type"] == "tool_use":
                assert block["input"] == {}
                block["input"] = json.loads(block.pop("partial_json"))
            message["content"].append(block)
            block = None
    assert block is None
    usage = delta["usage"]
    prompt_tokens = usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)
    assert message["usage"]["input_tokens"] == prompt_tokens
    return message | delta["delta"] | {"usage": usage}


def anonymous(body):
    """Less the pings, and the ids that differ between requests."""
    return re.sub(rb'"(msg|toolu)_\w+"', rb'"\1"', PING.sub(b"", body))


def ask(server, content, **fields):
    """The message, without its ids, which must be the same streamed and not."""
    whole = server.call(MESSAGES, request(content, **fields))
    assert whole.status == 200, whole.body()
    message = message_of_body(anonymous(whole.body()))
    streamed = server.call(MESSAGES, request(content, stream=True, **fields))
    assert message_of_stream(anonymous(streamed.body())) == message
    return message


def assert_same_prompt(server, fields, chat):
    """The prefix cache compares all whole pages of the two, and the count covers the rest."""
    shared = {"max_tokens": 1, "cache_salt": next(SALTS)}
    expected = server.call(CHAT, chat | shared).json()["usage"]["prompt_tokens"]
    assert server.call(COUNT, fields).json() == {"input_tokens": expected}
    usage = server.call(MESSAGES, fields | shared).json()["usage"]
    assert usage["cache_read_input_tokens"] == (expected - 1) // 16 * 16 > 0
    assert usage["input_tokens"] == (expected - 1) % 16 + 1
