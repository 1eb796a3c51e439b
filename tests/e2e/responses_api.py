"""A reading of /v1/responses that holds every object and event to the `openai` package's types."""

import json
import re

import pydantic
from openai.types.responses import Response, ResponseStreamEvent

RESPONSES = "/v1/responses"
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
# What OpenAI sends too, or the Open Responses specification requires, and the package leaves out.
UNTYPED = {
    "Response": {"store", "presence_penalty", "frequency_penalty"},
    "ResponseCustomToolCall": {"status"},
    "ResponseErrorEvent": {"error"},
    "Logprob": {"bytes"},
    "LogprobTopLogprob": {"bytes"},
}
# For each kind of item or part: the name of its events, and the member that holds its text.
TEXTS = {
    "output_text": ("output_text", "text"),
    "reasoning_text": ("reasoning_text", "text"),
    "summary_text": ("reasoning_summary_text", "text"),
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


def _check_no_extras(value):
    if isinstance(value, pydantic.BaseModel):
        assert set(value.model_extra) <= UNTYPED.get(type(value).__name__, set()), value
        value = list(value.__dict__.values())
    for each in value if isinstance(value, list) else []:
        _check_no_extras(each)


def of_body(call):
    body = call.body()
    assert call.status == 200, body
    _check_no_extras(Response.model_validate_json(body, strict=True))
    return json.loads(body)


def events_of(call):
    body = call.body()
    assert call.status == 200, body
    *blocks, rest = body.decode().split("\n\n")
    assert rest == ""
    events = []
    for block in blocks:
        name, data = block.splitlines()  # Which splits at more than line feeds, as httpx does.
        _check_no_extras(EVENT.validate_json(data.removeprefix("data: "), strict=True))
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def _check_item(index, events):
    """The events from an item's announcement on. Returns the item, or None if it never ended."""
    added, *inner = events
    assert added["item"]["status"] == "in_progress"
    assert all(event["output_index"] == index for event in events)
    if events[-1]["type"] != "response.output_item.done":
        assert all(event["type"] == "response.custom_tool_call_input.delta" for event in inner)
        return None
    item = holder = inner.pop()["item"]
    assert item["id"] == added["item"]["id"]
    assert all(event["item_id"] == item["id"] for event in inner)
    if "call_id" in item:
        assert added["item"] == item | {"status": "in_progress", TEXTS[item["type"]][1]: ""}
    else:
        [holder] = item["content"] + item.get("summary", [])
        part = "reasoning_summary_part" if item.get("summary") else "content_part"
        first, *inner, last = inner
        assert (first["type"], first["part"]["text"]) == (f"response.{part}.added", "")
        assert (last["type"], last["part"]) == (f"response.{part}.done", holder)
    name, member = TEXTS[holder["type"]]
    if "call_id" not in item or item["status"] == "completed":
        done = inner.pop()
        assert (done["type"], done[member]) == (f"response.{name}.done", holder[member])
        assert done.get("logprobs") == holder.get("logprobs")
    assert all(event["type"] == f"response.{name}.delta" and event["delta"] for event in inner)
    assert "".join(event["delta"] for event in inner) == holder[member]
    scores = [score for event in inner for score in event.get("logprobs", [])]
    assert scores == holder.get("logprobs", [])
    return item


def of_events(events):
    """The response that a stream ends with, which its other events must add up to."""
    created, in_progress, *inner, last = events
    response = last["response"]
    assert (created["type"], in_progress["type"]) == ("response.created", "response.in_progress")
    assert last["type"] == f"response.{response['status']}"
    at_first = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    assert created["response"] == in_progress["response"] == response | at_first
    starts = [at for at, event in enumerate(inner) if event["type"] == "response.output_item.added"]
    assert starts[:1] == [0] or not inner
    items = []
    for start, end in zip(starts, [*starts[1:], None], strict=False):
        items += filter(None, [_check_item(len(items), inner[start:end])])
    assert items == response["output"]
    assert len({item["id"] for item in items}) == len(items)
    return response


def anonymous(text):
    """Less the ids and the time, which differ between requests."""
    own_id = re.search(r'"resp_(\w+)"', text)[1]
    return re.sub(rf'{own_id}|"created_at": ?\d+|"call_id": ?"\w+"', "", text)


def respond(server, items, **fields):
    """The response, which must be the same streamed and not."""
    body = {"input": items, "seed": 1, "max_output_tokens": 200, **fields}
    whole = of_body(server.call(RESPONSES, body))
    streamed = of_events(events_of(server.call(RESPONSES, body | {"stream": True})))
    assert anonymous(json.dumps(streamed)) == anonymous(json.dumps(whole))
    return whole


def in_short(response):
    """Each item's type, any name, and text; then its status, unless it is completed."""
    items = []
    for item in response["output"]:
        [holder] = item["content"] + item.get("summary", []) if "content" in item else [item]
        names = [item[key] for key in ("namespace", "name") if key in item]
        status = [] if item["status"] == "completed" else [item["status"]]
        items.append((holder["type"], *names, holder[TEXTS[holder["type"]][1]], *status))
    return items
