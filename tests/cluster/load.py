"""Seeded streams, checked whole, and a load that keeps some open across a disruption."""

import contextlib
import http.client
import itertools
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from kube import DEADLINE_S, PORT, eventually, fetch, name_of
from release import SERVED_NAME, address, processes, small_spec

LONG_TOKENS = 4000
SHORT_TOKENS = 24
SEEDS = (1, 2)
LONG_STREAMS = 6
MAX_SHORT_STREAMS = 5000


def chat_body(seed=1, tokens=SHORT_TOKENS, **fields):
    return {
        "model": SERVED_NAME,
        "messages": [{"role": "user", "content": f"Tell story {seed}."}],
        "seed": seed,
        "temperature": 1,
        "max_tokens": tokens,
        "ignore_eos": True,
        **fields,
    }


def stream(host, headers, seed=1, tokens=SHORT_TOKENS, *, port=PORT, begun=None):
    """The text of one streamed chat. Raises unless it has every token and a proper end."""
    body = chat_body(seed, tokens, stream=True, stream_options={"include_usage": True})
    with contextlib.closing(http.client.HTTPConnection(host, port, timeout=DEADLINE_S)) as link:
        chunked = "Transfer-Encoding" in headers
        link.request(
            "POST", "/v1/chat/completions", json.dumps(body), headers, encode_chunked=chunked
        )
        response = link.getresponse()
        assert response.status == 200, response.read()
        head = response.readline()
        if begun:
            begun.set()
        *events, done, rest = (head + response.read()).decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", ""), f"the stream ended with {done!r} and {rest!r}"
    chunks = [json.loads(each.removeprefix("data: ")) for each in events if each[0] != ":"]
    assert not [chunk for chunk in chunks if "error" in chunk]
    assert len({chunk["id"] for chunk in chunks}) == 1
    assert chunks[-1]["usage"]["completion_tokens"] == tokens
    choices = [chunk["choices"][0] for chunk in chunks[:-1]]
    assert [each["finish_reason"] for each in choices if each.get("finish_reason")] == ["length"]
    return "".join(choice["delta"].get("content") or "" for choice in choices)


def answer(server, seed=1, tokens=SHORT_TOKENS):
    return stream(server.host(), server.headers, seed, tokens)


def undisturbed_answers(server):
    """What each request of a Load must get from the model that is served now."""
    keys = itertools.product(SEEDS, (SHORT_TOKENS, LONG_TOKENS))
    return {key: answer(server, *key) for key in keys}


def braked_args(stall_timeout_s=300):
    """For workers that meet a Brake. After two stall timeouts of it, their ranks would crawl."""
    timeouts = [f"--stall-timeout={stall_timeout_s}s", f"--restart-after={stall_timeout_s + 3}s"]
    return small_spec()["extraArgs"] + timeouts


class Brake:
    """Lets ranks run for a few milliseconds at a time.

    A tiny model then streams as slowly as a large one, and leaves the cores to the cluster.
    """

    RUN_S = 0.002
    PAUSE_S = 0.25

    def __init__(self, pids):
        self._handles = {pid: os.pidfd_open(pid) for pid in pids}
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._pulse)
        self._thread.start()

    def _send(self, number, sparing=None):
        for pid, handle in self._handles.items():
            with contextlib.suppress(ProcessLookupError):
                if pid != sparing:
                    signal.pidfd_send_signal(handle, number)

    def _pulse(self):
        while True:
            self._send(signal.SIGSTOP)
            if self._released.wait(self.PAUSE_S):
                return
            self._send(signal.SIGCONT)
            self._released.wait(self.RUN_S)

    def release(self, frozen=None):
        """Lets every rank run freely, except that `frozen` stays stopped."""
        self._released.set()
        self._thread.join()
        self._send(signal.SIGCONT, sparing=frozen)
        while self._handles:
            os.close(self._handles.popitem()[1])


class Load:
    """Long streams that stay open until release(), and short ones, each on a new connection.

    Leaving the block fails the test if any stream failed, was cut or is not that of one of
    `expected`, a list of undisturbed_answers().
    """

    def __init__(self, server, expected):
        self.server, self.expected = server, list(expected)
        self.answers = []
        self._host = server.host()
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(LONG_STREAMS + len(SEEDS))
        self._long, self._short = [], []

    def __enter__(self):
        self.workers = self.server.pods("worker")
        ranks = [pid for pod in self.workers for own, pid in processes(pod).items() if own != 1]
        self._brake = Brake(ranks)
        try:
            for seed in itertools.islice(itertools.cycle(SEEDS), LONG_STREAMS):
                begun = threading.Event()
                self._long.append(self._pool.submit(self._stream, seed, LONG_TOKENS, begun))
                eventually(lambda begun=begun: begun.wait(1) or self._long[-1].done(), "a stream")
            self.assert_open()
            self.busiest = max(self.workers, key=self.running_on)
            self._short = [self._pool.submit(self._keep_streaming, seed) for seed in SEEDS]
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, failure, *_):
        self._stop()
        for future in self._long + self._short:
            future.result()
        print(
            f"{LONG_STREAMS} long and {len(self.answers) - LONG_STREAMS} short streams, all whole"
        )
        if not failure:
            self._check()

    def _stop(self):
        self._stopping.set()
        self.release()
        self._pool.shutdown()

    def _stream(self, seed, tokens, begun=None):
        text = stream(self._host, self.server.headers, seed, tokens, begun=begun)
        self.answers.append(((seed, tokens), text))

    def _keep_streaming(self, seed):
        for _ in range(MAX_SHORT_STREAMS):
            self._stream(seed, SHORT_TOKENS)
            if self._stopping.wait(0.1):
                return
        raise AssertionError("the load ran out before the disruption ended")

    def running_on(self, worker):
        return self.server.status_of(worker)["load"]["running"]

    def assert_open(self):
        for future in self._long:
            if future.done():
                future.result()
                raise AssertionError("a long stream ended before the disruption did")

    def wait_for_drain(self, pods):
        """Waits until each pod has had its SIGTERM, and returns those that still hold streams."""

        def is_draining(pod):
            status, text = fetch(address(pod), "/readyz")
            return status == 503 and "draining" in text

        def draining():
            self.assert_open()
            alive = [pod for pod in pods if processes(pod)]
            return all(map(is_draining, alive)) and [alive]

        return eventually(draining, f"the drain of {list(map(name_of, pods))}")[0]

    def release(self, frozen=None):
        self._brake.release(frozen)

    def finish_long_streams(self):
        self.release()
        for future in self._long:
            future.result()

    def _check(self):
        for key, text in self.answers:
            assert any(text == answers[key] for answers in self.expected), (
                f"{key} differs: {text!r}"
            )
