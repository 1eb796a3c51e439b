"""A prompt that was truncated to fit one worker, on another that has more or less memory."""

import re
import signal

import pytest
from responses_api import RESPONSES
from servers import CHAT, COMPLETIONS, Call
from waiting import wait_until

SMALL, LARGE, ANSWER = 256, 512, 24
TURNS = [
    {"role": role, "content": f"Turn {number} of many"}
    for number in range(41)
    for role in [("user", "assistant")[number % 2]]
]
COMMON = {"seed": 1, "ignore_eos": True, "stream": True, "max_tokens": ANSWER}
CUT = {"truncate_prompt_tokens": -1, "stream_options": {"include_usage": True}}
BODIES = {
    RESPONSES: COMMON | {"input": TURNS, "truncation": "auto"},
    CHAT: COMMON | CUT | {"messages": TURNS},
    COMPLETIONS: COMMON | CUT | {"prompt": [30 + i % 400 for i in range(900)]},
}


@pytest.fixture(scope="module")
def cache_flags(module_fleet):
    return {tokens: module_fleet.kv_cache_size(tokens=tokens) for tokens in (SMALL, LARGE)}


@pytest.fixture
def start(fleet, cache_flags):
    flags = ["--threads=1", f"--max-model-len={LARGE}"]
    return lambda tokens: fleet.worker(*flags, cache_flags[tokens], faulty=True)


def plain(stream):
    """Less the ids, the time and the cache hits, which differ between requests."""
    return re.sub(
        rb'(?m)^id: .*\n|[0-9a-f]{32}|"(created|created_at|cached_tokens)":\d+', b"", stream
    )


def prompt_tokens(stream):
    return int(re.search(rb'"(?:input|prompt)_tokens":(\d+)', stream)[1])


def begin(fleet, first, second, path, headers=None):
    """An answer that `first` is in the middle of, its router, and what it would have been."""
    expected = first.call(path, BODIES[path]).body()
    assert prompt_tokens(expected) != prompt_tokens(second.call(path, BODIES[path]).body())
    fleet.hold(prompt_tokens(expected) + ANSWER // 2, first)
    second.signal_all(signal.SIGSTOP)
    router = fleet.start_router([first, second]).wait_routable(1)
    call = Call(router.port, path, BODIES[path], headers).read_events(2)
    second.signal_all(signal.SIGCONT)
    wait_until(first.is_held)
    return call, router.wait_routable(2), expected


@pytest.mark.parametrize(
    "path", [RESPONSES, COMPLETIONS, pytest.param(CHAT, marks=pytest.mark.release)]
)
def test_a_worker_with_more_memory_goes_on_from_the_same_prompt(fleet, start, path):
    small, large = start(SMALL), start(LARGE)
    call, _, expected = begin(fleet, small, large, path)
    small.close()
    assert plain(call.body()) == plain(expected)
    assert large.metric("lockstep_resumed_requests_total") == 1


@pytest.mark.parametrize("path", [RESPONSES, pytest.param(CHAT, marks=pytest.mark.release)])
def test_a_worker_with_less_memory_does_not_cut_the_prompt_further(fleet, start, path):
    large, small = start(LARGE), start(SMALL)
    call, _, expected = begin(fleet, large, small, path)
    large.signal_all(signal.SIGKILL)
    large.process.wait()
    wait_until(lambda: small.metric("lockstep_requests_total", 0, outcome="refused"))
    large.start()
    assert plain(call.body()) == plain(expected)
    assert small.metric("lockstep_resumed_requests_total") == 0


def test_a_claimed_stream_keeps_its_prompt_too(fleet, start):
    small, large = start(SMALL), start(LARGE)
    resumable = {"X-Resumable": "1"}
    call, router, expected = begin(fleet, small, large, RESPONSES, resumable)
    seen = call.read_events(1).received
    call.leave()
    wait_until(lambda: small.metric("lockstep_requests_total", 0, outcome="cancelled"))
    small.process.terminate()
    router.wait_routable(1)
    last_id = re.findall(rb"^id: (\S+)", seen, re.MULTILINE)[0].decode()
    rest = Call(router.port, RESPONSES, BODIES[RESPONSES], resumable | {"Last-Event-ID": last_id})
    assert plain(rest.body()) == plain(expected).split(b"\n\n", 1)[1]
    assert large.metric("lockstep_resumed_requests_total") == 1
