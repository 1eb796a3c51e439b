"""Embeddings and reranking over HTTP, against sentence-transformers in its caller's process."""

import http.client
import json
import random
import re
import time
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from speed import install
from speed.drivers import BenchError, Peer, fresh_seeds, note
from speed.figures import Samples, Settings, in_turn, judged, print_table, ratios, spread
from speed.server_parts import DEADLINE_S, Server

# The most by which a number may differ, for a vector of length 1 and for a reranker's logit.
TOLERANCES = {"embed": 1e-5, "rerank": 1e-4}
MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": "embed",
    "intfloat/e5-small-v2": "embed",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "rerank",
}
QUERY_WORDS = (4, 16)

Call = dict[str, Any]


@dataclass(frozen=True)
class Load:
    title: str
    calls: int
    texts: int  # in each call
    words: tuple[int, int]  # in each text, at least and at most


LOADS = [
    Load("one short text at a time", 48, 1, QUERY_WORDS),
    Load("384 short texts", 1, 384, QUERY_WORDS),
    # With their word pieces they stay within all-MiniLM's 256 tokens, so nothing is cut.
    Load("64 passages", 1, 64, (120, 160)),
]


@cache
def prose() -> list[str]:
    """The plain words of this project's manual, in order."""
    pages = sorted(install.HERE.parents[1].glob("docs/*.md"))
    words = " ".join(page.read_text() for page in pages).split()
    return [word for word in words if re.fullmatch(r"[A-Za-z][a-z]*[,.]?", word)]


def make_calls(load: Load, task: str) -> list[Call]:
    """New ones each time, so that no cache has their answers."""
    source = random.Random(next(fresh_seeds))

    def text(least: int, most: int) -> str:
        start = source.randrange(len(prose()) - most)
        return " ".join(prose()[start : start + source.randint(least, most)])

    return [
        {"texts": [text(*load.words) for _ in range(load.texts)]}
        | ({"query": text(*QUERY_WORDS)} if task == "rerank" else {})
        for _ in range(load.calls)
    ]


def request(server: Server, connection: http.client.HTTPConnection, call: Call) -> list[Any]:
    if "query" in call:
        path, body = "/v1/rerank", {"query": call["query"], "documents": call["texts"]}
    else:
        path, body = "/v1/embeddings", {"input": call["texts"]}
    connection.request(
        "POST", path, json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    response = connection.getresponse()
    answer = json.load(response)
    if response.status != 200:
        raise server.failure(f"answered {answer}")
    if "query" not in call:
        return [item["embedding"] for item in answer["data"]]
    results = sorted(answer["results"], key=lambda result: result["index"])
    return [[result["relevance_score"]] for result in results]


def ask_lockstep(server: Server, calls: list[Call]) -> dict[str, Any]:
    """As the peer's driver answers. The time includes the client's own work on the JSON."""
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, DEADLINE_S)) as connection:
        start = time.perf_counter()
        rows = [row for call in calls for row in request(server, connection, call)]
        return {"seconds": time.perf_counter() - start, "rows": rows}


def ask_peer(peer: Peer, calls: list[Call]) -> dict[str, Any]:
    return peer.ask(json.dumps(calls))


def difference(ours: list[list[float]], theirs: list[list[float]], task: str) -> float:
    """The largest, which must be within the task's tolerance."""
    rows = zip(ours, theirs, strict=True)
    gaps = [abs(a - b) for row, other in rows for a, b in zip(row, other, strict=True)]
    if wrong := [gap for gap in gaps if not gap <= TOLERANCES[task]]:
        raise BenchError(f"Lockstep and sentence-transformers differ by {max(wrong):.2g}")
    return max(gaps)


def measure(server: Server, peer: Peer, load: Load, task: str, rounds: int) -> list[str]:
    contenders = [("ours", partial(ask_lockstep, server)), ("theirs", partial(ask_peer, peer))]
    rates: dict[str, Samples] = {"ours": [], "theirs": []}
    largest = 0.0
    for number in range(1 + rounds):
        # The untimed round is one of the peer's batches.
        calls = make_calls(load if number else replace(load, texts=min(load.texts, 32)), task)
        answers = {name: ask(calls) for name, ask in in_turn(contenders, number)}
        largest = max(largest, difference(answers["ours"]["rows"], answers["theirs"]["rows"], task))
        for name, answer in answers.items():
            rates[name].append(len(answer["rows"]) / answer["seconds"])
    ours, theirs = rates["ours"][1:], rates["theirs"][1:]
    return [spread(ours), spread(theirs), *judged(ratios(ours, theirs), 1), f"{largest:.0e}"]


def start_peer(folder: Path, task: str) -> Peer:
    python = install.peer_environment("sentence-transformers") / "bin/python"
    command = [python, "-P", install.HERE / "sentence_transformers_driver.py", folder, task]
    environment = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return Peer("sentence-transformers", command, environment)


def retrieval(settings: Settings) -> None:
    """embeddings and reranking over HTTP, against sentence-transformers in process"""
    download = import_module("huggingface_hub").snapshot_download
    rows = [["Model", "Load", "Lockstep", "sentence-transformers", "Ratio", "Target", "Difference"]]
    for name, task in MODELS.items():
        folder = Path(download(name, allow_patterns=["*.json", "model.safetensors"]))
        with Server(settings, folder) as server, start_peer(folder, task) as peer:
            server.await_ready()
            about = ask_peer(peer, [])
            note(f"{name}: sentence-transformers {about['version']}, {about['threads']} threads")
            for load in LOADS:
                cells = measure(server, peer, load, task, settings.rounds)
                rows.append([name.partition("/")[2], load.title, *cells])
    print_table("Embeddings and reranking: texts/s", rows)
