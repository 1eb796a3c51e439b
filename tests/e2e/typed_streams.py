"""Responses and Messages streams in the shapes that other engines give them, and a reader of both.

An answer is a list of (kind, text), where the kind is "thought", "text" or "call".
"""

import json
import re
import uuid

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
RANDOM = {"id", "item_id", "call_id", "created_at", "signature"}
# They depend on the worker's cache, or on the clock.
VOLATILE = {"completed_at", "timings", "input_tokens_details", "cache_read_input_tokens"}
# vLLM counts these by its events, and joins tokens into one event when it is busy.
VOLATILE |= {"reasoning_tokens"}


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def pieces(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


def item_events(engine, kind, text, index, size):
    """Those that open and fill an item, those that close it, and the finished item."""
    item = {"id": new_id(kind), "status": "in_progress"}
    place = {"item_id": item["id"]}
    position = {} if engine == "llamacpp" else {"output_index": index}
    place |= position
    if kind == "call":
        item |= {"type": "function_call", "call_id": new_id("call"), "name": "f", "arguments": ""}
        name, parts, whole = "function_call_arguments", [], {"arguments": text}
        closing = [(f"{name}.done", place | whole)]
    else:
        name = "output_text" if kind == "text" else "reasoning_text"
        item |= {"type": "message" if kind == "text" else "reasoning", "content": []}
        if engine == "sglang" and kind == "text":
            item["phase"] = "final_answer"
        place |= position and {"content_index": 0}
        part = {"type": name, "text": text}
        whole = {"content": [part]}
        parts = [("content_part.added", place | {"part": part | {"text": ""}})]
        closing = [(f"{name}.done", place | {"text": text})]
        closing.append(("content_part.done", place | {"part": part}))
        if engine == "llamacpp" and kind == "thought":
            parts, closing = [], []
    opening = [("output_item.added", position | {"item": item}), *parts]
    for piece in pieces(text, size):
        logprobs = {"logprobs": [{"token": each} for each in piece]} if kind == "text" else {}
        opening.append((f"{name}.delta", place | {"delta": piece} | logprobs))
    finished = item | whole | {"status": "completed"}
    return opening, [*closing, ("output_item.done", position | {"item": finished})], finished


def responses_events(engine, answer, size, body):
    """llama.cpp numbers nothing, and closes every item at the end."""
    identity = body.get("request_id") or new_id("resp")
    response = {"id": identity, "created_at": uuid.uuid4().int % 10**9, "object": "response"}
    response |= {"status": "in_progress", "output": [], "metadata": {"id": "mine"}}
    events = [(name, {"response": response}) for name in ("created", "in_progress")]
    late, output = [], []
    for index, (kind, text) in enumerate(answer):
        opening, closing, item = item_events(engine, kind, text, index, size)
        events += opening
        (late if engine == "llamacpp" else events).extend(closing)
        output.append(item)
    response = response | {"status": "completed", "output": output, "usage": {"output_tokens": 9}}
    events += [*late, ("completed", {"response": response})]
    return [
        {"type": f"response.{name}"}
        | members
        | ({} if engine == "llamacpp" else {"sequence_number": number})
        for number, (name, members) in enumerate(events)
    ]


def messages_events(engine, answer, size, _body):
    """SGLang signs no thought, and llama.cpp closes every block at the end."""
    events = [("message_start", {"message": {"id": new_id("msg"), "usage": {"input_tokens": 5}}})]
    late = []
    for index, (kind, text) in enumerate(answer):
        block, delta, member = {
            "thought": ({"type": "thinking", "thinking": ""}, "thinking_delta", "thinking"),
            "text": ({"type": "text", "text": ""}, "text_delta", "text"),
            "call": ({"type": "tool_use", "id": new_id("t")}, "input_json_delta", "partial_json"),
        }[kind]
        deltas = [{"type": delta, member: piece} for piece in pieces(text, size)]
        events.append(("content_block_start", {"index": index, "content_block": block}))
        events += [("content_block_delta", {"index": index, "delta": each}) for each in deltas]
        closing = late if engine == "llamacpp" else events
        if kind == "thought" and engine != "sglang":
            signature = {"type": "signature_delta", "signature": new_id("s")}
            closing.append(("content_block_delta", {"index": index, "delta": signature}))
        closing.append(("content_block_stop", {"index": index}))
    finish = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}}
    events += [*late, ("message_delta", finish), ("message_stop", {})]
    return [{"type": name} | members for name, members in events]


def events_for(path, *arguments):
    return (responses_events if path == RESPONSES else messages_events)(*arguments)


def encode(events, **options):
    lines = (f"event: {each['type']}\ndata: {json.dumps(each, **options)}\n\n" for each in events)
    return "".join(lines).encode()


def decode(stream):
    events = [json.loads(data) for data in re.findall(rb"^data: (.*)$", stream, re.MULTILINE)]
    return [event for event in events if event["type"] != "ping"]


def join(last, event):
    """Adds a delta to the one before it, if they belong together."""

    def parts(each):
        delta = each.get("delta")
        if isinstance(delta, dict) and "type" in delta:
            return delta, next(key for key in delta if key != "type")
        return (each, "delta") if isinstance(delta, str) else (None, None)

    def rest(each):
        return {key: value for key, value in each.items() if key not in ("delta", "logprobs")}

    (old, member), (new, other) = parts(last), parts(event)
    if not member or member != other or rest(last) != rest(event):
        return False
    old[member] += new[member]
    if last.get("logprobs") is not None:
        last["logprobs"] += event["logprobs"]
    return True


def essence(stream):
    """What two streams of one answer share. Random values become the order of their first use."""
    events, seen = decode(stream), {}
    numbers = [event.pop("sequence_number") for event in events if "sequence_number" in event]
    assert numbers in ([], list(range(len(events))))

    def rename(value):
        if isinstance(value, list):
            return [rename(each) for each in value]
        if not isinstance(value, dict):
            return value
        # A message's input_tokens leaves out what the worker's cache happened to hold.
        if "input_tokens" in value:
            cached = value.get("cache_read_input_tokens") or 0
            value = value | {"input_tokens": value["input_tokens"] + cached}
        return {
            key: seen.setdefault(each, len(seen)) if key in RANDOM else rename(each)
            for key, each in value.items()
            if key not in VOLATILE
        }

    joined = []
    for event in map(rename, events):
        if not (joined and join(joined[-1], event)):
            joined.append(event)
    return joined


def failure_of(stream):
    """The message with which a stream has failed, after a check of how it says so."""
    events = decode(stream)
    assert not {"response.completed", "message_stop"} & {event["type"] for event in events}
    if events[-1]["type"] == "response.failed":
        essence(stream)
        assert events.pop()["response"]["id"] == events[0]["response"]["id"]
    assert events[-1]["type"] == "error"
    return events[-1]["error"]["message"]
