"""Clients that ask for every feature, and know the bytes of each undisturbed answer."""

import http.client
import itertools
import json
import os
import random
import re
import sys
import threading
import time
from functools import partial

from faults.polling import Json, connect, wait_for

# More events than the first tokens of a suspect's choices make, after which it is none.
CLEARING_EVENTS = 20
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


class Load:
    """Clients that repeat a set of seeded requests, whose undisturbed answers they know."""

    def __init__(self, url: str, clients: int, tokens: int, system_words: int) -> None:
        self.url = url
        self.requests = [
            make_request(seed, tokens, system_words) for seed in range(2 * len(FEATURES))
        ]
        self.progress = [0] * clients
        self.expected = [self.ask(request, 0)[0] for request in self.requests]
        self.outcomes: list[str] = []
        self.pauses: list[float] = [0]
        self.stopping = threading.Event()
        self.threads = [
            threading.Thread(target=self.run, args=(client,), daemon=True)
            for client in range(clients)
        ]
        for thread in self.threads:
            thread.start()

    def ask(self, request: Json, client: int) -> tuple[bytes, float]:
        """The answer less its ids, time and cache hits, and the longest gap between its events."""
        connection = connect(self.url)
        # Distinct bodies, as real clients' are: routers remember suspects by their bodies.
        body = json.dumps(request | {"user": os.urandom(8).hex()})
        connection.request("POST", "/v1/chat/completions", body)
        response = connection.getresponse()
        lines, times = [], []
        for line in response:
            if line.strip() and not line.startswith(b":"):
                lines.append(line)
                times.append(time.monotonic())
                self.progress[client] += 1
        connection.close()
        # Choices interleave as the steps fall; the bytes of each are fixed.
        answer = b"".join(sorted(lines, key=lambda line: line.partition(b'"index":')[2][:1]))
        own = re.search(rb'"id":"[^"]+","object":"[^"]+","created":\d+', answer)
        if response.status != 200 or not own or b'"total_tokens"' not in answer:
            raise ConnectionError(f"{response.status}: {answer[-300:]!r}")
        gaps = (later - earlier for earlier, later in itertools.pairwise(times))
        answer = re.sub(rb'"cached_tokens":\d+|"call_[0-9a-f]{24}"', b"", answer)
        return answer.replace(own[0], b""), max(gaps, default=0)

    def run(self, client: int) -> None:
        generator = random.Random(client)
        while not self.stopping.is_set():
            index = generator.randrange(len(self.requests))
            try:
                answer, pause = self.ask(self.requests[index], client)
                self.pauses.append(pause)
                self.outcomes.append("same" if answer == self.expected[index] else "changed")
            except (OSError, http.client.HTTPException) as error:
                print(f"lost a request: {error}", file=sys.stderr)
                self.outcomes.append("lost")
                time.sleep(0.1)
            self.progress[client] += CLEARING_EVENTS

    def wait_until_cleared(self) -> None:
        """A suspect that is struck again before its next few tokens is rightly taken for poison."""
        for client, before in enumerate(list(self.progress)):
            goal = before + CLEARING_EVENTS
            wait_for("the suspects to go on", partial(self.has_reached, client, goal))

    def has_reached(self, client: int, goal: int) -> bool:
        return self.progress[client] >= goal

    def stop(self) -> None:
        self.stopping.set()
        for thread in self.threads:
            thread.join()
