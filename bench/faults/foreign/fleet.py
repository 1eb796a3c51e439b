"""A router at its defaults in front of two workers, and the clients that use it."""

import contextlib
import itertools
import random
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from relay import Exchange, Relay
from routing.rig import Rig

from faults.foreign.answers import Answer
from faults.foreign.workload import Case
from faults.polling import status_of, wait_for

CLIENTS = 6
# Each request names itself in its `user`, by which relays see where it goes.
MARK = b"chaos-"
NAME = re.compile(MARK + rb"\d+")
numbers = itertools.count()


@dataclass
class Request:
    case: Case
    name: str = field(default_factory=lambda: f"{MARK.decode()}{next(numbers)}")
    answer: Answer = field(default_factory=Answer)

    @property
    def is_streamed(self) -> bool:
        return bool(self.case.body["stream"])

    def outcome(self) -> tuple[str, str]:
        """Which is "lost", "failed", "changed" or "right", and why."""
        if self.answer.loss:
            return "lost", self.answer.loss
        if self.answer.error:
            return "failed", self.answer.error
        differences = "; ".join(self.answer.differences(self.case.expected, self.case.is_greedy))
        return "changed" if differences else "right", differences


class Fleet:
    """`relays` are those among the workers."""

    def __init__(self, rig: Rig, urls: Sequence[str], relays: Sequence[Relay]) -> None:
        command = [str(rig.build / "lockstep"), "router", *(f"--worker={url}" for url in urls)]
        self.router = rig.start_listening("the router", command)
        self.relays = relays
        self.requests: list[Request] = []
        self.router.wait_until(self.is_whole)

    def is_whole(self) -> bool:
        time.sleep(0.05)
        routable = [worker["routable"] for worker in status_of(self.router.url)["workers"]]
        return routable == [True, True]

    def send(self, case: Case) -> Request:
        request = Request(case)
        self.requests.append(request)
        request.answer.receive(self.router.url, case.path, case.body | {"user": request.name})
        return request

    @contextlib.contextmanager
    def loaded(self, cases: Sequence[Case], source: random.Random) -> Iterator[None]:
        stopping = threading.Event()

        def run_client() -> None:
            while not stopping.is_set():
                answer = self.send(source.choice(cases)).answer
                if answer.loss or answer.error:
                    time.sleep(0.1)

        clients = [threading.Thread(target=run_client, daemon=True) for _ in range(CLIENTS)]
        for client in clients:
            client.start()
        try:
            yield
        finally:
            stopping.set()
            wait_for("the clients to finish", lambda: not any(each.is_alive() for each in clients))

    def open_requests(self) -> list[Request]:
        return [request for request in self.requests if request.answer.ended_at is None]

    def moves(self) -> dict[str, list[Exchange]]:
        """By name, where relays saw a request that had been sent before or had begun its answer."""
        sendings = defaultdict(list)
        posts = [exchange for relay in self.relays for exchange in list(relay.posts)]
        for exchange in sorted(posts, key=lambda exchange: exchange.sent_at):
            if name := NAME.search(exchange.body):
                sendings[name[0].decode()].append(exchange)
        moves = {}
        for request in list(self.requests):
            own, times = sendings[request.name], request.answer.times
            began_elsewhere = own and times and times[0] < own[0].sent_at
            moves[request.name] = own if began_elsewhere else own[1:]
        return moves

    def count(self, metric: str) -> int:
        """The sum of one of the router's counters, which must exist."""
        text = self.router.get("/metrics").decode()
        assert f"# TYPE lockstep_router_{metric} " in text, f"the router has no {metric}"
        values = re.findall(rf"^lockstep_router_{metric}\b.* (\S+)$", text, re.MULTILINE)
        return round(sum(map(float, values)))
