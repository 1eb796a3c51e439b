"""Seeded chat requests as clients send them, and the same as `transformers` takes them."""

import copy
import json
import random

import unicode_text

SCALARS = [
    {"type": "string", "enum": ["cold", "hot"], "default": "hot"},
    {"type": "string", "nullable": True},
    {"type": "integer", "minimum": 0, "default": 3},
    {"type": "number", "default": 1e-7},
    {"type": "boolean"},
    {"type": ["string", "null"]},
    {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
    {"oneOf": [{"type": "string", "description": "a name"}, {"type": "integer"}]},
    {"$ref": "#/$defs/thing"},
]
KEYS = ["city", "Unit", "items", "größe", "a b", "type", "n"]


class _Writer:
    def __init__(self, seed, text):
        self.rng = random.Random(seed)
        self.fixed_text = text

    def chance(self, share):
        return self.rng.random() < share

    def text(self):
        seed = self.rng.random()
        return self.fixed_text or "x" + unicode_text.texts(seed, 1)[0]

    def keys(self):
        return self.rng.sample(KEYS, self.rng.randrange(4))

    def value(self, depth):
        kind = self.rng.randrange(5 if depth < 2 else 3)
        if kind < 3:
            return self.rng.choice([self.text(), self.text(), 42, -2.5, 1e21, True, None])
        if kind == 3:
            return [self.value(depth + 1) for _ in range(self.rng.randrange(3))]
        return {key: self.value(depth + 1) for key in self.keys()}

    def schema(self, depth=0):
        if depth == 0 or (depth < 3 and self.chance(0.25)):
            members = {key: self.schema(depth + 1) for key in self.keys()}
            schema = {"type": "object", "properties": members, "required": list(members)[:1]}
        elif depth < 3 and self.chance(0.25):
            schema = {"type": "array", "items": self.schema(depth + 1)}
        else:
            schema = self.rng.choice(SCALARS)
        return schema | {"description": self.text()} if self.chance(0.7) else schema

    def tool(self, name):
        function = {"name": name, "description": self.text(), "parameters": self.schema()}
        return {"type": "function", "function": function}

    def turn(self, role, **members):
        content = self.text()
        if self.chance(0.2):
            content = [
                {"type": "text", "text": self.text()} for _ in range(self.rng.choice([1, 2]))
            ]
        return {"role": role, "content": content, **members}

    def thought(self):
        return {"reasoning_content": self.text()} if self.chance(0.4) else {}

    def call(self, name):
        arguments = json.dumps({key: self.value(0) for key in self.keys()})
        function = {"name": name, "arguments": arguments}
        return {"id": f"{self.rng.randrange(10**9):09}", "type": "function", "function": function}

    def exchange(self, names):
        calls = [self.call(self.rng.choice(names)) for _ in range(self.rng.choice([1, 1, 1, 2]))]
        content = self.text() if self.chance(0.2) else None
        yield {"role": "assistant", "content": content, "tool_calls": calls, **self.thought()}
        for call in calls:
            yield self.turn("tool", tool_call_id=call["id"])

    def chat(self):
        names = self.rng.sample(["get_weather", "search"], self.rng.choice([0, 0, 1, 2]))
        messages = [self.turn(self.rng.choice(["system", "developer"]))] if self.chance(0.5) else []
        for _ in range(self.rng.randrange(1, 4)):
            messages.append(self.turn("user"))
            while names and self.chance(0.45):
                messages += self.exchange(names)
            messages.append(self.turn("assistant", **self.thought()))
        body = {"messages": messages}
        if self.chance(0.15):
            body["continue_final_message"] = True
        else:
            messages.pop()
        if names:
            body["tools"] = [self.tool(name) for name in names]
        variables = {}
        if self.chance(0.4):
            variables["enable_thinking"] = variables["thinking"] = self.chance(0.5)
        if self.chance(0.2):
            variables["reasoning_effort"] = self.rng.choice(["low", "high"])
        if self.chance(0.1):
            body["documents"] = [{"doc_id": 1, "title": self.text(), "text": self.text()}]
        return body | {"chat_template_kwargs": variables}


def chats(seed, count, text=None):
    """With `text` in place of every text, the chats of a seed keep their shapes."""
    writer = _Writer(seed, text)
    return [writer.chat() for _ in range(count)]


def reference_ids(tokenizer, chat):
    messages = copy.deepcopy(chat["messages"])
    for message in messages:
        if message["role"] == "developer" and "developer" not in _literals(tokenizer):
            message["role"] = "system"
        if isinstance(message["content"], list):
            message["content"] = "\n".join(part["text"] for part in message["content"])
        message["content"] = message["content"] or ""
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    continues = chat.get("continue_final_message", False)
    return tokenizer.apply_chat_template(
        messages,
        tools=chat.get("tools"),
        documents=chat.get("documents"),
        add_generation_prompt=not continues,
        continue_final_message=continues,
        return_dict=False,
        **chat["chat_template_kwargs"],
    )


def _literals(tokenizer):
    return tokenizer.chat_template.replace('"', "'").split("'")
