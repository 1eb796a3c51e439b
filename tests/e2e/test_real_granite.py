"""Published Granite models: against transformers, and through `lockstep serve`."""

import contextlib
import functools
import json
import os
import shutil
import signal
import statistics
from pathlib import Path

import checkpoints
import openai
import pytest
from huggingface_hub import snapshot_download
from paths import ROOT
from servers import CHAT
from test_numerics import largest_error
from test_serve import Serve
from tokenizers import Tokenizer

pytestmark = [pytest.mark.hub, pytest.mark.release]

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
LIMIT = 0.05  # as for SmolLM2
WEATHER = {
    "name": "get_weather",
    "description": "Get the current weather in a city",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}


def download(model):
    return Path(snapshot_download(model, allow_patterns=["*.json", "model.safetensors"]))


@pytest.fixture(scope="module")
def folder():
    return download(MODEL)


@pytest.fixture(autouse=True)
def free_the_reference():
    yield
    checkpoints.load.cache_clear()


def licence(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return tokenizer.encode(" ".join((ROOT / "LICENSE").read_text().split())).ids


@contextlib.contextmanager
def worker_of(fleet, folder, tp):
    flags = [f"--tp={tp}", "--threads=1", "--kv-cache-size=64MiB"]
    with contextlib.closing(fleet.worker(*flags, model=folder)) as worker:
        yield worker


def test_it_matches_transformers_except_after_a_tie_between_experts(fleet, folder, monkeypatch):
    """Rounding decides such a tie, in transformers too, and that moves the rest of the passage."""
    # The TP sizes mostly give the same tokens, and the reference is the slow side.
    reference = functools.cache(checkpoints.reference_logprobs)
    monkeypatch.setattr(
        checkpoints, "reference_logprobs", lambda path, ids, half: reference(path, tuple(ids), half)
    )
    tokens = licence(folder)
    for tp in [1, 2, 3]:
        with worker_of(fleet, folder, tp) as worker:
            passages = [tokens[start : start + 10] for start in range(0, 140, 20)]
            errors = [largest_error(worker, folder, each, generated=2) for each in passages]
        assert statistics.median(errors) < LIMIT


def test_it_matches_everywhere_if_all_experts_are_chosen(fleet, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "model", copy_function=os.symlink)
    config = json.loads((folder / "config.json").read_text())
    (copy / "config.json").unlink()
    config["num_experts_per_tok"] = config["num_local_experts"]
    (copy / "config.json").write_text(json.dumps(config))
    with worker_of(fleet, copy, 2) as worker:
        assert largest_error(worker, copy, licence(folder)[:150], generated=10) < LIMIT


def test_a_dense_granite_4_matches_transformers(fleet):
    folder = download("ibm-granite/granite-4.0-350m")
    with worker_of(fleet, folder, 2) as worker:
        error = largest_error(worker, folder, licence(folder)[:150], generated=10)
    # Rounding its keys and values moves transformers itself by 0.05 on this model. A rounded
    # reference is no closer: an error of 1e-7 in its input moves that by as much again.
    assert error < 2 * LIMIT


@pytest.fixture(scope="module")
def served(tmp_path_factory, folder):
    flags = [MODEL, "--dp=2", "--tp=2", "--kv-cache-size=64MiB", "--stall-timeout=10s"]
    serve = Serve(tmp_path_factory.mktemp("serve") / "log", flags)
    with contextlib.ExitStack() as stack:
        stack.callback(serve.process.communicate)
        stack.callback(serve.process.kill)
        yield serve.ready()


def ask(served, messages, **fields):
    client = openai.OpenAI(base_url=f"{served.url}/v1", api_key="none")
    answer = client.chat.completions.create(
        model=MODEL, messages=messages, temperature=0, max_tokens=100, **fields
    )
    return answer.choices[0]


def test_it_answers(served):
    choice = ask(served, [{"role": "user", "content": "What is the capital of France?"}], stop=".")
    assert "Paris" in choice.message.content


def test_it_calls_a_tool_and_reads_the_result(served):
    tools = [{"type": "function", "function": WEATHER}]
    messages = [{"role": "user", "content": "What is the weather in Boston right now?"}]
    choice = ask(served, messages, tools=tools)
    assert choice.finish_reason == "tool_calls", choice
    [call] = choice.message.tool_calls
    assert call.function.name == "get_weather"
    assert json.loads(call.function.arguments) == {"city": "Boston"}
    result = {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 17}'}
    choice = ask(served, [*messages, choice.message, result], tools=tools)
    assert "17" in choice.message.content and choice.finish_reason == "stop"


def test_an_answer_survives_a_frozen_rank(served):
    body = {
        "model": MODEL,
        "messages": [{"role": "user", "content": "Tell me a story."}],
        "seed": 1,
        "max_tokens": 100,
        "ignore_eos": True,
        "stream": True,
    }
    expected = served.request(CHAT, body).answer()
    call = served.request(CHAT, body).read_events(5)
    [victim] = [worker for worker in served.workers() if worker["in_flight"]]
    os.kill(victim["status"]["ranks"][1]["pid"], signal.SIGSTOP)
    assert call.answer() == expected
    assert "rank 1" in served.log.read_text()
