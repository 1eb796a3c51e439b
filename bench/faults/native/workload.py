"""Seeded requests for every feature, and what of their answers must never change."""

import itertools
import random
import re
from collections import defaultdict

from faults.polling import Json

# When it arrived, and its data. An unstreamed answer is one event.
Event = tuple[float, bytes]
# The events of each choice. Choices interleave as the steps fall.
Answer = dict[bytes, list[Event]]

VARYING = re.compile(rb'"cached_tokens":\d+|"call_[0-9a-f]{24}"')
TOPICS = ["the sea", "a lighthouse", "prime numbers", "bread", "Kyōto 🍵", "a slow train"]
REVIEW = {
    "type": "object",
    "properties": {
        "title": {"type": "string", "maxLength": 40},
        "stars": {"enum": [1, 2, 3, 4, 5]},
        "tags": {"type": "array", "items": {"type": "string", "maxLength": 12}, "minItems": 3},
    },
    "required": ["title", "stars", "tags"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "review", "parameters": REVIEW}}]
# Any model can be made to think, by beginning its answer for it.
THOUGHT = {"role": "assistant", "content": "<think>\nFirst,"}
# What the requests ask for beyond text, in turn.
FEATURES: list[Json] = [
    {},
    {"response_format": {"type": "json_schema", "json_schema": {"schema": REVIEW}}},
    {"tools": TOOLS, "tool_choice": "required"},
    {"n": 2, "presence_penalty": 0.5, "frequency_penalty": 0.3, "repetition_penalty": 1.1},
    {"continue_final_message": True},
    {"response_format": {"type": "json_object"}},
    {"tools": TOOLS, "tool_choice": "auto"},
]


def make_request(seed: int, tokens: int, system_words: int) -> Json:
    """The first round of features is streamed, and the second is not."""
    feature = FEATURES[seed % len(FEATURES)]
    question = {"role": "user", "content": f"Write about {TOPICS[seed % len(TOPICS)]}."}
    messages = [question, THOUGHT] if "continue_final_message" in feature else [question]
    if system_words:
        words = random.Random(0).choices(" ".join(TOPICS).split(), k=system_words)
        messages.insert(0, {"role": "system", "content": " ".join(words)})
    return feature | {
        "messages": messages,
        "seed": seed,
        "temperature": 0 if seed % 5 == 0 else 0.9,
        "max_tokens": tokens + seed,
        "ignore_eos": True,
        "logprobs": True,
        "stream": seed < len(FEATURES),
        "stream_options": {"include_usage": True},
    }


def make_requests(tokens: int, system_words: int) -> list[Json]:
    return [make_request(seed, tokens, system_words) for seed in range(2 * len(FEATURES))]


def fixed_parts(events: list[Event]) -> Answer:
    """Less the answer's ids, time and cache hits."""
    own = re.search(rb'"id":"[^"]+","object":"[^"]+","created":\d+', events[0][1])
    answer: Answer = defaultdict(list)
    for at, data in events:
        part = VARYING.sub(b"", data.replace(own[0], b"") if own else data)
        answer[part.partition(b'"index":')[2][:1]].append((at, part))
    return answer


def first_change(answer: Answer, expected: Answer) -> tuple[float, str] | None:
    """When an answer was first seen to differ from the one expected, and how."""
    end = (max(at for events in answer.values() for at, _ in events), b"")
    changes = [
        (at, got, wanted)
        for choice in answer.keys() | expected.keys()
        for (at, got), (_, wanted) in itertools.zip_longest(
            answer.get(choice, []), expected.get(choice, []), fillvalue=end
        )
        if got != wanted
    ]
    if not changes:
        return None
    at, got, wanted = min(changes)
    same = next((i for i, (a, b) in enumerate(zip(got, wanted, strict=False)) if a != b), 0)
    start = max(0, same - 60)
    return at, f"{got[start : start + 120]!r} in place of {wanted[start : start + 120]!r}"
