"""The parts that compare this build's router with an earlier one, given as --baseline."""

import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from routing import proxies
from routing.figures import Figures, Settings, judge
from routing.mock_parts import BODIES, ENDLESS, NS_PER_US
from routing.rig import BenchError, Outcome, Rig, Server, open_rig

THIS, BASELINE, CONTROL = "this build", "baseline", "baseline again"
ROUNDS = 15
# What two runs of one build may differ by. The control shows what they did.
NOISE = 1.05
BYTES_PER_TOKEN = 8
PROMPT_BYTES_PER_TOKEN = 4


@dataclass
class Contender:
    router: Server
    workers: list[Server]

    def count(self, metric: str) -> int:
        """Over the mock workers that live."""
        pages = [each.get("/metrics") for each in self.workers if each.process.poll() is None]
        pattern = re.compile(rf"^{metric}\S* (\d+)$".encode(), re.MULTILINE)
        return sum(int(value) for page in pages for value in pattern.findall(page))

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.router.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")


def start(rig: Rig, settings: Settings, name: str, plain: bool) -> Contender:
    workers = [rig.mock(plain) for _ in range(2)]
    build = settings.build if name == THIS else settings.baseline
    router = proxies.start_lockstep(rig, name, workers, "--policy=round-robin", build)
    contender = Contender(router, workers)

    def has_probed() -> bool:
        before = contender.count("mock:asked_for_ids_total")
        rig.load(router, "--once --stream --clients=8 --duration=60s")
        return contender.count("mock:asked_for_ids_total") - before == 8

    if plain and name == THIS:
        try:
            router.wait_until(has_probed, deadline_s=60)
        except BenchError as error:
            raise BenchError(f"the router does not ask for token ids: {error}") from error
    return contender


def load_with_ids(rig: Rig, contender: Contender, flags: str, streams: int) -> Outcome:
    before = contender.count("mock:asked_for_ids_total")
    outcome = rig.load(contender.router, f"{flags} --clients={streams}")
    asked = contender.count("mock:asked_for_ids_total") - before
    if contender.router.name == THIS and asked != streams:
        raise BenchError(f"the router asked for the token ids of {asked} of {streams} streams")
    return outcome


def check_recorded(contender: Contender, finish: Callable[[], Outcome], streams: int) -> None:
    """Kills a worker under a load. The other takes a stream over only if every id is right."""
    contender.workers[0].process.kill()
    contender.workers[0].process.wait()
    outcome = finish()
    if outcome.whole != streams or contender.count("mock:continued_tokens_total") == 0:
        raise BenchError(
            f"the router had not recorded the token ids: {outcome.whole} of {streams} streams were "
            f"whole. {outcome.first_failure}\n{contender.router.log.read_text()[-2000:]}"
        )


def wait_for_tokens(contender: Contender, goal: int) -> None:
    contender.router.wait_until(lambda: contender.count("vllm:generation_tokens_total") >= goal)


def check_short_streams(rig: Rig, contender: Contender, body_bytes: int) -> None:
    # The streams of an earlier load would add to the count of tokens.
    contender.router.wait_until(lambda: contender.count("vllm:num_requests_running") == 0)
    streams, before = 16, contender.count("vllm:generation_tokens_total")
    flags = f"--once --stream --clients={streams} --body-size={body_bytes} --duration=120s"
    finish = rig.start_load(contender.router, f"{flags} --tokens=100 --interval=20ms")
    wait_for_tokens(contender, before + 10 * streams)
    check_recorded(contender, finish, streams)


def compare(figures: Figures, measures: Sequence[str], limit: float) -> None:
    for measure in measures:
        figures.compare(THIS, [BASELINE], measure, limit)
        figures.compare(CONTROL, [BASELINE], measure, NOISE)


def foreign_events(settings: Settings) -> None:
    """CPU for an event from vLLM, whose token ids are recorded"""
    figures, streams, measure = Figures(), settings.count(1000), "CPU per event, µs"
    flags = f"{ENDLESS} --interval=50ms {settings.window(500)}"
    with open_rig(settings.build) as rig:
        contenders = [start(rig, settings, name, True) for name in (THIS, BASELINE, CONTROL)]
        for contender in settings.turns(contenders, ROUNDS):
            outcome = load_with_ids(rig, contender, flags, streams)
            figures.add(contender.router.name, measure, outcome.cpu_ns / outcome.events / NS_PER_US)
            time.sleep(0.2 * settings.scale)  # It still has the streams to close.
        check_short_streams(rig, contenders[0], BODIES["200 B"])
    figures.print(f"{streams:,} streams of 20 events/s from vLLM")
    compare(figures, [measure], 1.3)


def own_workers(settings: Settings) -> None:
    """CPU for an event and for a request, with Lockstep's workers"""
    figures, streams = Figures(), settings.count(1000)
    loads = {"Event": f"{ENDLESS} --clients={streams} --interval=50ms {settings.window(500)}"}
    for label, size in BODIES.items():
        loads[f"Request, {label}"] = f"--clients=32 --body-size={size} {settings.window(200)}"
    with open_rig(settings.build) as rig:
        routers = [start(rig, settings, name, False).router for name in (THIS, BASELINE, CONTROL)]
        for measure, flags in loads.items():
            for router in settings.turns(routers, ROUNDS):
                outcome = rig.load(router, flags)
                count = outcome.events or outcome.whole
                figures.add(router.name, measure, outcome.cpu_ns / count / NS_PER_US)
                time.sleep(0.2 * settings.scale * bool(outcome.events))
    figures.print("CPU with Lockstep's workers, µs")
    compare(figures, list(loads), NOISE)


def bytes_per_answer_token(settings: Settings) -> list[float]:
    """The growth of the router as its streams go on, at seven of their lengths."""
    streams, step, samples = 100, settings.count(500), []
    with open_rig(settings.build) as rig:
        contender = start(rig, settings, THIS, True)

        def sample(tokens: int) -> tuple[int, int]:
            wait_for_tokens(contender, tokens * streams)
            return contender.resident_bytes(), contender.count("vllm:generation_tokens_total")

        flags = f"--once --stream --clients={streams} --interval=4ms --duration=600s"
        finish = rig.start_load(contender.router, f"{flags} --tokens={13 * step + 300}")
        # By then the buffers that any stream has are as large as they get.
        first_bytes, first_tokens = sample(2 * step)
        for number in range(6, 13):
            size, tokens = sample(number * step)
            samples.append((size - first_bytes) / max(tokens - first_tokens, 1))
        check_recorded(contender, finish, streams)
    return samples


def bytes_per_long_stream(settings: Settings, name: str) -> float:
    streams, size = settings.count(400), BODIES["100 KB"]
    flags = f"{ENDLESS} --body-size={size} --interval=100ms {settings.window(300)}"
    with open_rig(settings.build) as rig:
        contender = start(rig, settings, name, True)
        few, more = (load_with_ids(rig, contender, flags, n) for n in (streams, 2 * streams))
        if name == THIS:
            check_short_streams(rig, contender, size)
    return (more.memory_bytes - few.memory_bytes) / streams


def token_memory(settings: Settings) -> None:
    """memory for each token of vLLM's that is held"""
    figures, measure = Figures(), "KB per stream, 100 KB"
    for name in settings.turns([THIS, BASELINE], 3):
        figures.add(name, measure, bytes_per_long_stream(settings, name) / 1000)
    figures.print("Resident memory with open streams from vLLM")
    pairs = zip(figures.rows[THIS][measure], figures.rows[BASELINE][measure], strict=True)
    tokens = BODIES["100 KB"] / PROMPT_BYTES_PER_TOKEN
    added = [(ours - theirs) * 1000 / tokens for ours, theirs in pairs]
    judge("bytes per token of a prompt, beyond the baseline", added, BYTES_PER_TOKEN)
    worst = max(bytes_per_answer_token(settings))
    judge("bytes per token of an answer, at the worst length", [worst], BYTES_PER_TOKEN)
