"""Engines as processes that stay loaded, and run one round for each line that they are sent."""

import itertools
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from speed import install
from speed.cases import MAX_BATCH, MAX_LENGTH, Case

CORES = sorted(os.sched_getaffinity(0))
# vLLM compiles the model when it first sees it.
ANSWER_TIMEOUT_S = 1800
EXIT_TIMEOUT_S = 30

fresh_seeds = itertools.count(MAX_LENGTH * MAX_BATCH)


class BenchError(Exception):
    pass


class Process:
    """A program in a process group of its own, which ends with the `with` block."""

    def __init__(
        self, name: str, command: Sequence[object], environment: Mapping[str, str] = {}
    ) -> None:
        self.name = name
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env={**os.environ, **environment},
            text=True,
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Asked rather than killed, a fleet ends the workers that it started.
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(EXIT_TIMEOUT_S)
        self.signal(signal.SIGKILL)
        self.process.wait()
        self.log.close()

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def failure(self, what: str) -> BenchError:
        self.log.seek(0)
        return BenchError(f"{self.name} {what}. Its log ends:\n{self.log.read()[-3000:]}")

    def ask(self, line: str) -> dict[str, Any]:
        with suppress(BrokenPipeError):
            print(line, file=self.process.stdin, flush=True)
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], ANSWER_TIMEOUT_S)[0]:
            raise self.failure(f"gave no answer in {ANSWER_TIMEOUT_S} s")
        if not (line := self.process.stdout.readline()):
            raise self.failure("ended")
        answer: dict[str, Any] = json.loads(line)
        return answer


class Engine(Process):
    device = ""

    def run(self, case: Case) -> dict[str, Any]:
        """Prompts are new each time if their prefill is timed, and otherwise already cached."""
        seed = next(fresh_seeds) if case.phase == "prefill" else case.batch * case.input
        figures = self.ask(f"{case.batch} {case.input} {case.output} {seed}")
        self.device = figures["device"]
        return figures

    def rate(self, case: Case) -> float:
        return float(self.run(case)[f"{case.phase}_tokens_per_s"])


class Peer(Engine):
    """It is frozen between its turns, so that threads which spin take nothing from the others."""

    def ask(self, line: str) -> dict[str, Any]:
        self.signal(signal.SIGCONT)
        answer = super().ask(line)
        self.signal(signal.SIGSTOP)
        return answer


def lockstep(program: Path, model: Path, *flags: str) -> Engine:
    flags = ("--interactive", "--device=cpu", f"--batch-size={MAX_BATCH}", *flags)
    return Engine("Lockstep", [program, "bench", "latency", model, *flags])


def vllm(model: Path, eager: bool) -> Peer:
    folder = install.peer_environment("vllm")
    environment = {
        "LD_PRELOAD": ":".join(map(str, folder.glob("lib/libiomp5.so"))),
        "PATH": f"{folder}/bin:{os.environ['PATH']}",
        "HF_HUB_OFFLINE": "1",
        "VLLM_CPU_KVCACHE_SPACE": "2",
        "VLLM_CPU_NUM_OF_RESERVED_CPU": "0",
        "VLLM_CPU_OMP_THREADS_BIND": ",".join(map(str, CORES)),
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
    }
    command = [folder / "bin/python", "-P", install.HERE / "vllm_driver.py", model]
    return Peer("vLLM", [*command, MAX_BATCH, MAX_LENGTH, *["--eager"] * eager], environment)


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
