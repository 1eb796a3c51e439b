"""Chooses the faults: on most of the workers at once, and often several on one."""

import asyncio
import random
from collections.abc import Sequence

from routing.rig import BenchError

from faults.native import kinds
from faults.native.fleet import Fleet, Worker
from faults.native.kinds import Kind
from faults.native.ledger import State
from faults.native.strikes import PATIENCE_S, Strike, kill_router

# The chances that a fault is followed by another while it lasts, or as the next ranks start.
DURING = 0.15
DURING_A_DRAIN = 0.5
AT_THE_NEXT_START = 0.15
# These have no weight of their own, since there is no load to strike at other times.
LOADING_WEIGHTS = {kinds.BLOCKS_LOADING: 8.0, kinds.CRASHES_LOADING: 16.0}


class Saboteur:
    def __init__(self, fleet: Fleet, count: int, seed: int, allowed: Sequence[Kind]) -> None:
        self.fleet = fleet
        self.left = count
        self.done = 0
        self.random = random.Random(seed)
        self.allowed = allowed
        self.stall_s = fleet.ledger.timeouts.stall_timeout
        self.rest_s = fleet.arguments.rest * self.stall_s
        # Each model keeps a worker or more that is not being struck, though it may be recovering.
        dp = fleet.arguments.dp
        self.turns = {tp: asyncio.Semaphore(max(1, dp * 3 // 4)) for tp in fleet.arguments.tp}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for worker in self.fleet.workers:
                group.create_task(self.harass(worker))

    async def harass(self, worker: Worker) -> None:
        def is_ready() -> bool:
            return worker.process.is_alive and worker.life.state.latest is State.READY

        def is_done() -> bool:
            return self.left == 0

        while not is_done():
            if not await worker.until(lambda: is_ready() or is_done(), 4 * PATIENCE_S):
                raise BenchError(f"{worker.life.name} has not become ready again")
            await worker.until(is_done, self.random.expovariate(1) * self.rest_s)
            await worker.until(lambda: worker.life.is_busy.latest or is_done(), self.stall_s)
            async with self.turns[worker.tp]:
                if is_ready():
                    (worker.folder / "watched").unlink(missing_ok=True)
                    await self.strike(worker, is_loading=False)
        for each in self.fleet.workers:
            each.pulse()

    def choose(self, worker: Worker, is_loading: bool) -> Kind | None:
        extra = LOADING_WEIGHTS if is_loading else {}
        weights = [
            0 if kind is kinds.SKIPS and worker.tp == 1 else extra.get(kind, kind.weight)
            for kind in self.allowed
        ]
        return self.random.choices(self.allowed, weights)[0] if any(weights) else None

    async def strike(self, worker: Worker, is_loading: bool) -> None:
        """Returns when this fault is over, and all that followed it."""
        kind = self.choose(worker, is_loading)
        if self.left == 0 or not kind:
            return
        self.left -= 1
        if kind is kinds.ROUTER_KILLED:
            self.count(kill_router(self.random.choice(self.fleet.routers)))
            return
        async with asyncio.TaskGroup() as group:
            first = group.create_task(Strike(kind, worker, self.random).run())
            if self.random.random() < (DURING_A_DRAIN if kind is kinds.DRAINED else DURING):
                group.create_task(self.strike_during(worker))
            if self.random.random() < AT_THE_NEXT_START:
                group.create_task(self.strike_next_start(worker, first))
            self.count(await first)
            worker.pulse()

    def count(self, has_struck: bool) -> None:
        self.done += has_struck
        self.left += not has_struck

    async def strike_during(self, worker: Worker) -> None:
        await asyncio.sleep(self.random.uniform(0, self.stall_s))
        if worker.ranks:
            await self.strike(worker, is_loading=False)

    async def strike_next_start(self, worker: Worker, first: asyncio.Task[bool]) -> None:
        old = set(worker.ranks.values())

        def has_new_ranks() -> bool:
            return len(set(worker.ranks.values()) - old) == worker.tp

        def has_got_over_it() -> bool:
            return (
                first.done() and worker.life.state.latest is State.READY and worker.process.is_alive
            )

        await worker.until(lambda: has_new_ranks() or has_got_over_it(), 4 * PATIENCE_S)
        if has_new_ranks():
            await self.strike(worker, is_loading=True)
