"""Does one fault, holds it until its verdict has come or is overdue, and ends it."""

import asyncio
import contextlib
import itertools
import math
import random
import signal
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from faults.native import evidence, kinds
from faults.native.fleet import Router, Worker
from faults.native.kinds import Kind
from faults.native.ledger import Fault, now
from faults.native.processes import Process
from faults.polling import Json

STEP_PHASES = ["attention", "mlp", "logits"]
# A rule for `once` that no rank has acted on after this many stall timeouts is withdrawn.
UNCLAIMED_STALLS = 4
# In stall timeouts: how much work a verdict on slowness looks back on.
SLOW_WINDOW = 3
# In its limits: how long a fault waits for work, or for another fault to get out of its way.
LONGEST_HOLD = 4
# How long anything may take that a server promises no time for.
PATIENCE_S = 30
BLOCK: Json = {"action": "block", "nap_ms": 10_000, "once": True}
# See tests/faults/backend.c. Those for `once` last until their rank ends.
RULES: dict[Kind, Callable[[random.Random], Json]] = {
    kinds.SPINS: lambda r: {"action": "spin", "phase": r.choice(STEP_PHASES), "once": True},
    kinds.BLOCKS: lambda r: BLOCK | {"phase": r.choice(STEP_PHASES)},
    kinds.CRASHES: lambda r: {"action": "crash", "phase": r.choice(STEP_PHASES), "once": True},
    kinds.FAILS: lambda r: {"action": "fail", "phase": r.choice(STEP_PHASES), "once": True},
    kinds.BLOCKS_LOADING: lambda _: BLOCK | {"phase": "load_weights"},
    kinds.CRASHES_LOADING: lambda _: {"action": "crash", "phase": "load_weights", "once": True},
    kinds.SKIPS: lambda r: {"action": "skip", "layer": r.randrange(2), "once": True},
    kinds.SLOW: lambda r: {"action": "throttle", "factor": r.randint(4, 8)},
    kinds.CRAWLS: lambda r: {"action": "throttle", "factor": r.randint(100, 200)},
    kinds.MISCOMPUTES: lambda _: {"action": "miscompute", "once": True},
    kinds.STAYS_WRONG: lambda _: {"action": "miscompute"},
    kinds.FLIPPED: lambda r: {
        "action": "flip_weight",
        "at": r.randrange(1000),
        "bit": r.randrange(32),
        "once": True,
    },
}
serials = itertools.count(1)


class Strike:
    """On the process that is in a worker's place now."""

    def __init__(self, kind: Kind, worker: Worker, generator: random.Random) -> None:
        self.kind = kind
        self.worker = worker
        self.life = worker.life
        self.supervisor = worker.process
        self.ledger = worker.fleet.ledger
        self.stall_s = self.ledger.timeouts.stall_timeout
        self.random = generator
        self.rank = generator.randrange(worker.tp) if kind.on_rank else None
        self.fault: Fault | None = None

    async def run(self) -> bool:
        """False if it found nothing to strike."""
        # A rank that is called slow cannot be called so again.
        is_known = "rank_slow" in self.kind.due and self.rank in self.life.slow_ranks
        if is_known or not self.supervisor.is_alive:
            return False
        if self.kind in RULES:
            await self.inject()
        elif self.rank is None:
            await self.strike_worker()
        elif (process := self.worker.ranks.get(self.rank)) and process.is_alive:
            await self.strike_rank(process)
        return self.fault is not None

    def enter(self, began: float) -> Fault:
        self.fault = Fault(self.kind, self.rank, began, window=SLOW_WINDOW * self.stall_s)
        self.life.faults.append(self.fault)
        on = "" if self.rank is None else f": rank {self.rank}"
        self.worker.fleet.note(began, self.life.name, f"FAULT {self.kind.name}{on}")
        return self.fault

    def heal(self, fault: Fault) -> None:
        fault.healed = now()
        self.worker.fleet.note(fault.healed, self.life.name, f"HEALED {self.kind.name}")

    def is_over(self, fault: Fault) -> bool:
        return evidence.end_of(fault, self.life) < math.inf

    def is_caught(self, fault: Fault) -> bool:
        return evidence.caught_at(fault, self.life, self.ledger) < math.inf

    async def await_verdict(self, fault: Fault) -> None:
        def is_settled() -> bool:
            return self.is_caught(fault) or (self.is_over(fault) and not self.ends_worker)

        limit = evidence.limit(fault, self.life, self.ledger)
        while now() < fault.began + LONGEST_HOLD * limit:
            left = limit - evidence.exposure(fault, self.life, now())
            if left < 0 or await self.worker.until(is_settled, left + 0.05):
                return

    @property
    def ends_worker(self) -> bool:
        return self.kind in kinds.ENDINGS

    async def await_end(self, fault: Fault, seconds: float) -> None:
        await self.await_or_kill(fault, lambda: self.is_over(fault), seconds)

    async def await_or_kill(
        self, fault: Fault, condition: Callable[[], bool], seconds: float
    ) -> None:
        """For what only the worker can bring about. If it does not, the run must still go on."""
        while not await self.worker.until(condition, seconds + PATIENCE_S):
            # One that is set aside waits ever longer before it loads again, and says how long.
            seconds = evidence.next_start(self.life) - now()
            if seconds <= -PATIENCE_S:
                fault.is_stuck = True
                await Strike(kinds.WORKER_KILLED, self.worker, self.random).run()
                return

    async def linger(self, stalls: float) -> None:
        await asyncio.sleep(self.random.uniform(0, stalls * self.stall_s))

    async def inject(self) -> None:
        worker, name, acted = self.worker, f"fault-{next(serials)}", self.worker.witness.acted
        rule = RULES[self.kind](self.random)
        rule |= {
            "probes": True,
            "name": name,
            "worker": self.supervisor.popen.pid,
            "rank": self.rank,
        }
        if self.kind.corrupts:
            (worker.folder / "watched").touch()
        path = worker.write_rule(name, rule)

        def has_acted() -> bool:
            return name in acted or not self.supervisor.is_alive

        # Only a rule for `once` can be withdrawn safely: whoever deletes its file has won.
        patience = UNCLAIMED_STALLS * self.stall_s if rule.get("once") else 4 * PATIENCE_S
        if not await worker.until(has_acted, patience):
            try:
                path.unlink()
            except FileNotFoundError:
                await worker.until(has_acted, PATIENCE_S)
        if name in acted:
            fault = self.enter(acted[name])
            await self.await_verdict(fault)
            await self.end_injection(fault, path)
        path.unlink(missing_ok=True)

    async def end_injection(self, fault: Fault, path: Path) -> None:
        if self.kind in (kinds.SLOW, kinds.CRAWLS):
            await self.linger(1)
        elif self.kind is kinds.STAYS_WRONG:
            # However late: only a verdict drops what the rank has put in the prefix cache.
            await self.await_or_kill(fault, lambda: self.is_caught(fault) or self.is_over(fault), 0)
            await self.linger(2)
        else:
            await self.await_end(fault, self.ledger.timeouts.restart_after)
            return
        path.unlink()
        # A rank reads its rules before each step, and a crawling step takes seconds.
        if self.kind is kinds.CRAWLS and (process := self.worker.ranks.get(self.rank or 0)):
            lifted = self.worker.witness.lifted
            await self.worker.until(lambda: path.stem in lifted or not process.is_alive, PATIENCE_S)
        self.heal(fault)

    async def strike_rank(self, process: Process) -> None:
        fault = self.enter(now())
        if self.kind is kinds.KILLED:
            process.send(signal.SIGKILL)
            await self.await_verdict(fault)
        elif self.kind is kinds.FROZEN:
            with process.stopped():
                await self.await_verdict(fault)
                await self.await_end(fault, self.ledger.timeouts.restart_after)
        elif self.kind is kinds.THAWED:
            with process.stopped():
                await self.await_verdict(fault)
                await self.linger(0.5)
            self.heal(fault)
        else:
            # In stall timeouts. Neither lets the ranks go without progress until their restart.
            stopped, running = (0.8, 0.005) if self.kind is kinds.STUTTERS else (2, 0.5)
            async with duty_cycle(process, stopped * self.stall_s, running * self.stall_s):
                await self.await_verdict(fault)
            self.heal(fault)

    async def strike_worker(self) -> None:
        fault = self.enter(now())
        if self.ends_worker:
            self.worker.pins += 1
            is_drain = self.kind is kinds.DRAINED
            self.supervisor.send(signal.SIGTERM if is_drain else signal.SIGKILL)
            await self.await_verdict(fault)
            self.worker.pins -= 1
            self.worker.pulse()
            await self.await_end(fault, self.ledger.timeouts.drain_timeout)
            return
        ranks = self.worker.ranks.values() if self.kind is kinds.WORKER_FROZEN else []
        with contextlib.ExitStack() as stack:
            for process in [self.supervisor, *ranks]:
                stack.enter_context(process.stopped())
            await self.await_verdict(fault)
            await self.linger(0.5)
        self.heal(fault)


@contextlib.asynccontextmanager
async def duty_cycle(process: Process, stopped_s: float, running_s: float) -> AsyncIterator[None]:
    async def cycle() -> None:
        while True:
            with process.stopped():
                await asyncio.sleep(stopped_s)
            await asyncio.sleep(running_s)

    task = asyncio.create_task(cycle())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


def kill_router(router: Router) -> bool:
    life = router.life
    if life.faults or not router.process.is_alive:
        return False
    life.faults.append(Fault(kinds.ROUTER_KILLED, None, now()))
    router.fleet.note(now(), life.name, f"FAULT {kinds.ROUTER_KILLED.name}")
    router.process.send(signal.SIGKILL)
    return True
