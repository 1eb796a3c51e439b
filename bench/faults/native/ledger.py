"""What was done to the fleet, what its servers said, and what its clients got.

Times are seconds on the wall clock, cut to milliseconds as in the servers' logs.
"""

import bisect
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Generic, TypeVar

from faults.native.kinds import Kind, Timeouts

T = TypeVar("T")


def now() -> float:
    return time.time_ns() // 1_000_000 / 1000


class Timeline(Generic[T]):
    """A value that changes. The changes may be learned out of order."""

    def __init__(self, first: T) -> None:
        self.times = [-math.inf]
        self.values = [first]

    def set(self, at: float, value: T) -> None:
        index = bisect.bisect_right(self.times, at)
        self.times.insert(index, at)
        self.values.insert(index, value)

    def at(self, moment: float) -> T:
        return self.values[bisect.bisect_right(self.times, moment) - 1]

    def changes(self, start: float, end: float) -> list[float]:
        return self.times[bisect.bisect_right(self.times, start) : bisect.bisect(self.times, end)]

    @property
    def latest(self) -> T:
        return self.values[-1]


class State(StrEnum):
    """Of a worker's ranks."""

    DOWN = auto()
    STARTING = auto()
    READY = auto()
    STALLED = auto()


@dataclass(eq=False)
class Fault:
    kind: Kind
    rank: int | None
    # For an injected fault, when the rank says that it first acted on it.
    began: float
    healed: float = math.inf
    # For how long after it has healed it is still in the work by which slowness is judged.
    window: float = 0
    # It should have ended with its rank or its worker, which lived on.
    is_stuck: bool = False


@dataclass(eq=False)
class Verdict:
    at: float
    reason: str
    rank: int | None = None
    text: str = ""
    router: "Life | None" = None


@dataclass(eq=False)
class Life:
    """One process of a router or a worker, such as "worker-3.17"."""

    name: str
    began: float
    ended: float = math.inf
    # As Popen gives it. It stays None if the benchmark's own end was this one's.
    exit_status: int | None = None
    last_error: str = ""
    faults: list[Fault] = field(default_factory=list)
    # About this process: its own, and for a worker the routers' too.
    verdicts: list[Verdict] = field(default_factory=list)

    # Of a worker.
    previous: "Life | None" = None
    state: Timeline[State] = field(default_factory=lambda: Timeline(State.DOWN))
    is_busy: Timeline[bool] = field(default_factory=lambda: Timeline(False))
    slow_ranks: set[int | None] = field(default_factory=set)
    rank_starts: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))

    # Of a router: what it last said of each worker's place, such as "worker-3".
    views: dict[str, Timeline[str]] = field(
        default_factory=lambda: defaultdict(lambda: Timeline("unknown"))
    )

    @property
    def place(self) -> str:
        return self.name.partition(".")[0]


@dataclass(eq=False)
class Setback:
    """A response that did not finish its request. `status` is 0 if it was cut."""

    sent: float
    at: float
    router: Life
    status: int
    code: str = ""


@dataclass(eq=False)
class Request:
    id: str
    began: float
    ended: float = math.inf
    setbacks: list[Setback] = field(default_factory=list)
    # Why it has no whole answer.
    error: str = ""
    # When the first part that differs from the undisturbed answer arrived, and that part.
    changed: float | None = None
    difference: str = ""
    longest_pause: float = 0
    # By the workers' witness; see tests/faults/witness.h.
    accepted: list[tuple[float, Life]] = field(default_factory=list)
    sent: list[tuple[float, Life]] = field(default_factory=list)


@dataclass
class Ledger:
    timeouts: Timeouts
    # Added to every promised time, since one machine runs the whole fleet and its load.
    margin: float
    workers: list[Life] = field(default_factory=list)
    routers: list[Life] = field(default_factory=list)
    # Those that are yet to be judged.
    requests: dict[str, Request] = field(default_factory=dict)
