"""What a client gets for a request, reduced to what must not change."""

import http.client
import json
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from faults.polling import Json, connect

# float32 sums in another order differ by far less, and another context by far more.
LOGPROB_TOLERANCE = 1e-3


@dataclass
class Choice:
    text: str = ""
    roles: int = 0
    endings: list[tuple[str, object]] = field(default_factory=list)
    tokens: list[str] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)

    def add(self, piece: Json) -> None:
        message = piece.get("delta") or piece.get("message") or {}
        self.text += piece.get("text") or message.get("content") or ""
        self.roles += bool(message.get("role"))
        if piece.get("finish_reason"):
            self.endings.append((piece["finish_reason"], piece.get("stop_reason")))
        logprobs = piece.get("logprobs") or {}
        for entry in logprobs.get("content", []):
            self.tokens.append(entry["token"])
            self.logprobs.append(entry["logprob"])
        self.tokens += logprobs.get("tokens", [])
        self.logprobs += logprobs.get("token_logprobs", [])
        self.offsets += logprobs.get("text_offset", [])


def field_names(value: Any, path: str = "") -> Iterator[tuple[str, bool]]:
    """The path of every field, and whether it has a value."""
    if isinstance(value, dict):
        for name, member in value.items():
            yield f"{path}.{name}", member is not None
            if name != "logprobs":
                yield from field_names(member, f"{path}.{name}")
    elif isinstance(value, list):
        for member in value:
            yield from field_names(member, path)


class Answer:
    """`receive` fills it in. Other threads may watch `times` and `ended_at` meanwhile."""

    def __init__(self) -> None:
        self.sent_at = time.monotonic()
        self.ended_at: float | None = None
        self.times: list[float] = []  # of the events that hold a choice, but for a chat's opening
        self.gaps: list[tuple[float, float]] = []  # from and to, between those events
        self.longest_choice_gap = 0.0
        self.loss = ""  # how it ended, if with neither a whole answer nor an error
        self.error = ""
        self.choices: dict[int, Choice] = defaultdict(Choice)
        self.identities: set[tuple[object, ...]] = set()
        self.usages: list[Json] = []
        self.fields: set[tuple[str, bool]] = set()
        self.heard_at: dict[int, float] = {}

    def receive(self, url: str, path: str, body: Json) -> "Answer":
        try:
            with closing(connect(url)) as connection:
                headers = {"Content-Type": "application/json"}
                connection.request("POST", path, json.dumps(body), headers)
                response = connection.getresponse()
                if body.get("stream") and response.status == 200:
                    self.read_events(response)
                else:
                    self.add(json.load(response))
        except (OSError, http.client.HTTPException, ValueError) as error:
            self.loss = repr(error)
        now = time.monotonic()
        if self.loss or self.error:
            self.gaps.append((max(self.times, default=self.sent_at), now))
        self.ended_at = now
        return self

    def read_events(self, response: http.client.HTTPResponse) -> None:
        is_done = False
        for line in response:
            if line.startswith(b"data:"):
                if is_done:
                    raise ValueError(f"{line!r} follows [DONE]")
                if not (is_done := line[5:].strip() == b"[DONE]"):
                    self.add(json.loads(line[5:]))
        if not is_done and not self.error:
            raise ValueError("the stream has no [DONE]")

    def add(self, event: Json) -> None:
        now = time.monotonic()
        if "choices" not in event:
            self.error = json.dumps(event)
            return
        self.identities.add(tuple(map(event.get, ["id", "object", "created", "model"])))
        self.fields.update(field_names(event))
        if event.get("usage"):
            self.usages.append(event["usage"])
        for piece in event["choices"]:
            self.choices[piece["index"]].add(piece)
            if "role" not in piece.get("delta", {}):
                self.gaps.append((self.times[-1] if self.times else self.sent_at, now))
                self.times.append(now)
                choice_gap = now - self.heard_at.get(piece["index"], now)
                self.longest_choice_gap = max(self.longest_choice_gap, choice_gap)
                self.heard_at[piece["index"]] = now

    def logprob_error(self, expected: "Answer") -> float:
        return max(
            (
                abs(ours - theirs)
                for index, choice in self.choices.items()
                for ours, theirs in zip(
                    choice.logprobs, expected.choices[index].logprobs, strict=False
                )
            ),
            default=0,
        )

    def differences(self, expected: "Answer", is_greedy: bool) -> Iterator[str]:
        """A sampled answer has other words, but the same form and as many tokens."""
        if len(self.identities) != 1:
            yield f"ids: {self.identities}"
        if self.choices.keys() != expected.choices.keys():
            yield f"choices: {list(self.choices)}"
            return
        names = ["roles", "endings", *(["text", "tokens", "offsets"] if is_greedy else [])]
        for index, choice in self.choices.items():
            other = expected.choices[index]
            for name in names:
                if (ours := getattr(choice, name)) != (theirs := getattr(other, name)):
                    yield f"{name} of choice {index}: {first_difference(ours, theirs)}"
            if len(choice.logprobs) != len(other.logprobs):
                yield f"{len(choice.logprobs)} log-probabilities, not {len(other.logprobs)}"
        if is_greedy and (error := self.logprob_error(expected)) > LOGPROB_TOLERANCE:
            yield f"a log-probability is off by {error:.2g}"
        if self.usages != expected.usages:
            yield f"usage: {self.usages}, not {expected.usages}"
        if added := self.fields - expected.fields:
            yield f"added fields: {sorted(added)}"
        if missing := [name for name, has_value in expected.fields - self.fields if has_value]:
            yield f"missing fields: {sorted(missing)}"


def first_difference(ours: Any, theirs: Any) -> str:
    if isinstance(ours, int):
        return f"{ours}, not {theirs}"
    pairs = enumerate(zip(ours, theirs, strict=False))
    at = next((i for i, (a, b) in pairs if a != b), min(len(ours), len(theirs)))
    near = slice(max(0, at - 4), at + 8)
    return f"at {at}, {ours[near]!a}, not {theirs[near]!a}"
