"""Log-probabilities against those of transformers in float32."""

import random

import checkpoints
import pytest
import torch
from paths import ROOT, default_model_folder
from tokenizers import Tokenizer

# Keys and values are held as float16. See test_the_tolerance_is_the_caches_precision.
TOLERANCE = 0.02
NAMES = [name for name in checkpoints.ARCHITECTURES if name != "tiny"]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folders = {}

    def get(name):
        if name not in folders:
            shard_size = "300KB" if name.startswith("llama3") else "1GB"
            folders[name] = checkpoints.write(tmp_path_factory.mktemp(name), name, 1, shard_size)
        return folders[name]

    return get


def random_prompt(length=150):
    generator = random.Random(7)
    return [generator.randrange(1400) for _ in range(length)]


def token_id(name):
    return int(name.removeprefix("token_id:"))


def largest_error(server, folder, prompt, generated=30, half_cache=False):
    """Over the given and the five best tokens at every position, of prefill and of decode."""
    logprobs = server.complete(
        prompt,
        max_tokens=generated,
        echo=True,
        logprobs=5,
        seed=1,
        ignore_eos=True,
        return_tokens_as_token_ids=True,
    ).json()["choices"][0]["logprobs"]
    tokens = [token_id(name) for name in logprobs["tokens"]]
    assert tokens[: len(prompt)] == prompt and len(tokens) == len(prompt) + generated
    reference = checkpoints.reference_logprobs(folder, tokens, half_cache)
    errors = []
    for position in range(1, len(tokens)):
        expected = reference[position - 1]
        top = logprobs["top_logprobs"][position]
        errors.append(logprobs["token_logprobs"][position] - expected[tokens[position]])
        errors += [value - expected[token_id(name)] for name, value in top.items()]
        errors.append(max(top.values()) - expected.max())
    error = torch.tensor(errors).abs().max().item()
    print(f"largest error: {error:.5f}")
    return error


@pytest.mark.parametrize("tp", [1, 2, 3, 4])
@pytest.mark.parametrize("name", NAMES)
def test_every_architecture_at_every_tp_size(fleet, checkpoint, name, tp):
    folder = checkpoint(name)
    worker = fleet.worker(f"--tp={tp}", "--max-num-batched-tokens=100", model=folder)
    assert largest_error(worker, folder, random_prompt()) < TOLERANCE


def test_one_rank_for_each_head(fleet, checkpoint):
    folder = checkpoint("llama3.2")
    assert largest_error(fleet.worker("--tp=9", model=folder), folder, random_prompt()) < TOLERANCE


@pytest.mark.parametrize("name", NAMES)
def test_the_logits_are_peaked(checkpoint, name):
    best = checkpoints.reference_logprobs(checkpoint(name), random_prompt()).max(-1).values
    assert best.exp().median() > 0.25


@pytest.mark.slow
def test_the_tolerance_is_the_caches_precision(checkpoint, monkeypatch):
    """Rounding only its keys and values moves transformers itself about as far."""
    from transformers import DynamicCache

    prompt = random_prompt()
    exact = {name: checkpoints.reference_logprobs(checkpoint(name), prompt) for name in NAMES}
    update = DynamicCache.update

    def rounded_update(cache, keys, values, *rest, **options):
        return update(cache, keys.half().float(), values.half().float(), *rest, **options)

    monkeypatch.setattr(DynamicCache, "update", rounded_update)
    errors = [
        (checkpoints.reference_logprobs(checkpoint(name), prompt) - exact[name]).abs().max()
        for name in NAMES
    ]
    print(f"rounding alone: {max(errors):.5f}")
    assert max(errors) > TOLERANCE / 2


@pytest.mark.parametrize("fault", ["bad_rope", "bad_heads"])
def test_a_planted_fault_fails(fleet, checkpoint, fault):
    folder = checkpoint("llama3.2")
    worker = fleet.worker("--tp=2", model=folder, faulty=True)
    assert largest_error(worker, folder, random_prompt()) < TOLERANCE
    fleet.inject(fault)
    assert largest_error(worker, folder, random_prompt()) > 10 * TOLERANCE


def test_weights_can_be_held_in_a_wider_type(fleet, checkpoint):
    folder = checkpoint("llama3")
    worker = fleet.worker("--dtype=float32", model=folder)
    assert largest_error(worker, folder, random_prompt()) < TOLERANCE
    assert "float32" in worker.log()


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize("tp", [1, 2])
def test_the_real_model(fleet, tp):
    folder = default_model_folder()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    licence = (ROOT / "LICENSE").read_text()
    prompt = tokenizer.encode(f"<|im_start|>user\nSum up: {' '.join(licence.split())}").ids[:600]
    assert largest_error(fleet.worker(f"--tp={tp}", model=folder), folder, prompt) < 0.05
