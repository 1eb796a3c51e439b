"""The parts that need a real tokenizer, and so use the default model from the hub."""

import http.client
import json
import os
import re
import socket
import subprocess
import time
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from speed import drivers
from speed.cases import CASES, Case
from speed.drivers import BenchError, Process, fresh_seeds
from speed.figures import Samples, Settings, in_turn, judged, print_table, ratios, spread
from speed.install import HERE
from speed.models import HEAD_SIZE, SHAPES

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEADLINE_S = 300
# Short prompts, so that nearly all steps only decode.
SERVED_CASES = [replace(CASES[name], input=16, output=64) for name in ("decode", "batch")]
MEMORY_TOKENS = 4096


@cache
def model_folder(name: str = MODEL) -> Path:
    download = import_module("huggingface_hub").snapshot_download
    return Path(download(name, allow_patterns=["*.json", "model.safetensors"]))


def read_url(url: str) -> str:
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=DEADLINE_S)) as connection:
        connection.request("GET", parts.path)
        return connection.getresponse().read().decode()


class Server(Process):
    """`lockstep serve`: a router, a worker and its rank."""

    def __init__(self, settings: Settings, model: Path, *flags: str) -> None:
        self.program = settings.build / "lockstep"
        with socket.create_server(("127.0.0.1", 0)) as placeholder:
            self.port = placeholder.getsockname()[1]
        command = [self.program, "serve", model, "--device=cpu", f"--port={self.port}", *flags]
        self.started = time.perf_counter()
        super().__init__("lockstep serve", command, {"LOCKSTEP_API_KEY": ""})

    def succeeds(self, path: str, body: dict[str, Any] | None = None) -> bool:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE_S)
        with suppress(ConnectionError):
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            return connection.getresponse().status == 200
        return False

    def worker_metrics(self) -> str:
        [worker] = json.loads(read_url(f"http://127.0.0.1:{self.port}/status"))["workers"]
        return read_url(f"{worker['url']}/metrics")

    def await_ready(self) -> float:
        """The seconds since it was started."""
        while not self.succeeds("/readyz"):
            if self.process.poll() is not None or time.perf_counter() > self.started + DEADLINE_S:
                raise self.failure("did not become ready")
            time.sleep(0.01)
        return time.perf_counter() - self.started

    def rate(self, case: Case) -> float:
        """From the median time for each token, as clients that stream see it."""
        command = [str(self.program), "bench", "serve", f"http://127.0.0.1:{self.port}", "--json"]
        command += [f"--requests={case.batch}", f"--concurrency={case.batch}"]
        command += [f"--input={case.input}", f"--output={case.output}", "--endpoint=completions"]
        command.append(f"--seed={next(fresh_seeds)}")
        report = subprocess.check_output(command, timeout=DEADLINE_S)
        return case.batch * 1000 / float(json.loads(report)["per_output_token_ms"]["p50"])


def serving(settings: Settings) -> None:
    """streams through the router and HTTP, against the bare engine"""
    rows = []
    with (
        Server(settings, model_folder()) as server,
        drivers.lockstep(server.program, model_folder()) as bare,
    ):
        server.await_ready()
        for case in SERVED_CASES:
            served: Samples = []
            direct: Samples = []
            for number in range(1 + 2 * settings.rounds):
                for rate, samples in in_turn([(server.rate, served), (bare.rate, direct)], number):
                    samples.append(rate(case))
            rows.append([case.title, *judged(ratios(served, direct)[1:], 0.95)])
    print_table("Served against bare", [["", "Ratio", "Target"], *rows])


def resident_bytes(pid: int) -> int:
    """Of a process and its descendants, with each shared page counted once."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    total = 1024 * int(re.findall(r"^Pss:\s+(\d+) kB", rollup, re.MULTILINE)[0])
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        total += sum(resident_bytes(int(child)) for child in children.read_text().split())
    return total


def footprint(settings: Settings) -> None:
    """the time until `lockstep serve` is ready, and the memory of all its processes"""
    shape = SHAPES["smollm2"]
    weight_bytes = (model_folder() / "model.safetensors").stat().st_size
    kv_bytes = MEMORY_TOKENS * shape.layers * shape.kv_heads * HEAD_SIZE * 2 * 2
    request = {"prompt": list(range(100, 100 + MEMORY_TOKENS)), "max_tokens": 1}
    seconds, idle, busy = [], [], []
    for number in range(1 + settings.rounds):
        with Server(settings, model_folder()) as server:
            seconds.append(server.await_ready())
            idle.append(resident_bytes(server.process.pid) / weight_bytes)
            if number == 0:
                if not server.succeeds("/v1/completions", request):
                    raise server.failure("refused a prompt")
                busy.append(resident_bytes(server.process.pid) / (weight_bytes + kv_bytes))
    rows = [
        ["seconds until ready", *judged(seconds[1:], 1, at_most=True)],
        ["memory / weights, when ready", *judged(idle, 1.15, at_most=True)],
        [f"memory / (weights + KV of {MEMORY_TOKENS:,} tokens)", *judged(busy, 1.15, at_most=True)],
    ]
    print_table("Start-up and memory", [["", "Measured", "Target"], *rows])


def tokenizing(settings: Settings) -> None:
    """this project's prose and code, against `tokenizers` on one thread"""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    definition, root = model_folder() / "tokenizer.json", HERE.parents[1]
    rows = []
    for title, pattern in [("prose", "docs/*.md"), ("code", "worker/engine/*.c")]:
        text = "".join(path.read_text() for path in sorted(root.glob(pattern)))
        ours, theirs = [], []
        for _ in range(settings.rounds):
            # Both start anew, since a text that they have seen is in their caches.
            lines = subprocess.check_output(
                [settings.build / "tests/tokenize", definition],
                input=json.dumps({"text": text, "special": False}).encode() + b"\n",
                timeout=DEADLINE_S,
            )
            answer = json.loads(lines.splitlines()[-1])
            tokenizer = import_module("tokenizers").Tokenizer.from_file(str(definition))
            start = time.perf_counter()
            [encoding] = tokenizer.encode_batch_fast([text], add_special_tokens=False)
            theirs.append(len(text.encode()) / 1e6 / (time.perf_counter() - start))
            ours.append(len(text.encode()) / 1e6 / answer["seconds"])
            if answer["ids"] != encoding.ids:
                raise BenchError(f"the two tokenizers disagree on {pattern}")
        rows.append([title, spread(ours), spread(theirs), *judged(ratios(ours, theirs), 1)])
    print_table("Tokenizing: MB/s", [["", "Lockstep", "tokenizers", "Ratio", "Target"], *rows])
