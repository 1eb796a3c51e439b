"""The kinds of fault, the verdict that each must get, and how soon."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

SLOW_REASONS = ("rank_slow", "router_slow")
# Checks may take 1% of a worker's time, whatever the interval. This pays for one that was held up.
CHECK_REST_S = 9


@dataclass(frozen=True)
class Timeouts:
    """The values of the servers' flags of these names."""

    stall_timeout: float
    restart_after: float
    startup_timeout: float
    probe_interval: float
    drain_timeout: float
    max_restarts: int


# No flag is passed for these.
DEFAULT = Timeouts(2, 5, 60, 15, 30, 5)
# A worker soon gives up and is replaced, because its next restarts would wait for up to 8 s.
SHORT = Timeouts(0.5, 1.25, 1, 0.5, 0.5, 3)


class Clock(Enum):
    """Which time counts toward a fault's limit. None counts while the supervisor is frozen."""

    WATCHED = auto()  # the worker has ranks
    NEEDED = auto()  # they are starting, or are ready and have requests
    BUSY = auto()  # they are ready and have requests
    READY = auto()  # they are ready
    WALL = auto()  # any, even that


@dataclass(frozen=True)
class Kind:
    name: str
    weight: float
    # Any one of these, in time, catches the fault. Those of routers begin with "router_".
    due: tuple[str, ...]
    promise: Callable[[Timeouts], float]
    clock: Clock
    # It explains these too.
    allowed: tuple[str, ...] = ()
    on_rank: bool = True
    # While it lasts, the group can make no progress, so no other fault can show.
    halts: bool = False
    # The rank's next process has it too.
    persists: bool = False

    @property
    def corrupts(self) -> bool:
        return "wrong_values" in self.due


def at_once(_: Timeouts) -> float:
    return 0


def stall(name: str, weight: float) -> Kind:
    return Kind(
        name,
        weight,
        ("rank_stalled", "group_stalled"),
        lambda t: t.stall_timeout,
        Clock.NEEDED,
        halts=True,
    )


def death(name: str, weight: float) -> Kind:
    return Kind(name, weight, ("rank_died",), at_once, Clock.WATCHED)


def slowness(name: str, weight: float, due: tuple[str, ...], persists: bool = False) -> Kind:
    return Kind(
        name,
        weight,
        due,
        lambda t: 5 * t.stall_timeout,
        Clock.BUSY,
        SLOW_REASONS,
        persists=persists,
    )


def corruption(name: str, weight: float, persists: bool = False) -> Kind:
    # A flipped bit may make logits infinite, which routers penalise.
    allowed = ("router_outvoted", "router_penalised")
    return Kind(
        name,
        weight,
        ("wrong_values",),
        lambda t: 2 * t.probe_interval + CHECK_REST_S,
        Clock.READY,
        allowed,
        persists=persists,
    )


def freeze(name: str, weight: float) -> Kind:
    return Kind(
        name, weight, ("router_silent",), lambda t: t.stall_timeout, Clock.WALL, on_rank=False
    )


FROZEN = stall("rank frozen", 7)
THAWED = stall("rank frozen, then thawed", 8)
SPINS = stall("rank spins", 2)
BLOCKS = stall("rank blocks", 5)
BLOCKS_LOADING = stall("rank blocks as it loads", 0)
KILLED = death("rank killed", 12)
CRASHES = death("rank crashes", 9)
FAILS = death("rank loses its device", 4)
CRASHES_LOADING = death("rank crashes as it loads", 0)
SKIPS = Kind("rank skips a collective", 10, ("collective_mismatch",), at_once, Clock.WATCHED)
SLOW = slowness("rank slow", 5, SLOW_REASONS, persists=True)
CRAWLS = slowness("rank crawls", 2, ("rank_stalled",), persists=True)
# Whether that is slow or a crawl depends on how long a step is.
STUTTERS = slowness("rank runs only now and then", 2, ("rank_stalled", *SLOW_REASONS))
FLAPS = Kind(
    "rank flaps",
    1.5,
    ("restart",),
    lambda timeouts: 20 * timeouts.stall_timeout,
    Clock.NEEDED,
    allowed=("rank_stalled", "group_stalled", *SLOW_REASONS),
)
MISCOMPUTES = corruption("rank miscomputes", 4)
STAYS_WRONG = corruption("rank miscomputes after reloads too", 2, persists=True)
FLIPPED = corruption("weight flipped", 5)
SUPERVISOR_FROZEN = freeze("supervisor frozen", 4)
WORKER_FROZEN = freeze("worker frozen", 4)
WORKER_KILLED = Kind("worker killed", 7, ("router_lost",), at_once, Clock.WALL, on_rank=False)
DRAINED = Kind(
    "worker drained",
    7,
    ("router_draining", "router_unready", "router_lost"),
    at_once,
    Clock.WALL,
    on_rank=False,
)
ROUTER_KILLED = Kind("router killed", 2, (), at_once, Clock.WALL, on_rank=False)

KINDS = [
    *(FROZEN, THAWED, SPINS, BLOCKS, BLOCKS_LOADING),
    *(KILLED, CRASHES, FAILS, CRASHES_LOADING, SKIPS),
    *(SLOW, CRAWLS, STUTTERS, FLAPS, MISCOMPUTES, STAYS_WRONG, FLIPPED),
    *(SUPERVISOR_FROZEN, WORKER_FROZEN, WORKER_KILLED, DRAINED, ROUTER_KILLED),
]
ENDINGS = (WORKER_KILLED, DRAINED)
FREEZES = (SUPERVISOR_FROZEN, WORKER_FROZEN)
