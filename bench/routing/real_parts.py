"""The parts that put Lockstep's router in front of real workers, with the default model."""

import asyncio
import json
import random
import re
import statistics
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field

from routing import proxies
from routing.figures import Figures, Settings
from routing.rig import CORES, DEADLINE_S, BenchError, Json, Rig, Server, open_rig

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KV_BYTES_PER_TOKEN = 30 * 2 * 3 * 64 * 2  # layers, keys and values, heads, their size, bfloat16
DOWNLOAD_DEADLINE_S = 1800
# Each is one token.
WORDS = """time year people way day man thing woman life child world school state family student
group country problem hand part place case week company system program question work number night
point home water room mother area money story fact month book eye job word business side kind head
house service friend father power hour game line end member law car city name team minute idea"""

CACHE_WORKERS = 4
CACHE_SHARE = 0.4  # of a workload's tokens, that one worker's cache holds
CACHE_CLIENTS = 2
SYSTEM_PROMPTS, SYSTEM_WORDS, QUESTION_WORDS = 16, 256, 12
CONVERSATIONS, TURNS, OPENING_WORDS, ANSWER_TOKENS = 12, 6, 256, 4
TEMPLATE_TOKENS = 5  # round each message

OVERLOAD_WORKERS, OVERLOAD_SLOTS, OVERLOAD_WAITING = 2, 16, 4
PATIENCE_S = 8


@dataclass
class Answer:
    sent_s: float
    token_times_s: list[float] = field(default_factory=list)
    text: str = ""
    usage: Json = field(default_factory=dict)
    ending: str = "abandoned"  # or "whole", or an HTTP status


async def read_events(reader: asyncio.StreamReader, answer: Answer) -> None:
    status = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
    if status != "200":
        answer.ending = status
        return
    async for line in reader:
        if line.startswith(b"data: [DONE]"):
            answer.ending = "whole"
            return
        event = json.loads(line[6:]) if line.startswith(b"data: ") else {}
        answer.usage = event.get("usage") or answer.usage
        for choice in event.get("choices", []):
            if text := choice.get("text") or choice.get("delta", {}).get("content"):
                answer.text += text
                answer.token_times_s.append(time.monotonic())
    raise BenchError(f"a stream ended early, after {answer.text!r}")


async def ask(router: Server, request: Json, patience_s: float) -> Answer:
    options = {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True}
    body = json.dumps({"model": MODEL, "temperature": 0} | options | request).encode()
    path = b"/v1/chat/completions" if "messages" in request else b"/v1/completions"
    answer = Answer(time.monotonic())
    reader, writer = await asyncio.open_connection("127.0.0.1", router.port)
    # HTTP/1.0 has no chunks to take apart.
    head = b"POST %s HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    writer.write(head % (path, len(body)) + body)
    try:
        await asyncio.wait_for(read_events(reader, answer), patience_s)
    except TimeoutError:
        pass
    finally:
        writer.close()
    return answer


def start_workers(rig: Rig, count: int, flags: str) -> list[Server]:
    command = [str(rig.build / "lockstep"), "worker", MODEL, "--device=cpu", *flags.split()]
    command += ["--enable-prompt-tokens-details", f"--threads={max(1, len(CORES) // count)}"]

    def start() -> Server:
        worker = rig.start_listening("a worker", command)
        worker.wait_until(lambda: bool(worker.get("/readyz")), DOWNLOAD_DEADLINE_S)
        return worker

    return [start() for _ in range(count)]


def say(role: str, generator: random.Random, count: int) -> Json:
    return {"role": role, "content": " ".join(generator.choices(WORDS.split(), k=count))}


async def chat(router: Server, messages: list[Json]) -> Answer:
    answer = await ask(router, {"messages": messages, "max_tokens": ANSWER_TOKENS}, DEADLINE_S)
    if answer.ending != "whole":
        raise BenchError(f"a chat ended as: {answer.ending}")
    return answer


async def chat_all(router: Server, chats: Sequence[list[Json]]) -> list[Answer]:
    clients = asyncio.Semaphore(CACHE_CLIENTS)

    async def take_turn(messages: list[Json]) -> Answer:
        async with clients:
            return await chat(router, messages)

    return await asyncio.gather(*map(take_turn, chats))


async def use_system_prompts(router: Server, generator: random.Random) -> list[Answer]:
    """Each request is a new user of one of the prompts. The first ones only fill the caches."""
    prompts = [say("system", generator, SYSTEM_WORDS) for _ in range(SYSTEM_PROMPTS)]
    filling = generator.sample(prompts * 2, 2 * SYSTEM_PROMPTS)
    order = filling + generator.choices(prompts, k=3 * SYSTEM_PROMPTS)
    chats = [[prompt, say("user", generator, QUESTION_WORDS)] for prompt in order]
    return (await chat_all(router, chats))[len(filling) :]


async def hold_conversations(router: Server, generator: random.Random) -> list[Answer]:
    """All share a system prompt, and go on in random order. Every turn counts, the first too."""
    system = say("system", generator, 4 * QUESTION_WORDS)
    chats = [[system, say("user", generator, OPENING_WORDS)] for _ in range(CONVERSATIONS)]
    answers: list[Answer] = []
    for _ in range(TURNS):
        generator.shuffle(chats)
        answers += await chat_all(router, chats)
        for messages, answer in zip(chats, answers[-CONVERSATIONS:], strict=True):
            messages.append({"role": "assistant", "content": answer.text})
            messages.append(say("user", generator, QUESTION_WORDS))
    return answers


Workload = Callable[[Server, random.Random], Coroutine[None, None, list[Answer]]]


def compare_policies(settings: Settings, title: str, workload: Workload, tokens: int) -> None:
    figures, measure = Figures(), "median first token, ms"
    cache_tokens = round(tokens * CACHE_SHARE)
    flags = f"--kv-cache-size={cache_tokens * KV_BYTES_PER_TOKEN} --max-model-len=1024"
    with open_rig(settings.build) as rig:
        workers = start_workers(rig, CACHE_WORKERS, flags)
        policies = ["round-robin", "cache-aware"]
        routers = [proxies.start_lockstep(rig, p, workers, f"--policy={p}") for p in policies]
        # Every run has words of its own, so none gains from what another left in the caches.
        for seed, router in enumerate(settings.turns(routers, 3)):
            answers = asyncio.run(workload(router, random.Random(seed)))
            delays_ms = [1000 * (a.token_times_s[0] - a.sent_s) for a in answers if a.text]
            cached = sum(a.usage["prompt_tokens_details"]["cached_tokens"] for a in answers)
            share = cached / sum(a.usage["prompt_tokens"] for a in answers)
            figures.add(router.name, measure, statistics.median(delays_ms))
            figures.add(router.name, "mean, ms", statistics.mean(delays_ms))
            figures.add(router.name, "prompt tokens cached, %", 100 * share)
    figures.print(f"{title}: {tokens:,} tokens, {CACHE_WORKERS} caches of {cache_tokens:,}")
    figures.compare("cache-aware", ["round-robin"], measure, 0.5)


def system_prompts(settings: Settings) -> None:
    """time to first token for many users of a few system prompts"""
    tokens = SYSTEM_PROMPTS * (SYSTEM_WORDS + QUESTION_WORDS + ANSWER_TOKENS + 3 * TEMPLATE_TOKENS)
    compare_policies(settings, f"{SYSTEM_PROMPTS} system prompts", use_system_prompts, tokens)


def conversations(settings: Settings) -> None:
    """time to first token in long conversations"""
    turn_tokens = QUESTION_WORDS + ANSWER_TOKENS + 2 * TEMPLATE_TOKENS
    tokens = CONVERSATIONS * (OPENING_WORDS + TURNS * turn_tokens)
    compare_policies(settings, f"{CONVERSATIONS} conversations", hold_conversations, tokens)


class Crowd:
    """Clients that leave when their patience ends. Only a whole answer is of use to one."""

    def __init__(self, router: Server, seed: int, settle_s: float, window_s: float) -> None:
        self.router = router
        self.generator = random.Random(seed)
        self.answers: list[Answer] = []
        self.onset_s = time.monotonic()
        self.start_s = self.onset_s + settle_s
        self.end_s = self.start_s + window_s
        self.in_flight: list[float] = []

    def is_wanted(self) -> bool:
        """The load lasts until the fate of every request sent before the window's end is known."""
        return min(self.in_flight, default=time.monotonic()) < self.end_s

    async def ask(self) -> None:
        prompt = say("user", self.generator, 32)["content"]
        request = {"prompt": prompt, "max_tokens": self.generator.randint(16, 48)}
        self.in_flight.append(sent_s := time.monotonic())
        self.answers.append(await ask(self.router, request, PATIENCE_S))
        self.in_flight.remove(sent_s)

    async def keep_full(self) -> None:
        async def client() -> None:
            while self.is_wanted():
                await self.ask()

        places = OVERLOAD_WORKERS * (OVERLOAD_SLOTS + OVERLOAD_WAITING // 2)
        await asyncio.gather(*(client() for _ in range(places)))

    async def arrive(self, rate: float) -> None:
        tasks, due_s = [], time.monotonic()
        while self.is_wanted():
            due_s += self.generator.expovariate(rate)
            await asyncio.sleep(due_s - time.monotonic())
            tasks.append(asyncio.create_task(self.ask()))
        for task in tasks:
            if task.done():
                task.result()
            task.cancel()

    def useful_rate(self, from_s: float) -> float:
        """Whole answers a second. Each counts by the share of its tokens made from then on."""
        whole = [a.token_times_s for a in self.answers if a.ending == "whole" and a.text]
        inside = (sum(from_s <= t < self.end_s for t in ts) / len(ts) for ts in whole)
        return sum(inside) / (self.end_s - from_s)

    def record(self, figures: Figures, row: str) -> None:
        sent = [a for a in self.answers if self.start_s <= a.sent_s < self.end_s]
        times_s = [a.token_times_s[-1] - a.sent_s for a in sent if a.ending == "whole" and a.text]
        figures.add(row, "offered/s", len(sent) / (self.end_s - self.start_s))
        figures.add(row, "useful/s", self.useful_rate(self.start_s))
        figures.add(row, "useful/s since the onset", self.useful_rate(self.onset_s))
        figures.add(row, "median answer, s", statistics.median(times_s or [PATIENCE_S]))
        for measure, ending in [("refused, %", r"\d+"), ("abandoned, %", "abandoned")]:
            count = sum(bool(re.fullmatch(ending, answer.ending)) for answer in sent)
            figures.add(row, measure, 100 * count / max(len(sent), 1))


def overload(settings: Settings) -> None:
    """useful throughput at ten times capacity"""
    figures, window_s = Figures(), 10 * settings.scale
    flags = f"--max-num-seqs={OVERLOAD_SLOTS} --max-waiting-seqs={OVERLOAD_WAITING}"
    with open_rig(settings.build) as rig:
        workers = start_workers(rig, OVERLOAD_WORKERS, flags)
        for seed in range(settings.rounds or 3):
            router = proxies.start_lockstep(rig, "the router", workers, "")
            peak = Crowd(router, 2 * seed, 3, window_s)
            asyncio.run(peak.keep_full())
            peak.record(figures, "peak")
            if any(answer.ending != "whole" for answer in peak.answers):
                raise BenchError(f"even at capacity, not every answer came within {PATIENCE_S} s")
            # The window opens once clients have begun to leave, and the router could notice.
            flood = Crowd(router, 2 * seed + 1, PATIENCE_S + 4, window_s)
            asyncio.run(flood.arrive(10 * peak.useful_rate(peak.start_s)))
            flood.record(figures, "ten times")
            router.process.kill()
    figures.print(f"Overload, with clients that leave after {PATIENCE_S} s")
    figures.compare("ten times", ["peak"], "useful/s", 0.9, at_least=True)
    # On a busy machine the clients fall behind, and the line above then says little.
    figures.compare("ten times", ["peak"], "offered/s", 9, at_least=True)
