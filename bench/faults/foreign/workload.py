"""The requests that clients send, each with the answer of an engine that had nothing else to do."""

import random
from dataclasses import dataclass

from routing.rig import BenchError

from faults.foreign.answers import Answer
from faults.polling import Json

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
WORDS = ["the", "sea", "lighthouse", "prime", "7919", "bread", "Kyōto", "🍵", "slow", "train"]
VARIANTS = 3
STOP_LENGTH = 6
LIST = {
    "type": "object",
    "properties": {
        "items": {"type": "array", "items": {"enum": WORDS}, "minItems": 20, "maxItems": 24},
        "stars": {"enum": [1, 2, 3, 4, 5]},
    },
    "required": ["items", "stars"],
    "additionalProperties": False,
}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "list", "schema": LIST}}
# vLLM refuses several choices at temperature 0.
TWO_GREEDY = {"n": 2, "temperature": 1, "top_k": 1}
SAMPLED = {"temperature": 0.9, "top_p": 0.95}
UNSTREAMED = {"stream": False, "stream_options": None, "max_tokens": 64}
KINDS: dict[str, tuple[str, Json]] = {
    "chat": (CHAT, {}),
    "chat, no usage": (CHAT, {"stream_options": None}),
    "chat, two choices": (CHAT, TWO_GREEDY),
    "chat, stop": (CHAT, {}),
    "chat, logprobs": (CHAT, {"logprobs": True, "top_logprobs": 2}),
    "chat, schema": (CHAT, {"response_format": SCHEMA, "ignore_eos": False, "max_tokens": 400}),
    "chat, sampled": (CHAT, SAMPLED | {"logprobs": True}),
    "chat, unstreamed": (CHAT, UNSTREAMED),
    "completion": (COMPLETIONS, {}),
    "completion, two choices": (COMPLETIONS, TWO_GREEDY),
    "completion, stop": (COMPLETIONS, {}),
    "completion, logprobs": (COMPLETIONS, {"logprobs": 1}),
    "completion, sampled": (COMPLETIONS, SAMPLED),
}


@dataclass
class Case:
    kind: str
    path: str
    body: Json
    expected: Answer

    @property
    def is_greedy(self) -> bool:
        return not self.kind.endswith("sampled")

    @property
    def has_schema(self) -> bool:
        return "response_format" in self.body


def make_body(path: str, source: random.Random, word_count: int) -> Json:
    text = " ".join(source.choices(WORDS, k=word_count))
    body: Json = {"model": "tiny", "temperature": 0, "ignore_eos": True}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    body |= {"max_tokens": source.randrange(150, 250)}
    if path == CHAT:
        return body | {"messages": [{"role": "user", "content": text}]}
    return body | {"prompt": text}


def ask_undisturbed(url: str, path: str, body: Json) -> Answer:
    answer = Answer().receive(url, path, body)
    if answer.loss or answer.error:
        raise BenchError(f"vLLM did not answer {body}: {answer.loss or answer.error}")
    return answer


def late_stop(text: str) -> str:
    """A string that first occurs near the end of the text."""
    for start in range(len(text) * 4 // 5, 0, -1):
        stop = text[start : start + STOP_LENGTH]
        if text.index(stop) == start and "\ufffd" not in stop:
            return stop
    raise BenchError(f"there is no stop string in {text!r}")


def prepare(url: str, seed: int) -> list[Case]:
    source, cases = random.Random(seed), []
    for kind, (path, fields) in [*KINDS.items()] * VARIANTS:
        body = make_body(path, source, source.randrange(5, 120)) | fields
        body = {name: value for name, value in body.items() if value is not None}
        if kind.endswith("stop"):
            body["stop"] = [late_stop(ask_undisturbed(url, path, body).choices[0].text)]
        cases.append(Case(kind, path, body, ask_undisturbed(url, path, body)))
    return cases
