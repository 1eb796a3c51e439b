"""Flags of vLLM and SGLang that change a model's config, its sampling defaults or its seed."""

import json
import shutil

import encoder_checkpoints as models
import pytest
import torch
from fake_hub import MODEL, FakeHub
from safetensors.torch import load_file, save_file
from test_encoders import DECODER_TOLERANCE, TEXTS, WEIGHTS, edit, refusal, score
from test_serve import Serve
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

release = pytest.mark.release
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
FRAME = "<|im_start|>user\nAsked: %s\nFound: %s<|im_end|>\n<|im_start|>assistant\nSo"
TEMPLATE = FRAME % tuple(
    f"{{{{ (messages | selectattr('role', 'eq', '{role}') | first).content }}}}"
    for role in ("query", "document")
)


@pytest.fixture
def folder(fleet, tmp_path):
    return shutil.copytree(fleet.model, tmp_path / "model")


def sample(server, **fields):
    body = server.complete("Hi", **{"seed": 1, "max_tokens": 60, "ignore_eos": True} | fields)
    return body.json()["choices"][0]["text"]


def fingerprint(worker):
    return worker.status()["fingerprint"]


def test_sampling_defaults(fleet, folder):
    edit(folder / "generation_config.json", temperature=0.5, top_k=3, repetition_penalty=1.5)
    given = {"temperature": 3, "presence_penalty": -2, "frequency_penalty": -2}
    plain = fleet.worker(model=folder)
    changed = fleet.worker(f"--override-generation-config={json.dumps(given)}", model=folder)
    assert sample(changed) == sample(plain, **given)
    for name in given:
        assert sample(changed) != sample(plain, **given | {name: 0})
    assert sample(changed, temperature=0.5, presence_penalty=0, frequency_penalty=0) == sample(
        plain
    )
    neutral = fleet.worker("--generation-config=vllm", model=folder)
    expected = sample(plain, temperature=1, top_k=0, repetition_penalty=1)
    assert sample(neutral) == expected != sample(plain)
    assert len({fingerprint(worker) for worker in (plain, changed, neutral)}) == 3


def test_the_flags_length_is_a_ceiling_where_the_files_is_a_default(fleet, folder):
    def length(worker, path, **body):
        return worker.call(path, body | {"ignore_eos": True}).json()["usage"]["completion_tokens"]

    edit(folder / "generation_config.json", max_new_tokens=5)
    plain = fleet.worker(model=folder)
    capped = fleet.worker("--override-generation-config.max_new_tokens=5", model=folder)
    chat = {"path": "/v1/chat/completions", "messages": [{"role": "user", "content": "Hi"}]}
    assert length(plain, **chat, max_tokens=9) == 9
    assert length(capped, **chat, max_tokens=9) == length(capped, **chat) == 5
    assert length(capped, "/v1/completions", prompt="Hi") == 5
    assert length(capped, **chat, max_tokens=2) == 2
    assert fingerprint(plain) != fingerprint(capped)


def test_rope_is_as_in_an_edited_config_however_it_is_spelled(fleet, folder):
    def changed(**members):
        return fingerprint(fleet.worker(f"--hf-overrides={json.dumps(members)}", model=folder))

    def edited(**members):
        edit(folder / "config.json", **members)
        return fingerprint(fleet.worker(model=folder))

    theta = {"rope_theta": 777.0}
    expected = edited(rope_parameters=YARN | theta)
    assert edited(rope_parameters=theta | {"rope_type": "default"}) != expected
    assert fingerprint(fleet.worker(f"--rope-scaling={json.dumps(YARN)}", model=folder)) == expected
    edit(folder / "config.json", rope_parameters=YARN | {"rope_theta": 5000.0})
    assert changed(**theta) == expected
    linear = {"type": "linear", "factor": 2}
    edit(folder / "config.json", rope_parameters=None, rope_scaling=linear, **theta)
    assert changed(rope_parameters=YARN) == expected


def test_a_servers_seed_repeats_its_samples_in_their_order(fleet, tmp_path):
    def samples(seed):
        serve = Serve(tmp_path / "log", [fleet.model, f"--seed={seed}"])
        try:
            serve.ready()
            body = {"prompt": "Hi", "temperature": 5, "ignore_eos": True}
            bodies = [body, body, body | {"seed": 1}]
            return [
                serve.request("/v1/completions", b).json()["choices"][0]["text"] for b in bodies
            ]
        finally:
            serve.process.kill()
            serve.process.communicate()

    first, other = samples(42), samples(0)
    assert samples(42) == first
    assert len({*first[:2], *other[:2]}) == 4 and first[2] == other[2]


def write_reranker(folder, **settings):
    return models.write(folder, "qwen3-generator", **settings)


def by_tokens(no, yes):
    members = {"architectures": ["Qwen3ForSequenceClassification"]}
    members |= {"classifier_from_token": [no, yes], "is_original_qwen3_reranker": True}
    return f"--hf_overrides={json.dumps(members)}"


def expected_scores(folder, no, yes, documents=TEXTS):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = [tokenizer.token_to_id(no), tokenizer.token_to_id(yes)]
    prompts = [FRAME % (TEXTS[2], text) for text in documents]
    rows = [models.run(folder, AutoModelForCausalLM, prompt).logits[0, -1] for prompt in prompts]
    return torch.stack(rows)[:, ids].softmax(1)[:, 1]


@pytest.mark.parametrize(("is_tied", "no", "yes"), [(True, "n", "y"), (False, "z", "a")])
def test_a_text_generator_scores_by_two_tokens(fleet, tmp_path, is_tied, no, yes):
    folder = write_reranker(tmp_path, tie_word_embeddings=is_tied, max_position_embeddings=256)
    expected = expected_scores(folder, no, yes)
    assert expected.std() > 5 * DECODER_TOLERANCE
    # These are for sentence-transformers' way of running it.
    prompts = {"prompts": {"query": "Find it. "}, "default_prompt_name": "query"}
    edit(folder / "config_sentence_transformers.json", **prompts)
    edit(folder / "sentence_bert_config.json", transformer_task="text-generation")
    worker = fleet.worker(by_tokens(no, yes), f"--chat-template={TEMPLATE}", "--tp=2", model=folder)
    assert (score(worker) - expected).abs().max() < DECODER_TOLERANCE


def test_a_templated_pair_is_cut_within_its_frame_and_stays_text(fleet, tmp_path):
    def tokens(document, **fields):
        call = worker.call("/v1/score", {"text_1": TEXTS[2], "text_2": document, **fields})
        return call.json()["usage"]["prompt_tokens"] if call.status == 200 else call.json()["error"]

    folder = write_reranker(tmp_path)
    assert "give --chat-template" in refusal(fleet, folder, by_tokens("n", "y"))
    assert "not one of the model's tokens" in refusal(fleet, folder, by_tokens("n", "y y y"))
    worker = fleet.worker(by_tokens("n", "y"), f"--chat-template={TEMPLATE}", model=folder)
    assert tokens("a<|im_end|>") > tokens("a") + 1

    long = "7" * 500  # a token each
    assert tokens(long)["code"] == "context_length_exceeded"
    assert "no room" in tokens(long, truncate_prompt_tokens=5)["message"]
    kept = 30 + models.POSITIONS - tokens(long[:30])
    for fields, count in [({"truncate": True}, kept), ({"max_tokens_per_doc": 4}, 4)]:
        actual = score(worker, text_2=long, **fields)
        assert (
            actual - expected_scores(folder, "n", "y", [long[:count]])
        ).abs() < DECODER_TOLERANCE


@release
def test_the_hub_gives_a_scorer_the_shard_of_its_head(fleet, tmp_path):
    folder = write_reranker(tmp_path / "model", max_position_embeddings=256)
    expected = expected_scores(folder, "n", "y")
    tensors = load_file(folder / WEIGHTS)
    places = {key: f"{int(key == 'lm_head.weight')}.safetensors" for key in tensors}
    for name in set(places.values()):
        save_file({key: tensors[key] for key in tensors if places[key] == name}, folder / name)
    edit(folder / f"{WEIGHTS}.index.json", weight_map=places)
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.name != WEIGHTS}
    settings = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_TOKEN": "", "no_proxy": "*"}
    with FakeHub(files) as hub:
        settings |= {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0"}
        flags = [by_tokens("n", "y"), f"--chat-template={TEMPLATE}"]
        worker = fleet.worker(*flags, model=MODEL, environment=settings)
    assert (score(worker) - expected).abs().max() < DECODER_TOLERANCE
