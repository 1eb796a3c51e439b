"""Healthy engines that keep requests waiting for longer than a hang may last. None may move."""

import random
from concurrent.futures import ThreadPoolExecutor

from faults.foreign.answers import Answer
from faults.foreign.fleet import Fleet
from faults.foreign.report import HANG_TARGET_S
from faults.foreign.workload import COMPLETIONS, Case, ask_undisturbed, make_body

# Each step grows until a request has waited this long, so that a fast machine proves no less.
WAIT_S = HANG_TARGET_S + 3
FIRST_WORDS, MAX_WORDS = 6000, 30_000
FIRST_DEPTH, MAX_DEPTH = 240, 1000


def longest_wait(answers: list[Answer]) -> float:
    return max((end - start for each in answers for start, end in each.gaps), default=0)


def long_case(url: str, source: random.Random) -> Case:
    """Its undisturbed answer comes straight from an engine."""
    words = FIRST_WORDS
    while True:
        body = make_body(COMPLETIONS, source, words) | {"max_tokens": 16}
        expected = ask_undisturbed(url, COMPLETIONS, body)
        wait_s = longest_wait([expected])
        if wait_s > WAIT_S or words == MAX_WORDS:
            return Case("long prompt", COMPLETIONS, body, expected)
        # In so small a model, the time is that of attention.
        words = min(MAX_WORDS, round(words * (1.4 * WAIT_S / wait_s) ** 0.5))


def deep_queue(fleet: Fleet, cases: list[Case], source: random.Random) -> tuple[int, float]:
    streams, depth = [case for case in cases if case.body["stream"]], FIRST_DEPTH
    while True:
        with ThreadPoolExecutor(depth) as pool:
            requests = list(pool.map(fleet.send, source.choices(streams, k=depth)))
        wait_s = longest_wait([request.answer for request in requests])
        if wait_s > WAIT_S or depth == MAX_DEPTH:
            return depth, wait_s
        depth = min(MAX_DEPTH, round(depth * 1.4 * WAIT_S / wait_s))


def run(fleet: Fleet, url: str, cases: list[Case], source: random.Random) -> dict[str, float]:
    """The longest wait for an event in each step."""
    long = long_case(url, source)
    size = f"{long.expected.usages[0]['prompt_tokens']:,} tokens"
    waits = {f"A prompt of {size}, alone": longest_wait([fleet.send(long).answer])}
    with fleet.loaded(cases, source):
        waits["That prompt, among streams"] = longest_wait([fleet.send(long).answer])
    depth, wait_s = deep_queue(fleet, cases, source)
    return waits | {f"{depth} streams at once": wait_s}
