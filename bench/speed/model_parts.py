"""The parts on mixtures of experts, quantised weights and windows."""

import json
import math
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from speed import drivers, models
from speed.cases import CASES
from speed.drivers import Engine
from speed.figures import Samples, Settings, in_turn, judged, print_table, ratios, spread
from speed.server_parts import Server, model_folder, resident_bytes

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
QUANTIZATIONS = ["fp8", "int8", "int4"]
# For a matrix of so many columns, as docs/quantization.md gives them.
BYTES_PER_ROW = {
    "fp8": lambda columns: columns + 4,
    "int8": lambda columns: columns + 2 * math.ceil(columns / 128),
    "int4": lambda columns: columns / 2 + 2 * math.ceil(columns / 32),
}
MEMORY_TARGET = 1.15
PROMPT_TOKENS = 2048
WINDOW_PROMPT_TOKENS = 8000
ANSWER_TOKENS = 32
STEP_TOKENS = 256
PAGE_TOKENS = 16


def experts(settings: Settings) -> None:
    """the real Granite mixture against the machine's limits, and quantised against 16 bits"""
    program, model = settings.build / "lockstep", model_folder(GRANITE)
    cases = [case for case in settings.cases if case != CASES["long"]]
    rows, gains = [], []
    with ExitStack() as stack:
        plain = stack.enter_context(drivers.lockstep(program, model))
        engines = [plain] + [
            stack.enter_context(drivers.lockstep(program, model, f"--quantization={name}"))
            for name in QUANTIZATIONS
        ]
        for case in cases:
            rates: dict[Engine, Samples] = {engine: [] for engine in engines}
            shares: Samples = []
            for engine in engines:
                engine.run(case)
            for number in range(settings.rounds):
                for engine in in_turn(engines, number):
                    if engine is plain:
                        plain.ask("limits")
                    figures = engine.run(case)
                    rates[engine].append(figures[f"{case.phase}_tokens_per_s"])
                    if engine is plain:
                        shares.append(figures[f"{case.phase}_percent_of_{case.limit}"])
            target = 75 if case == CASES["decode"] else None
            rows.append([case.title, spread(rates[plain]), case.limit, *judged(shares, target)])
            gains.append(
                [case.title, *(spread(ratios(rates[e], rates[plain])) for e in engines[1:])]
            )
    print_table("Granite", [["", "Tokens/s", "Limit", "% of it", "Target"], *rows])
    print_table("Granite with --quantization, against 16 bits", [["", *QUANTIZATIONS], *gains])


def stored_bytes(folder: Path, quantization: str | None = None) -> float:
    """With a quantization, what the checkpoint would take if it were stored in that form."""
    total = 0.0
    has_experts = any("router" in name for name in models.index_of(folder))
    for name, tensor in models.index_of(folder).items():
        *rows, columns = tensor["shape"]
        if quantization and rows and ".layers." in name and "router" not in name:
            is_kept_wider = quantization == "int4" and has_experts and "self_attn" in name
            total += math.prod(rows) * BYTES_PER_ROW["int8" if is_kept_wider else quantization](
                columns
            )
        else:
            total += tensor["data_offsets"][1] - tensor["data_offsets"][0]
    return total


def kv_bytes(folder: Path, layers: int, tokens: int) -> int:
    config = json.loads((folder / "config.json").read_text())
    head_size = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    return int(layers * tokens * config["num_key_value_heads"] * head_size * 2 * 2)


def complete(server: Server, prompt_tokens: int) -> None:
    prompt = list(range(100, 100 + prompt_tokens))
    request = {"prompt": prompt, "max_tokens": ANSWER_TOKENS, "ignore_eos": True}
    if not server.succeeds("/v1/completions", request):
        raise server.failure("refused a prompt")


def weights_rows(
    settings: Settings, title: str, folder: Path, quantization: str | None
) -> list[list[str]]:
    weights = stored_bytes(folder, quantization)
    layers = json.loads((folder / "config.json").read_text())["num_hidden_layers"]
    in_use = weights + kv_bytes(folder, layers, PROMPT_TOKENS + ANSWER_TOKENS)
    flags = [f"--quantization={quantization}"] if quantization else []
    with Server(settings, folder, *flags) as server:
        server.await_ready()
        idle = resident_bytes(server.process.pid)
        complete(server, PROMPT_TOKENS)
        busy = resident_bytes(server.process.pid)
    return [
        memory_row(f"{title}, when ready", idle, weights),
        memory_row(f"{title}, after {PROMPT_TOKENS:,} tokens", busy, in_use),
    ]


def memory_row(title: str, taken: float, needed: float, target: float = MEMORY_TARGET) -> list[str]:
    verdict = judged([taken / needed], target, at_most=True)[1]
    return [title, f"{taken / 1e6:,.1f}", f"{needed / 1e6:,.1f}", f"{taken / needed:.2f}", verdict]


def window_rows(settings: Settings, folder: Path) -> list[list[str]]:
    """One long sequence. Its pages are counted while it runs, and the memory afterwards."""
    config = json.loads((folder / "config.json").read_text())
    windowed = config["layer_types"].count("sliding_attention")
    full = config["layer_types"].count("full_attention")
    # A window may begin anywhere in a page, and a step end anywhere in one.
    tokens = config["sliding_window"] + STEP_TOKENS + PAGE_TOKENS
    bound = kv_bytes(folder, windowed, tokens)
    in_use = (
        stored_bytes(folder) + bound + kv_bytes(folder, full, WINDOW_PROMPT_TOKENS + ANSWER_TOKENS)
    )
    pattern = r'^lockstep_kv_cache_held_bytes\{[^}]*part="window"[^}]*\} (\S+)$'
    most = 0.0
    flag = f"--max-num-batched-tokens={STEP_TOKENS}"
    with Server(settings, folder, flag) as server, ThreadPoolExecutor(1) as threads:
        server.await_ready()
        answer = threads.submit(complete, server, WINDOW_PROMPT_TOKENS)
        while not answer.done():
            most = max(
                [most, *map(float, re.findall(pattern, server.worker_metrics(), re.MULTILINE))]
            )
            time.sleep(0.02)
        answer.result()
        if most == 0:
            raise server.failure("showed no pages of a window")
        busy = resident_bytes(server.process.pid)
    title = f"Gemma 3 shape, {WINDOW_PROMPT_TOKENS:,} tokens"
    return [
        memory_row(title, busy, in_use),
        memory_row(f"{title}: its windows' pages, at most", most, bound, 1),
    ]


def with_tokenizer(source: Path, parent: str) -> Path:
    """A folder of links to random weights, and to a tokenizer whose ids they cover."""
    folder = Path(parent) / source.name
    folder.mkdir()
    files = [source / "config.json", source / "model.safetensors"]
    for file in [*files, *model_folder().glob("tokenizer*.json")]:
        (folder / file.name).symlink_to(file)
    return folder


def memory(settings: Settings) -> None:
    """all processes of `lockstep serve`, against the stored weights and the cache in use"""
    granite = model_folder(GRANITE)
    rows = weights_rows(settings, "Granite", granite, None)
    for name in ("fp8", "int4"):
        rows += weights_rows(settings, f"Granite, --quantization {name}", granite, name)
    with tempfile.TemporaryDirectory() as parent:
        gptq = with_tokenizer(models.gptq_folder_of(models.SHAPES["qwen2.5"]), parent)
        rows += weights_rows(settings, "Qwen2.5-0.5B shape, GPTQ", gptq, None)
        rows += window_rows(settings, with_tokenizer(models.windowed_folder(), parent))
    print_table("Memory", [["", "Taken (MB)", "Needed (MB)", "Ratio", "Target"], *rows])
