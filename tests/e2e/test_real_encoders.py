"""Published checkpoints, and ones that sentence-transformers saves, against that library."""

import json
import subprocess
from pathlib import Path

import encoder_checkpoints as models
import pytest
import torch
import unicode_text
from real_engine import python_of
from test_encoders import TEXTS, embed

pytestmark = pytest.mark.release

PASSAGES = [
    "What is the capital of France?",
    "Paris is the capital and largest city of France.",
    "Bread is made of flour, water, salt and yeast.",
    "Die Hauptstadt von Frankreich ist Paris. 巴黎是法国的首都。 Париж — столица Франции. 🥐",
    "naïve café, ＦＵＬＬ width,\ttabs and\nlines",
    "A long passage goes on, and then on some more. " * 80,
    *(text for text in unicode_text.texts(seed=1, count=30) if not {"<", "["} & set(text)),
]


def reference(model, texts, query=None, prompt_name=None, saved_to=None):
    job = {"model": model, "texts": texts, "query": query, "prompt_name": prompt_name}
    script = Path(__file__).with_name("sentence_reference.py")
    result = subprocess.run(
        [python_of("sentence-transformers"), script],
        input=json.dumps(job | {"saved_to": saved_to}, default=str),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return torch.tensor(json.loads(result.stdout))


def score(worker, query, texts):
    body = {"text_1": query, "text_2": texts, "truncate_prompt_tokens": -1}
    return torch.tensor([entry["score"] for entry in worker.call("/v1/score", body).json()["data"]])


@pytest.mark.hub
@pytest.mark.parametrize(
    "model",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "intfloat/e5-small-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_published_embedders(fleet, model):
    expected = reference(model, PASSAGES)
    for tp in 1, 2:
        actual = embed(fleet.worker(f"--tp={tp}", model=model), PASSAGES, truncate_prompt_tokens=-1)
        error = ((actual - expected).norm(dim=1) / expected.norm(dim=1)).max()
        print(f"{model}, TP={tp}: {error:.2g}")
        assert error < 2e-5


@pytest.mark.hub
def test_a_published_reranker(fleet):
    model = "cross-encoder/ms-marco-MiniLM-L6-v2"
    expected = reference(model, PASSAGES[1:], PASSAGES[0])
    for tp in 1, 2:
        actual = score(fleet.worker(f"--tp={tp}", model=model), PASSAGES[0], PASSAGES[1:])
        print(f"{model}, TP={tp}: {(actual - expected).abs().max():.2g}")
        assert (actual - expected).abs().max() < 1e-4 and actual.argmax() == 0


def padded(folder):
    settings = {"tokenizer_class": "BertTokenizer", "model_max_length": 40}
    models.write_json(folder / "tokenizer_config.json", settings)
    return folder


def test_an_embedder_as_the_library_saves_it(fleet, tmp_path):
    folder = padded(models.write(tmp_path / "model"))
    models.add_modules(folder, "mean", [(24, True, "Tanh")], include_prompt=False)
    prompts = {"prompts": {"query": f"{TEXTS[2]}: "}}
    models.write_json(folder / "config_sentence_transformers.json", prompts)
    expected = reference(folder, TEXTS, prompt_name="query", saved_to=tmp_path / "saved")
    worker = fleet.worker(model=tmp_path / "saved")
    actual = embed(worker, prompt_name="query", truncate_prompt_tokens=-1)
    assert (actual - expected).abs().max() < 1e-5


def test_a_reranker_as_the_library_saves_it(fleet, tmp_path):
    folder = padded(models.write(tmp_path / "model", "bert-scorer"))
    expected = reference(folder, TEXTS, TEXTS[2], saved_to=tmp_path / "saved")
    actual = score(fleet.worker(model=tmp_path / "saved"), TEXTS[2], TEXTS)
    assert (actual - expected).abs().max() < 1e-5
