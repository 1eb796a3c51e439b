"""Routers and workers on loopback. One that exits is replaced at its address."""

import argparse
import asyncio
import contextlib
import dataclasses
import itertools
import json
import os
import signal
import socket
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from faults.native import kinds, logs
from faults.native.ledger import Ledger, Life, now
from faults.native.processes import Child, Process
from faults.polling import Json

# Added to each matrix that a rank loads, so that a start lasts long enough to be struck.
LOAD_PACE = {"action": "slow", "phase": "load_weights", "ms": 4, "nap_ms": 4}


class Place:
    """An address, and the process that is there now."""

    def __init__(self, name: str, fleet: "Fleet") -> None:
        self.name = name
        self.fleet = fleet
        # Bound, and never listening: it keeps the port from others while connections are refused.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.port: int = self.reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.serials = itertools.count(1)
        self.changed = asyncio.Event()
        # How many faults keep the place empty, until the routers have had time to notice.
        self.pins = 0
        self.life: Life
        self.process: Child

    def pulse(self) -> None:
        self.changed.set()
        self.changed.clear()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self.changed.wait()
        return bool(condition())

    def launch(self, arguments: list[str], variables: dict[str, str]) -> None:
        life = self.life = Life(f"{self.name}.{next(self.serials)}", now())
        program = self.fleet.arguments.build / "tests/lockstep-faulty"
        command = [str(program), *arguments, f"--port={self.port}", "--log-format=json"]
        # Neither a key nor a proxy of the user's may come between the programs.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("LOCKSTEP_")}
        environment = inherited | {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"} | variables
        self.process = Child(command, environment, self.take_line, self.take_exit)
        self.fleet.note(life.began, life.name, f"starts at {self.url}")

    def take_line(self, text: bytes) -> None:
        try:
            line = json.loads(text)
            at = logs.time_of(line)
        except ValueError:
            self.life.last_error = text.decode(errors="replace")
            self.fleet.note(now(), self.life.name, self.life.last_error)
        else:
            self.read(at, line)

    def take_exit(self, status: int) -> None:
        self.life.ended = now()
        self.life.exit_status = None if self.fleet.is_closing else status
        self.fleet.note(self.life.ended, self.life.name, f"has ended with status {status}")
        self.pulse()

    def start(self) -> None:
        raise NotImplementedError

    def read(self, at: float, line: Json) -> None:
        raise NotImplementedError

    async def keep_filled(self) -> None:
        while True:
            await self.until(lambda: not self.process.is_alive and self.pins == 0)
            self.start()


class Worker(Place):
    def __init__(self, name: str, fleet: "Fleet", tp: int) -> None:
        super().__init__(name, fleet)
        self.tp = tp
        self.folder = fleet.folder / name
        self.folder.mkdir()
        self.ranks: dict[int, Process] = {}
        self.witness: logs.Witness
        step_ms = fleet.arguments.step_ms
        self.write_rule("load", LOAD_PACE)
        pace = {"action": "slow", "phase": "embed", "ms": step_ms, "nap_ms": step_ms}
        # Probes may take 1% of the time, so a short interval needs a short probe.
        self.write_rule("pace", pace | {"probes": fleet.ledger.timeouts is kinds.DEFAULT})

    def write_rule(self, name: str, rule: Json) -> Path:
        """See tests/faults/rules.h."""
        draft = self.folder / "draft"
        draft.write_text(json.dumps(rule))
        return draft.rename(self.folder / f"{name}.fault")

    def start(self) -> None:
        arguments, ledger = self.fleet.arguments, self.fleet.ledger
        flags = [f"--model={arguments.model}", f"--tp={self.tp}", "--device=cpu", "--threads=1"]
        flags += [f"--served-model-name={model_name(self.tp)}", "--reasoning-parser=qwen3"]
        flags += ["--kv-cache-size=32MiB", "--max-model-len=auto"]
        if arguments.quantization:
            flags.append(f"--quantization={arguments.quantization}")
        flags += self.fleet.timeout_flags(*dataclasses.asdict(ledger.timeouts))
        previous = getattr(self, "life", None)
        self.launch(
            ["worker", *flags], {"LOCKSTEP_FAULTS": str(self.folder), "LOCKSTEP_WITNESS": "1"}
        )
        self.life.previous = previous
        self.ranks = {}
        self.witness = logs.Witness(self.life, ledger)
        ledger.workers.append(self.life)

    def read(self, at: float, line: Json) -> None:
        seen = line.get("seen")
        if seen:
            self.witness.read(at, line)
        else:
            logs.read_worker_line(self.life, at, line)
        if seen == "rank":
            with contextlib.suppress(ProcessLookupError):
                self.ranks[int(line["of"])] = Process(line["pid"], self.pulse)
        if seen not in ("sent", "closed"):
            self.fleet.note(at, self.life.name, f"{seen} {line['of']}" if seen else line["message"])
            self.pulse()


class Router(Place):
    def start(self) -> None:
        flags = [f"--worker={url}" for url in self.fleet.workers_by_url]
        flags += ["--router-threads=1", *self.fleet.timeout_flags("stall_timeout")]
        self.launch(["router", *flags], {})
        self.fleet.ledger.routers.append(self.life)

    @property
    def is_ready(self) -> bool:
        """As a load balancer would find it."""
        views = self.life.views.values()
        return self.process.is_alive and any("ready" in view.values for view in views)

    def read(self, at: float, line: Json) -> None:
        text = line["message"]
        if found := logs.ABOUT_A_WORKER.match(text):
            worker = self.fleet.workers_by_url[found[1]]
            logs.read_router_line(self.life, worker.life, at, found[2])
            text = f"{worker.life.name} {found[2]}"
            worker.pulse()
            self.pulse()
        elif line["level"] == "error":
            self.life.last_error = text
        self.fleet.note(at, self.life.name, text)


def model_name(tp: int) -> str:
    """Each TP size rounds in its own way. Under names of their own, they share no answer."""
    return f"tp{tp}"


class Fleet:
    def __init__(
        self, arguments: argparse.Namespace, folder: Path, ledger: Ledger, log: TextIO
    ) -> None:
        self.arguments = arguments
        self.folder = folder
        self.ledger = ledger
        self.log = log
        self.is_closing = False
        sizes = [tp for tp in arguments.tp for _ in range(arguments.dp)]
        self.workers = [Worker(f"worker-{index}", self, tp) for index, tp in enumerate(sizes)]
        self.routers = [Router(f"router-{index}", self) for index in range(arguments.routers)]
        self.workers_by_url = {worker.url: worker for worker in self.workers}
        self.places: list[Place] = [*self.workers, *self.routers]

    def note(self, at: float, name: str, text: str) -> None:
        self.log.write(f"{at:.3f} {name} {text}\n")

    def timeout_flags(self, *names: str) -> list[str]:
        timeouts = self.ledger.timeouts
        if timeouts is kinds.DEFAULT:
            return []
        units = {name: "" if name == "max_restarts" else "s" for name in names}
        return [f"--{n.replace('_', '-')}={getattr(timeouts, n)}{u}" for n, u in units.items()]

    async def close(self) -> None:
        self.is_closing = True
        started = [place for place in reversed(self.places) if hasattr(place, "process")]
        for place in started:
            place.process.send(signal.SIGKILL)
        for place in started:
            while place.process.is_alive:
                await place.changed.wait()
        for place in self.places:
            place.reservation.close()
