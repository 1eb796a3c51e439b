"""The faults, and the round in which one strikes a fleet under load and is then mended."""

import math
import os
import random
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from real_vllm import Vllm
from routing.rig import BenchError

from faults.foreign.fleet import MARK, Fleet, Request
from faults.polling import status_of, wait_for

# Each kind of fault, and whether it is a hang.
PROCESS_FAULTS = {
    f"{role} {action}": action == "frozen"
    for role in ["API server", "engine core", "worker"]
    for action in ["killed", "frozen"]
}
RELAY_FAULTS = {
    f"relay {action} {place}": action == "frozen"
    for place in ["between events", "inside an event"]
    for action in ["cut", "frozen"]
}
IS_HANG = PROCESS_FAULTS | RELAY_FAULTS
# A stream has got over a fault when it has had so many events that cannot have been under way.
RECOVERY_EVENTS = 20
UNDER_WAY_S = 0.5
MAX_TRIES = 10
# The stream may end before the event.
ARMED_S = 3


@dataclass(eq=False)
class Strike:
    kind: str
    fleet: Fleet
    struck_at: float
    mended_at: float
    hit: list[Request]  # the streams that had begun, and had to move or else did not end well

    def overlaps(self, start: float, end: float) -> bool:
        return self.struck_at <= end and start <= self.mended_at


class Victim(Protocol):
    def strike(self, kind: str, fleet: Fleet) -> None: ...

    def mend(self, kind: str) -> None: ...


class RelayVictim:
    """Strikes one of the fleet's relays, as it passes a random event of a stream."""

    def __init__(self, source: random.Random) -> None:
        self.source = source

    def try_to_strike(self, kind: str, fleet: Fleet) -> bool:
        self.relay = self.source.choice(fleet.relays)
        counts = [each.events for each in self.relay.open_streams() if MARK in each.body]
        if not counts:
            return False
        arm = self.relay.freeze if IS_HANG[kind] else self.relay.cut
        after = self.source.choice(counts) + self.source.randrange(2, 20)
        fault = arm(after, partial=kind.endswith("inside an event"), matching=MARK)
        deadline = time.monotonic() + ARMED_S
        wait_for("the fault", lambda: fault.has_struck or time.monotonic() > deadline)
        return not self.relay.disarm(fault)

    def strike(self, kind: str, fleet: Fleet) -> None:
        wait_for("a stream to pass a relay", lambda: self.try_to_strike(kind, fleet))

    def mend(self, kind: str) -> None:
        self.relay.restore()


class ProcessVictim:
    def __init__(self, engine: Vllm, source: random.Random) -> None:
        self.engine, self.source = engine, source

    def is_busy(self, fleet: Fleet) -> bool:
        time.sleep(self.source.uniform(0.5, 1.5))
        workers = status_of(fleet.router.url)["workers"]
        return any(each["url"] == self.engine.url and each["in_flight"] > 1 for each in workers)

    def strike(self, kind: str, fleet: Fleet) -> None:
        role = kind.rpartition(" ")[0].lower().replace(" ", "_")
        self.pid = self.engine.pids()[role]
        wait_for("the engine to have requests", lambda: self.is_busy(fleet))
        os.kill(self.pid, signal.SIGSTOP if IS_HANG[kind] else signal.SIGKILL)

    def mend(self, kind: str) -> None:
        if IS_HANG[kind]:
            os.kill(self.pid, signal.SIGCONT)
        else:
            self.engine.kill()
            self.engine.start()
        self.engine.ready()


def wait_for_recovery(requests: list[Request], struck_at: float) -> None:
    """Of all: a request that is struck again before it gets any further is taken for poison."""

    def has_recovered(request: Request) -> bool:
        time.sleep(0.01)
        recent = request.answer.times[-RECOVERY_EVENTS:]
        goes_on = len(recent) == RECOVERY_EVENTS and recent[0] > struck_at + UNDER_WAY_S
        return goes_on or request.answer.ended_at is not None

    wait_for("the requests to go on or end", lambda: all(map(has_recovered, requests)))


def strike_once(kind: str, fleet: Fleet, victim: Victim) -> Strike:
    victim.strike(kind, fleet)
    # This may be a moment late, and the router quick.
    struck_at = time.monotonic() - 0.1
    waiting = [each for each in fleet.requests if (each.answer.ended_at or math.inf) > struck_at]
    begun = [each for each in waiting if each.is_streamed and each.answer.times]
    wait_for_recovery(waiting, struck_at)
    moved = {name for name, own in fleet.moves().items() if own and own[-1].sent_at > struck_at}
    hit = [each for each in begun if each.name in moved or each.answer.loss or each.answer.error]
    mended_at = time.monotonic()
    victim.mend(kind)
    wait_for_recovery(fleet.open_requests(), struck_at)
    wait_for("the router to take the worker back", fleet.is_whole)
    return Strike(kind, fleet, struck_at, mended_at, hit)


def strike(kind: str, fleet: Fleet, victim: Victim) -> Iterator[Strike]:
    """Until it hits an open stream. The last may have ended just as the fault came."""
    for _ in range(MAX_TRIES):
        yield (outcome := strike_once(kind, fleet, victim))
        if outcome.hit:
            return
    raise BenchError(f"no open stream was hit in {MAX_TRIES} tries of: {kind}")
