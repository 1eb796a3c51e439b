"""Models that embed or score on the CUDA back end, emulated, against transformers."""

import random

import encoder_checkpoints as models
import pytest
import torch
from gpu_machines import machine, needs_emulator
from test_cuda_models import BF16, F16, TOLERANCE, graphs_replayed, start
from tokenizers import Tokenizer
from transformers import AutoModel

pytestmark = [needs_emulator, pytest.mark.slow]
release = pytest.mark.release
WORDS = ["the", "river", "rises", "in", "hills", "north", "of", "a", "town", "and", "is", "wide"]
QUERY = " ".join(WORDS[:2])


def write(folder, name, pooling, **settings):
    """A scorer has no pooling."""
    models.write(folder, name, **settings)
    return models.add_modules(folder, pooling, normalize=False) if pooling else folder


def texts_of(folder, lengths):
    """Each has at least so many tokens, and no more words than that takes."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    source = random.Random(1)
    for length in lengths:
        text = source.choice(WORDS)
        while len(tokenizer.encode(text)) < length:
            text += " " + source.choice(WORDS)
        yield text


def reference(folder, texts, pooling, dtype):
    auto_class = AutoModel if pooling else models.SCORER
    model = auto_class.from_pretrained(folder, dtype=dtype, attn_implementation="eager")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    has_types = getattr(model.config, "type_vocab_size", 1) > 1
    rows = []
    for text in texts:
        encoding = tokenizer.encode(text) if pooling else tokenizer.encode(QUERY, text)
        types = {"token_type_ids": torch.tensor([encoding.type_ids])} if has_types else {}
        with torch.no_grad():
            output = model(torch.tensor([encoding.ids]), **types)[0][0].float()
        rows.append(models.POOLINGS[pooling](output) if pooling else output)
    return torch.stack(rows)


def check(worker, folder, pooling, dtype, longest=66):
    """The first text fills more than a tile, and the others share steps."""
    texts = list(texts_of(folder, [longest, 1, 17, 5, 6, 7, 8]))
    exact = reference(folder, texts, pooling, torch.float32)
    if pooling:
        body = worker.call("/v1/embeddings", {"input": texts}).json()
        ours = torch.tensor([entry["embedding"] for entry in body["data"]])
        theirs = reference(folder, texts, pooling, getattr(torch, dtype))
        assert (ours - exact).norm() / (theirs - exact).norm() < TOLERANCE
    else:
        request = {"text_1": QUERY, "text_2": texts, "use_activation": False}
        body = worker.call("/v1/score", request).json()
        ours = torch.tensor([[entry["score"]] for entry in body["data"]])
        # So few numbers give no steady ratio to the error of transformers.
        limit = 8 * torch.finfo(getattr(torch, dtype)).eps
        assert (ours - exact).abs().max() < limit < exact.std() / 2
    assert worker.incidents() == []


@pytest.mark.parametrize(
    ("name", "pooling", "tp", "dtype"),
    [
        ("bert", "mean", 2, F16),
        ("qwen3", "lasttoken", 1, BF16),
        pytest.param("bert-scorer", None, 1, F16, marks=release),
        pytest.param("bert-masked", "cls", 1, BF16, marks=release),
        pytest.param("xlm-roberta", "max", 4, BF16, marks=release),
        pytest.param("xlm-roberta-scorer", None, 2, F16, marks=release),
        pytest.param("qwen3", "mean", 2, F16, marks=release),
        pytest.param("qwen3-scorer", None, 1, F16, marks=release),
    ],
)
def test_vectors_match_transformers(fleet, tmp_path, name, pooling, tp, dtype):
    folder = write(tmp_path / name, name, pooling)
    flags = [f"--tp={tp}", f"--dtype={dtype}", f"--max-model-len={models.POSITIONS}"]
    worker = start(fleet, folder, *flags)
    check(worker, folder, pooling, dtype)
    assert not graphs_replayed(worker)


@release
def test_an_encoder_that_does_not_fit_is_told_what_would_help(fleet, tmp_path):
    folder = write(tmp_path, "bert", "mean", max_position_embeddings=8192)
    flags = ["--device=cuda", "--gpu-memory-utilization=0.001"]
    worker = fleet.start_worker(*flags, model=folder, environment=machine(gpus=1))
    assert worker.exit_code() == 1
    assert "lower --max-model-len" in worker.log() and "KV cache" not in worker.log()
