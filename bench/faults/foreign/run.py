"""Starts three engines, and runs the phases.

One engine is never struck, and every fleet can continue on it. Each of the others is the victim in
a fleet of its own. The fleets whose relays are struck reach the spare engine through both. All
these fleets run at once, since a fault is mostly waiting.
"""

import argparse
import contextlib
import itertools
import queue
import random
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import real_vllm
from real_engine import python_of
from real_vllm import Vllm
from relay import Relay
from routing.rig import BenchError, Rig

from faults.foreign import busy, determinism, report, strikes, workload
from faults.foreign.fleet import Fleet
from faults.foreign.strikes import ProcessVictim, RelayVictim, Strike, Victim

FLAGS = [
    # With a cache, a repeated request would hide the cost of a continuation's prefill.
    "--no-enable-prefix-caching",
    "--max-model-len=131072",
    "--kv-cache-memory-bytes=512M",
    "--max-num-seqs=64",
    # A random model would fill a schema's answer with spaces.
    '--structured-outputs-config={"backend":"xgrammar","disable_any_whitespace":true}',
]
STARTED_AT = time.monotonic()

Kinds = queue.SimpleQueue[str]


def note(message: str) -> None:
    minutes, seconds = divmod(round(time.monotonic() - STARTED_AT), 60)
    print(f"{minutes}:{seconds:02} {message}", file=sys.stderr, flush=True)


def in_turn(kinds: Iterable[str], count: int) -> Kinds:
    result = Kinds()
    for kind in itertools.islice(itertools.cycle(kinds), count):
        result.put(kind)
    return result


class Run:
    def __init__(self, arguments: argparse.Namespace, folder: Path, stack: contextlib.ExitStack):
        self.arguments, self.stack = arguments, stack
        self.source = random.Random(arguments.seed)
        self.strikes: list[Strike] = []
        self.rig = stack.enter_context(contextlib.closing(Rig(arguments.build, folder)))
        model = folder / "model"
        subprocess.run([python_of("vllm"), real_vllm.__file__, model], check=True)
        count = 3 if arguments.process_faults or not arguments.skip_busy else 1
        self.spare, *self.victims = engines = [
            stack.enter_context(
                contextlib.closing(
                    Vllm(model, folder / f"vllm-{i}.log", *FLAGS, separate_worker=i > 0)
                )
            )
            for i in range(count)
        ]
        self.cases = workload.prepare(self.spare.ready().url, arguments.seed)
        for engine in engines:
            engine.ready()

    def relay(self, engine: Vllm) -> Relay:
        return self.stack.enter_context(contextlib.closing(Relay(engine.url)))

    def relayed_fleet(self, engines: Sequence[Vllm]) -> Fleet:
        relays = [self.relay(engine) for engine in engines]
        return Fleet(self.rig, [relay.url for relay in relays], relays)

    def keep_busy(self) -> bool:
        fleet = self.relayed_fleet(self.victims)
        is_met = report.busy(fleet, busy.run(fleet, self.spare.url, self.cases, self.source))
        fleet.router.process.kill()
        return is_met

    def strike_fleet(self, fleet: Fleet, victim: Victim, kinds: Kinds) -> None:
        with fleet.loaded(self.cases, self.source), contextlib.suppress(queue.Empty):
            time.sleep(2)
            while True:
                for strike in strikes.strike(kinds.get_nowait(), fleet, victim):
                    self.strikes.append(strike)
                    pause_s, _ = report.longest_pause(strike, has_schema=False)
                    note(f"{strike.kind}: hit {len(strike.hit)}, paused {pause_s:.2f} s")

    def strike_all(self) -> bool:
        plans: list[tuple[Fleet, Victim, Kinds]] = []
        kinds = in_turn(strikes.PROCESS_FAULTS, self.arguments.process_faults)
        for engine in self.victims[: self.arguments.process_faults]:
            # Only the way to the spare engine is watched, so the router meets the victim itself.
            relay = self.relay(self.spare)
            fleet = Fleet(self.rig, [engine.url, relay.url], [relay])
            plans.append((fleet, ProcessVictim(engine, self.source), kinds))
        kinds = in_turn(strikes.RELAY_FAULTS, self.arguments.relay_faults)
        for _ in range(min(self.arguments.relay_fleets, self.arguments.relay_faults)):
            plans.append((self.relayed_fleet([self.spare] * 2), RelayVictim(self.source), kinds))

        endings: queue.SimpleQueue[str] = queue.SimpleQueue()

        def follow(fleet: Fleet, victim: Victim, kinds: Kinds) -> None:
            try:
                self.strike_fleet(fleet, victim, kinds)
                endings.put("")
            except Exception as error:
                note(f"the fleet of {fleet.router.log.name} is stuck: {error!r}")
                endings.put(f"{error!r}\n{fleet.router.log.read_text()[-3000:]}")

        for plan in plans:
            threading.Thread(target=follow, args=plan, daemon=True).start()
        # The other fleets take over the faults of one that is stuck, and the report still comes.
        failures = [failure for _ in plans if (failure := endings.get())]
        is_met = report.faults([fleet for fleet, _, _ in plans], self.strikes)
        if failures:
            raise BenchError("\n".join(failures))
        return is_met


def run(arguments: argparse.Namespace, folder: Path) -> bool:
    if not (arguments.build / "lockstep").exists():
        raise BenchError(f"there is no {arguments.build}/lockstep: build it first")
    with contextlib.ExitStack() as stack:
        note("starting vLLM, and asking for the undisturbed answers")
        this = Run(arguments, folder, stack)
        note("checking that vLLM repeats itself")
        results = [determinism.check([this.spare, *this.victims][-1].url, this.cases)]
        if not arguments.skip_busy:
            note("long prefills and a deep queue")
            results.append(this.keep_busy())
        if arguments.process_faults + arguments.relay_faults > 0:
            note("faults")
            results.append(this.strike_all())
        note("done")
        return all(results)
