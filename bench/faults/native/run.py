"""Starts the fleet and its clients, lets the saboteur loose, and judges as the run goes."""

import argparse
import asyncio
import math
import signal
import subprocess
import time
from pathlib import Path

from routing.rig import BenchError

from faults.native import kinds, report
from faults.native.clients import Clients
from faults.native.fleet import Fleet, Place
from faults.native.judge import Judge
from faults.native.ledger import Ledger, Life, State, now
from faults.native.saboteur import Saboteur
from faults.polling import DEADLINE_S

ROOT = Path(__file__).resolve().parents[3]
PROGRESS_S = 10
# By this long after a process or a request has ended, all that bears on it is in the ledger.
SETTLED_S = 5


class Run:
    def __init__(self, fleet: Fleet) -> None:
        arguments = fleet.arguments
        allowed = [
            kind for kind in kinds.KINDS if not arguments.only or kind.name in arguments.only
        ]
        self.fleet = fleet
        self.ledger = fleet.ledger
        self.clients = Clients(arguments, fleet)
        self.saboteur = Saboteur(fleet, arguments.faults, arguments.seed, allowed)
        self.judge = Judge(fleet.ledger)
        self.judged: set[Life] = set()
        self.began = time.monotonic()

    async def start(self, places: list[Place]) -> None:
        def is_ready(place: Place) -> bool:
            ready = [view for view in place.life.views.values() if view.latest == "ready"]
            return place.life.state.latest is State.READY or len(ready) == len(self.fleet.workers)

        async def await_ready(place: Place) -> None:
            await place.until(lambda: is_ready(place) or not place.process.is_alive, DEADLINE_S)
            if not is_ready(place):
                raise BenchError(f"{place.name} did not start: {place.life.last_error}")

        for place in places:
            place.start()
        for place in places:
            await await_ready(place)

    async def strike_under_load(self) -> None:
        fleet = self.fleet
        await self.start(list(fleet.workers))
        await self.start(list(fleet.routers))
        await self.clients.learn_answers()
        self.began = time.monotonic()
        async with asyncio.TaskGroup() as group:
            chores = [place.keep_filled() for place in fleet.places] + [self.show_progress()]
            endless = [group.create_task(chore) for chore in chores]
            clients = [
                group.create_task(self.clients.run_client(worker.tp))
                for worker in fleet.workers * fleet.arguments.clients
            ]
            await self.saboteur.run()
            self.clients.is_stopping = True
            await asyncio.wait(clients)
            for task in endless:
                task.cancel()

    def judge_until(self, moment: float) -> None:
        judge, known = self.judge, len(self.judge.failures)
        for lives, judge_life in [
            (self.ledger.workers, judge.judge_worker),
            (self.ledger.routers, judge.judge_router),
        ]:
            for life in lives:
                if life.ended < moment and life not in self.judged:
                    self.judged.add(life)
                    judge_life(life)
        for request in [each for each in self.ledger.requests.values() if each.ended < moment]:
            judge.judge_request(self.ledger.requests.pop(request.id))
        for failure in judge.failures[known:]:
            print(report.describe(failure))

    async def show_progress(self) -> None:
        while True:
            await asyncio.sleep(PROGRESS_S)
            self.judge_until(now() - SETTLED_S)
            print(
                f"{time.monotonic() - self.began:5.0f} s: {self.saboteur.done} faults, "
                f"{self.judge.counts['requests']} requests, {len(self.judge.failures)} failures"
            )


async def run_fleet(fleet: Fleet) -> bool:
    run = Run(fleet)
    main = asyncio.create_task(run.strike_under_load())
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, main.cancel)
    await asyncio.wait([main])
    stopped = now()
    await fleet.close()
    has_finished = not main.cancelled() and not main.exception()
    # The faults that were under way in a run that was stopped had no chance of their verdicts.
    run.judge_until(math.inf if has_finished else stopped)
    report.write_ledger(fleet.ledger, fleet.folder / "ledger.jsonl")
    if run.judge.failures:
        report.write_failures(run.judge.failures, fleet.folder / "log", fleet.folder / "failures")
    if run.judge.fault_count or has_finished:
        report.print_report(run.judge, time.monotonic() - run.began)
    if main.cancelled():
        raise BenchError("interrupted")
    if error := main.exception():
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise error
    return run.judge.has_passed


def make_tiny_model(folder: Path) -> Path:
    environment = subprocess.check_output([ROOT / "scripts/python-env"], text=True).strip()
    python = Path(environment) / "bin/python"
    subprocess.run([python, ROOT / "tests/e2e/checkpoints.py", folder], check=True)
    return folder


def run(arguments: argparse.Namespace, folder: Path) -> bool:
    arguments.model = arguments.model or make_tiny_model(folder / "model")
    ledger = Ledger(kinds.SHORT if arguments.short_timeouts else kinds.DEFAULT, arguments.margin)
    with (folder / "log").open("w", buffering=1) as log:
        return asyncio.run(run_fleet(Fleet(arguments, folder, ledger, log)))
