"""The checkpoint that `tests/gpu/run --model` names, on one GPU. transformers must load it too."""

import os
import signal
from pathlib import Path

import pytest
from test_cuda_models import BF16, TOLERANCE, ask, error_ratio
from test_gpu_models import FLAGS
from tokenizers import Tokenizer

FOLDER = Path(os.environ["LOCKSTEP_GPU_MODEL"])
IS_REHEARSAL = bool(os.environ.get("LOCKSTEP_GPU_REHEARSAL"))
TEXTS = [
    "The river rises in the hills north of the town, and for its first ten miles it is little more "
    "than a stream. Below the old mill it is joined by two others, and from there on it is wide "
    "enough for the barges that once carried grain and timber down to the coast.",
    "def is_prime(number):",
    "One, two, three,",
]


@pytest.fixture(scope="module")
def worker(module_fleet):
    return module_fleet.worker(
        *FLAGS, "--max-num-batched-tokens=128", "--dtype=bfloat16", model=FOLDER
    )


def test_matches_transformers(worker):
    tokenizer = Tokenizer.from_file(str(FOLDER / "tokenizer.json"))
    prompts = [tokenizer.encode(text).ids for text in TEXTS]
    choices = ask(worker, prompts, 16).json()["choices"]
    assert worker.incidents() == []
    assert error_ratio(list(zip(prompts, choices, strict=True)), FOLDER, BF16) < TOLERANCE


def test_answers_after_a_frozen_rank(worker):
    os.kill(worker.rank_pids()[0], signal.SIGSTOP)
    call = worker.complete([5, 6, 7], max_tokens=4)
    assert worker.wait_for_incident()["reason"] == "rank_stalled"
    call.leave()
    question = "What is the capital of France? Answer in one word."
    call = worker.ready().chat(question, temperature=0, max_tokens=4 if IS_REHEARSAL else 400)
    text = call.json()["choices"][0]["message"]["content"]
    print(text)
    # The rehearsal's model has random weights.
    assert text and (IS_REHEARSAL or "Paris" in text)
