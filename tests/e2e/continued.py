"""What a client makes of a stream, and requests whose answers must survive a loss at any event."""

import json
from collections import defaultdict

from scripted_texts import TOOLS, cue

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
USAGE = {"stream_options": {"include_usage": True}}
RUNNING_USAGE = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "people": {"type": "integer"}},
    "required": ["city", "people"],
    "additionalProperties": False,
}
FORMAT = {
    "response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}}
}


def chat(script, **fields):
    messages = [{"role": "user", "content": cue(script)}]
    return CHAT, {"messages": messages, "stream": True, "temperature": 0} | USAGE | fields


def completion(prompt, **fields):
    return COMPLETIONS, {"prompt": prompt, "stream": True, "temperature": 0} | USAGE | fields


# With no thought in its script, a chat must tell the reasoning parser to expect none.
PLAIN = {"chat_template_kwargs": {"enable_thinking": False}}
REQUESTS = {
    "chat": chat("story", **PLAIN),
    "no_usage": chat("story", stream_options=None, **PLAIN),
    "limit": chat("story", max_completion_tokens=9, max_tokens=100, min_tokens=5, **PLAIN),
    "choices": chat("story", n=2, max_tokens=7, temperature=0.01, **RUNNING_USAGE, **PLAIN),
    "logprobs": chat("story", logprobs=True, top_logprobs=1, max_tokens=12, **PLAIN),
    "ids": chat("story", return_token_ids=True, max_tokens=12, **PLAIN),
    "stop": chat("story", stop=["THE END", "met me", "\n\nThem"], **PLAIN),
    "split_stop": chat("story", stop="日本語 s", logprobs=True, **PLAIN),
    "kept_stop": chat("story", stop="speakers.\n", include_stop_str_in_output=True, **PLAIN),
    "thought": chat("thought"),
    "thought_stop": chat("thought", stop="forty-two"),
    "hidden_thought": chat("thought", include_reasoning=False),
    "calls": chat("calls", tools=TOOLS),
    "calls_stop": chat("calls", tools=TOOLS, stop="up.\nNever"),
    "schema": chat("json", **FORMAT),
    "penalty": chat("story", frequency_penalty=0.1, max_tokens=8, **PLAIN),
    "completion": completion(cue("story")),
    "offsets": completion(cue("story"), max_tokens=14, logprobs=1, stop="met us", **RUNNING_USAGE),
    "prompts": completion([cue("story"), cue("json")], max_tokens=4, n=2, temperature=0.01),
    "echo": completion(cue("story") + "\n", max_tokens=6, echo=True),
}


def events_of(stream):
    lines = [line for line in stream.decode().split("\n\n") if line and not line.startswith(":")]
    assert all(line.startswith("data: ") for line in lines), lines
    assert lines[-1] == "data: [DONE]", lines[-1]
    return [json.loads(line[6:]) for line in lines[:-1]]


def members_of(value, path=""):
    """The paths of all members that are not null, but for tokens' names."""
    if isinstance(value, list):
        return {each for item in value for each in members_of(item, path)}
    if not isinstance(value, dict) or path.endswith("top_logprobs"):
        return set() if value is None else {path}
    return {each for key, item in value.items() for each in members_of(item, f"{path}.{key}")}


class Answer:
    """`choices` and `usage` are the same for two streams that say the same in different events."""

    def __init__(self, stream):
        self.events = events_of(stream)
        self.members = members_of(self.events)
        names = {(e["id"], e["object"], e["created"], e["model"]) for e in self.events}
        assert len(names) == 1, names
        self.choices = defaultdict(lambda: defaultdict(list))
        self.usage = None
        for event in self.events:
            assert self.usage is None, "the usage comes last, and once"
            for choice in event["choices"]:
                self.add(self.choices[choice["index"]], choice, event)
            if not event["choices"]:
                self.usage = event["usage"]
        for parts in self.choices.values():
            assert len(parts["finish_reason"]) == 1
            counts = parts.pop("counts", [])
            assert counts == sorted(counts)
            parts["last_count"] = counts[-1:]
            for name in ("content", "reasoning", "arguments"):
                parts[name] = "".join(parts[name])
        self.choices = {index: dict(parts) for index, parts in self.choices.items()}

    @staticmethod
    def add(parts, choice, event):
        assert not parts["finish_reason"], "nothing follows a choice's end"
        delta = choice.get("delta", {"content": choice.get("text")})
        single = {name: delta.get(name) for name in ("role", "content", "reasoning")}
        single |= {name: choice.get(name) for name in ("finish_reason", "stop_reason")}
        single["prompt_ids"] = choice.get("prompt_token_ids") or event.get("prompt_token_ids")
        for name, value in single.items():
            parts[name] += [value] if value else []
        parts["token_ids"] += choice.get("token_ids") or []
        logprobs = choice.get("logprobs") or {}
        parts["tokens"] += [entry["token"] for entry in logprobs.get("content") or []]
        parts["tokens"] += logprobs.get("tokens", [])
        parts["text_offset"] += logprobs.get("text_offset", [])
        for call in delta.get("tool_calls") or []:
            function = call["function"]
            parts["calls"] += [(call["index"], function["name"])] if call.get("id") else []
            parts["arguments"].append(function.get("arguments") or "")
        if usage := event.get("usage"):
            assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
            parts["counts"].append((usage["prompt_tokens"], usage["completion_tokens"]))

    def counts(self):
        names = ("prompt_tokens", "completion_tokens", "total_tokens")
        return self.usage and [self.usage[name] for name in names]

    def check_equals(self, undisturbed):
        assert self.choices == undisturbed.choices, (self.choices, undisturbed.choices)
        assert self.counts() == undisturbed.counts(), (self.usage, undisturbed.usage)
        assert self.members <= undisturbed.members, self.members - undisturbed.members


def ask(rig, path, body, **options):
    status, stream = rig.post(path, json.dumps(body), **options).result()
    assert status == 200, stream
    return Answer(stream)
