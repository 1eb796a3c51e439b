"""What a worker's checks of itself cost, and how soon they find a flipped bit."""

import http.client
import json
import random
import re
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from speed.drivers import Process
from speed.figures import Settings, judged, print_table
from speed.server_parts import DEADLINE_S, model_folder, read_url

# Two of the default --probe-interval.
WATCHED_S = 30
CHECKS = ["weights", "probe"]


class Worker(Process):
    """The build that obeys the faults in a folder."""

    def __init__(self, settings: Settings, faults: Path) -> None:
        self.faults = faults
        with socket.create_server(("127.0.0.1", 0)) as placeholder:
            self.port = placeholder.getsockname()[1]
        program = settings.build / "tests/lockstep-faulty"
        command = [program, "worker", f"--model={model_folder()}", "--device=cpu"]
        command += ["--host=127.0.0.1", f"--port={self.port}"]
        environment = {"LOCKSTEP_API_KEY": "", "LOCKSTEP_FAULTS": str(faults)}
        super().__init__("lockstep worker", command, environment)

    def status(self) -> Any:
        return json.loads(read_url(f"http://127.0.0.1:{self.port}/status"))

    def wait_until(self, is_done: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + DEADLINE_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionError):
                if is_done():
                    return
            time.sleep(0.05)
        raise self.failure(what)

    def complete(self, tokens: int) -> None:
        body = {"prompt": [100, 101], "max_tokens": tokens, "ignore_eos": True}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE_S)
        with closing(connection), suppress(ConnectionError):
            connection.request("POST", "/v1/completions", json.dumps(body))
            connection.getresponse().read()

    @contextmanager
    def busy(self) -> Iterator[None]:
        done = threading.Event()

        def ask_on() -> None:
            while not done.wait(0.001):
                self.complete(64)

        client = threading.Thread(target=ask_on)
        client.start()
        try:
            yield
        finally:
            done.set()
            client.join()

    def spent_s(self) -> list[float]:
        text = read_url(f"http://127.0.0.1:{self.port}/metrics")
        found = dict(re.findall(r'^lockstep_check_seconds_total{check="(\w+)"} (\S+)', text, re.M))
        return [float(found[check]) for check in CHECKS]

    def percentages(self) -> list[float]:
        before, start = self.spent_s(), time.monotonic()
        time.sleep(WATCHED_S)
        after, seconds = self.spent_s(), time.monotonic() - start
        return [100 * (new - old) / seconds for old, new in zip(before, after, strict=True)]

    def seconds_to_verdict(self) -> float:
        """The lowest bit of a word, anywhere in the weights. A rank flips it before a step."""
        rule = {"action": "flip_weight", "once": True, "bit": 0, "at": random.randrange(1000)}
        draft = self.faults / "draft"
        draft.write_text(json.dumps(rule))
        start = time.monotonic()
        draft.rename(self.faults / "flip.fault")
        self.complete(1)
        self.wait_until(lambda: self.verdicts(), "did not find a flipped bit")
        return time.monotonic() - start

    def verdicts(self) -> list[Any]:
        return [each for each in self.status()["incidents"] if each["reason"] == "wrong_values"]


def measure(settings: Settings, is_busy: bool) -> tuple[list[float], float]:
    with tempfile.TemporaryDirectory() as faults, Worker(settings, Path(faults)) as worker:
        worker.wait_until(lambda: worker.status()["state"] == "ready", "did not become ready")
        with worker.busy() if is_busy else nullcontext():
            # So that the bit flips at any point of a pass.
            time.sleep(random.uniform(0, WATCHED_S / 2))
            percentages = worker.percentages()
            if worker.verdicts():
                raise worker.failure("found wrong values where there were none")
            return percentages, worker.seconds_to_verdict()


def checks(settings: Settings) -> None:
    """the time that re-hashing and probes take, and how soon a flipped bit is found"""
    rows = []
    for state, is_busy in ("busy", True), ("idle", False):
        rounds = [measure(settings, is_busy) for _ in range(settings.rounds)]
        for index, check in enumerate(CHECKS):
            own = [percentages[index] for percentages, _ in rounds]
            rows.append([f"{state}: % of the time, {check}", *judged(own, None)])
        both = [sum(percentages) for percentages, _ in rounds]
        rows.append([f"{state}: both", *judged(both, 1 if is_busy else None, at_most=True)])
        seconds = [seconds for _, seconds in rounds]
        rows.append([f"{state}: seconds to a verdict", *judged(seconds, 60, at_most=True)])
    print_table("Checks for wrong values", [["", "Measured", "Target"], *rows])
