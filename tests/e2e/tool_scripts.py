"""Tools, what the scripted model says about them, and a reading of chats that checks both ways."""

import json

WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 24}, "days": {"enum": [1, 2, 3]}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": WEATHER}},
    {"type": "function", "function": {"name": "now", "description": "Tells the time"}},
]
KYOTO = '{"city": "Kyōto 🍵", "days": 2}'
TRICKY = '{"city": "\\"}</tool_call>", "days": 1}'
THOUGHT = "<think>\nLet me see… <b>\n</think>\n\n"


def hermes(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def llama(name, arguments):
    return f'{{"name": "{name}", "parameters": {arguments}}}'


SCRIPTS = {
    "text": "It is sunny.",
    "stop": ["x", "EN", "D!"],
    "call": hermes("weather", KYOTO),
    "two": f"I will look.\n{hermes('weather', TRICKY)}\n{hermes('now', '{}')}",
    "unknown": hermes("launch", "{}"),
    "broken": hermes("weather", '{"city": Kyoto}'),
    "half_pair": hermes("weather", '{"city": "\\ud83c"}'),
    "nul_name": hermes("now", '{"\\u0000": 1}'),
    "near_miss": "<think>\nI should call.\n" + hermes("now", 'null, "id": 1'),
    "off_schema": hermes("weather", '{"city": "Oslo", "days": 9}'),
    "thought": THOUGHT + "It is sunny.",
    "opened": "Hmm, well.\n</think>\n\nIt is sunny.",
    "thought_call": THOUGHT + hermes("weather", KYOTO),
    "thought_json": THOUGHT + KYOTO,
    "json": KYOTO,
    "llama": llama("weather", KYOTO),
    "llama_two": f"<|python_tag|>{llama('weather', KYOTO)}; {llama('now', '{}')}",
    "llama_json": '{"name": "Ada", "age": 36}',
    "llama_quote": 'Write {"name": "Ada"} here.',
    "llama_off_schema": llama("weather", '{"days": 9}'),
}


def said(content="", *calls, reasoning="", finish=None):
    """A choice in short. Each call is a name and its arguments."""
    finish = finish or ("tool_calls" if calls else "stop")
    return {"content": content, "calls": list(calls), "reasoning": reasoning, "finish": finish}


def of_body(body):
    return [
        said(
            choice["message"]["content"] or "",
            *(tuple(call["function"].values()) for call in choice["message"].get("tool_calls", [])),
            reasoning=choice["message"].get("reasoning_content", ""),
            finish=choice["finish_reason"],
        )
        for choice in body["choices"]
    ]


def of_events(events):
    choices = {}
    for choice in (choice for event in events for choice in event["choices"]):
        whole, delta = choices.setdefault(choice["index"], said()), choice["delta"]
        assert delta.get("reasoning") == delta.get("reasoning_content")
        whole["content"] += delta.get("content", "")
        whole["reasoning"] += delta.get("reasoning_content", "")
        whole["finish"] = choice["finish_reason"]
        for call in delta.get("tool_calls", []):
            if "id" in call:
                assert call["index"] == len(whole["calls"])
                whole["calls"].append((call["function"]["name"], ""))
            name, arguments = whole["calls"][call["index"]]
            whole["calls"][call["index"]] = (name, arguments + call["function"]["arguments"])
    return [choices[index] for index in sorted(choices)]


def ask_all(server, content, **fields):
    """The choices of a chat, which must be the same streamed and not."""
    fields = {"seed": 1, "max_tokens": 200, **fields}
    body = server.chat(content, **fields).json()
    assert "choices" in body, json.dumps(body)
    assert of_events(server.chat(content, stream=True, **fields).events()) == of_body(body)
    return of_body(body)


def ask(server, content, **fields):
    [choice] = ask_all(server, content, **fields)
    return choice


def prompt_of(server, messages, **fields):
    tokens = server.call("/tokenize", {"messages": messages, **fields}).json()["tokens"]
    return server.call("/detokenize", {"tokens": tokens}).json()["prompt"]
