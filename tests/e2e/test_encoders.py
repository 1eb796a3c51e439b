"""Models that embed or score: against transformers, as they are stored, and through faults."""

import functools
import json
import os
import random
import shutil
import signal
import subprocess

import checkpoints
import encoder_checkpoints as models
import pytest
import torch
import unicode_text
from fake_hub import MODEL, FakeHub
from family_settings import FAMILIES
from safetensors.torch import load_file, save_file
from stub_server import environment, run_lockstep
from test_serve import Serve
from tokenizers import Tokenizer
from waiting import DEADLINE_S, wait_until

release = pytest.mark.release
# Of a vector's length. A decoder's float16 cache accounts for its own.
ENCODER_TOLERANCE, DECODER_TOLERANCE = 2e-5, 3e-3
WEIGHTS = "model.safetensors"
WORDS = [word for word in " ".join(unicode_text.WORDS).split() if word.isascii() and word.isalpha()]
TEXTS = [" ".join(random.Random(count).choices(WORDS, k=count)) for count in (1, 12, 3, 9, 6)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return functools.cache(lambda name: models.write(tmp_path_factory.mktemp(name), name))


@pytest.fixture
def copy(original, tmp_path):
    return lambda name, to="model": shutil.copytree(original(name), tmp_path / to)


def request(server, inputs=TEXTS, **fields):
    return server.call("/v1/embeddings", {"input": inputs, **fields})


def vectors(call):
    body = call.json()
    assert call.status == 200, body
    return torch.tensor([entry["embedding"] for entry in body["data"]])


def embed(server, inputs=TEXTS, **fields):
    return vectors(request(server, inputs, **fields))


def score(server, **fields):
    body = server.call("/v1/score", {"text_1": TEXTS[2], "text_2": TEXTS, **fields}).json()
    return torch.tensor([entry["score"] for entry in body["data"]])


def error_of(actual, folder, texts=TEXTS, **options):
    expected = torch.stack([models.reference_vector(folder, text, **options) for text in texts])
    return ((actual - expected).norm(dim=1) / expected.norm(dim=1)).max()


def tolerance(name):
    return ENCODER_TOLERANCE if "bert" in name else DECODER_TOLERANCE


def edit(path, **members):
    models.write_json(path, (json.loads(path.read_text()) if path.exists() else {}) | members)


def refusal(fleet, folder, *flags):
    worker = fleet.start_worker(*flags, model=folder)
    assert worker.exit_code() == 1
    return worker.log()


@pytest.mark.parametrize("tp", [pytest.param(1, marks=release), pytest.param(2, marks=release), 3])
@pytest.mark.parametrize(
    ("name", "pooling", "denses"),
    [
        ("bert", "mean", []),
        ("bert-masked", "max", [(24, True, "Tanh")]),
        ("roberta-masked", "mean_sqrt_len_tokens", [(40, False, "GELU"), (7, True, "Identity")]),
        ("xlm-roberta", "cls", []),
        ("qwen3", "lasttoken", [(24, True, "Identity")]),
        ("qwen3", "mean", []),
        ("mistral", "lasttoken", []),
    ],
)
def test_vectors_are_those_of_transformers(fleet, copy, name, pooling, denses, tp):
    folder = models.add_modules(copy(name), pooling, denses, normalize=False)
    worker = fleet.worker(f"--tp={tp}", "--max-num-batched-tokens=16", model=folder)
    assert error_of(embed(worker), folder, pooling=pooling, normalize=False) < tolerance(name)
    assert worker.metric("lockstep_generated_tokens_total") == 0


@pytest.mark.parametrize("tp", [pytest.param(1, marks=release), 2, pytest.param(3, marks=release)])
@pytest.mark.parametrize("name", ["bert-scorer", "xlm-roberta-scorer", "qwen3-scorer"])
def test_scores_are_those_of_transformers(fleet, original, name, tp):
    folder = original(name)
    worker = fleet.worker(f"--tp={tp}", model=folder)
    expected = torch.cat([models.reference_logits(folder, TEXTS[2], text) for text in TEXTS])
    assert expected.std() > 0.02
    assert (score(worker, use_activation=False) - expected).abs().max() < tolerance(name)
    assert (score(worker) - expected.sigmoid()).abs().max() < tolerance(name)


@release
@pytest.mark.parametrize("name", ["bert-scorer", "xlm-roberta-scorer", "qwen3-scorer"])
def test_the_comparison_sees_every_tensor(original, name):
    def logits():
        return torch.cat([models.reference_logits(folder, TEXTS[2], text) for text in TEXTS])

    folder, unseen = original(name), []
    expected = logits()
    for key, tensor in models.load(folder, models.SCORER)[0].named_parameters():
        kept = tensor.clone()
        tensor.copy_(kept.flatten().roll(1).view_as(kept) if kept.numel() > 1 else 1.5)
        if (logits() - expected).abs().max() < 3 * tolerance(name):
            unseen.append(key)
        tensor.copy_(kept)
    # A key's bias adds the same to all of a query's scores.
    assert all(key.endswith("key.bias") for key in unseen)


def test_a_decoders_classifier_passes_over_padding_at_the_end(fleet, copy):
    folder, end = copy("qwen3-scorer"), "<|im_end|>"
    padding = Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id(end)
    edit(folder / "config.json", pad_token_id=padding)
    texts = [TEXTS[0] + end * 2, end + TEXTS[0]]
    expected = torch.cat([models.reference_logits(folder, TEXTS[2], text) for text in texts])
    actual = score(fleet.worker("--allow-special-tokens", model=folder), text_2=texts)
    assert (actual - expected.sigmoid()).abs().max() < DECODER_TOLERANCE


@release
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_of_decoders_can_embed(fleet, tmp_path, name):
    folder = checkpoints.write(tmp_path / "model", name, 1)
    worker = fleet.worker("--is-embedding", "--tp=2", "--max-num-batched-tokens=16", model=folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    inputs = [tokenizer.encode(" ".join(TEXTS[:count])).ids for count in range(1, 6)]
    with torch.no_grad():
        body = checkpoints.load(folder).model
        rows = [body(torch.tensor([ids])).last_hidden_state[0, -1] for ids in inputs]
    expected = torch.nn.functional.normalize(torch.stack(rows))
    errors = (embed(worker, inputs, add_special_tokens=False) - expected).norm(dim=1)
    # The median, since rounding decides where two experts nearly tie.
    assert errors.median() < DECODER_TOLERANCE


@pytest.mark.parametrize(
    ("flag", "most"),
    [
        ("--quantization=int8", 0.05),
        pytest.param("--dtype=float16", 0.005, marks=release),
        pytest.param("--max-model-len=auto", ENCODER_TOLERANCE, marks=release),
        pytest.param("--load-format=dummy", 2, marks=release),
    ],
)
def test_the_usual_flags_work_on_an_encoder(fleet, copy, flag, most):
    folder = models.add_modules(copy("bert"), denses=[(24, True, "Tanh")])
    assert error_of(embed(fleet.worker(flag, "--tp=2", model=folder)), folder) < most


def test_robertas_positions_pass_over_padding_and_reach_the_last_row(fleet, original):
    folder = original("xlm-roberta")
    worker = fleet.worker("--allow-special-tokens", model=folder)
    texts = [f"{TEXTS[2]}<pad><pad> {TEXTS[0]}", "<mask>" * (models.POSITIONS - 2)]
    assert error_of(embed(worker, texts), folder, texts) < ENCODER_TOLERANCE
    assert request(worker, texts[1] + "<mask>").status == 400


@pytest.mark.parametrize(("name", "pooling"), [("bert", "mean"), ("qwen3", "lasttoken")])
def test_a_vector_depends_on_nothing_else_in_its_step(fleet, copy, name, pooling):
    folder = models.add_modules(copy(name), pooling)
    narrow = fleet.worker("--max-num-batched-tokens=7", "--threads=1", model=folder)
    alone = torch.cat([embed(narrow, [text]) for text in TEXTS])
    wide = fleet.worker("--threads=2", model=folder)
    assert torch.equal(embed(wide, TEXTS * 60), alone.repeat(60, 1))
    assert wide.metric("lockstep_steps_total") < 150


@pytest.mark.parametrize(("pooling", "is_shared"), [("lasttoken", True), ("mean", False)])
def test_a_decoder_shares_prefixes_only_if_it_pools_the_last_token(fleet, copy, pooling, is_shared):
    worker = fleet.worker(model=models.add_modules(copy("qwen3"), pooling))
    text = [f"{TEXTS[1]} {TEXTS[3]}"]
    assert torch.equal(embed(worker, text), embed(worker, text))
    assert (worker.metric("lockstep_cached_prompt_tokens_total") > 0) == is_shared


@pytest.mark.parametrize("pooling", ["mean", pytest.param("cls", marks=release)])
def test_a_prompt_can_be_left_out_of_the_pooling(fleet, copy, pooling):
    folder = models.add_modules(copy("bert"), pooling, include_prompt=False)
    prompt = f"{TEXTS[2]} "
    edit(
        folder / "config_sentence_transformers.json",
        prompts={"query": prompt},
        default_prompt_name="query",
    )
    skipped = len(models.load(folder, models.AutoModel)[1].encode(prompt).ids) - 1
    texts = [prompt + text for text in TEXTS]
    actual = embed(fleet.worker(model=folder))
    assert error_of(actual, folder, texts, pooling=pooling, skipped=skipped) < ENCODER_TOLERANCE


def test_a_query_passes_a_large_batch(fleet, original):
    flags = ["--allow-special-tokens", "--stall-timeout=10m", "--restart-after=10m"]
    worker = fleet.worker(*flags, model=original("bert"), faulty=True)
    expected = embed(worker)
    [rank] = worker.rank_pids()
    os.kill(rank, signal.SIGSTOP)
    hold = fleet.inject("hold", phase="mlp", token=4)
    batch = request(worker, [*TEXTS * 100, "[MASK]"])
    worker.wait_for_sequences(501)
    query = request(worker, TEXTS[:1])
    worker.wait_for_sequences(502)
    os.kill(rank, signal.SIGCONT)
    assert torch.equal(vectors(query), expected[:1])
    wait_until(worker.is_held)
    hold.unlink()
    assert torch.equal(vectors(batch)[:-1], expected.repeat(100, 1))


@release
def test_a_poison_input_fails_only_its_own_request(fleet, original):
    worker = fleet.worker("--tp=2", "--allow-special-tokens", model=original("bert"), faulty=True)
    expected = embed(worker)
    fleet.inject("crash", rank=1, phase="mlp", token=4)
    bad, good = request(worker, [*TEXTS * 100, "[MASK]", *TEXTS]), request(worker)
    assert bad.json()["error"]["code"] == "poison_request"
    assert torch.equal(vectors(good), expected)


def rename(folder, change):
    save_file({change(k): v for k, v in load_file(folder / WEIGHTS).items()}, folder / WEIGHTS)


def test_old_names_give_the_same_model(fleet, copy):
    new, old = models.add_modules(copy("bert"), "cls"), models.add_modules(copy("bert", "old"))
    rename(old, lambda k: "bert." + k.replace("m.weight", "m.gamma").replace("m.bias", "m.beta"))
    counter = {"bert.embeddings.position_ids": torch.arange(models.POSITIONS)[None]}
    save_file(load_file(old / WEIGHTS) | counter, old / WEIGHTS)
    flags = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    models.write_json(old / "1_Pooling/config.json", {"word_embedding_dimension": 80, **flags})
    workers = [fleet.worker(model=folder) for folder in (new, old)]
    assert torch.equal(*map(embed, workers))
    assert len({worker.status()["fingerprint"] for worker in workers}) == 1


def test_an_embedder_whose_config_says_causal_lm(fleet, copy):
    """As Qwen3-Embedding is published."""
    folder = models.add_modules(copy("qwen3"), "lasttoken")
    edit(folder / "config.json", architectures=["Qwen3ForCausalLM"], tie_word_embeddings=True)
    worker = fleet.worker(model=folder)
    assert error_of(embed(worker), folder, pooling="lasttoken") < DECODER_TOLERANCE
    assert worker.complete("Hi").status == 400


def test_flags_choose_between_generating_and_embedding(fleet, tmp_path):
    folder = checkpoints.write(tmp_path / "model")
    assert "with --runner pooling" in refusal(fleet, folder, '--pooler-config={"normalize": false}')
    worker = fleet.worker("--is-embedding", model=folder)
    assert error_of(embed(worker), folder, pooling="lasttoken") < DECODER_TOLERANCE
    assert "no modules.json that names its pooling" in worker.log()

    models.add_modules(folder, "weightedmean")
    assert "pooling by weightedmean is not supported" in refusal(fleet, folder)
    fleet.worker("--runner=generate", model=folder).complete("Hi").answer()
    pooler = '--pooler-config={"pooling_type": "MEAN", "use_activation": false}'
    actual = embed(fleet.worker(pooler, model=folder))
    assert error_of(actual, folder, normalize=False) < DECODER_TOLERANCE


def test_a_window_rules_out_pooling_over_a_longer_input(fleet, copy):
    folder = models.add_modules(copy("mistral"), "mean")
    assert "give --max-model-len 20" in refusal(fleet, folder)
    texts = [TEXTS[0], TEXTS[2]]
    actual = embed(fleet.worker("--max-model-len=20", model=folder), texts)
    assert error_of(actual, folder, texts) < DECODER_TOLERANCE


def test_a_dense_module_needs_its_own_weights(fleet, copy):
    folder = models.add_modules(copy("bert"), denses=[(24, True, "Tanh")])
    edit(folder / "2_Dense/config.json", bias=False)
    assert "the weights hold 2_Dense/linear.bias" in refusal(fleet, folder)
    (folder / "2_Dense" / WEIGHTS).unlink()
    assert f"lacks 2_Dense/{WEIGHTS}" in refusal(fleet, folder)


def test_the_fingerprint_covers_how_a_vector_is_made(fleet, copy):
    def fingerprint(*flags):
        return fleet.worker(*flags, model=folder).status()["fingerprint"]

    folder = models.add_modules(copy("bert"), denses=[(24, True, "Tanh")])
    seen = [fingerprint()]
    assert fingerprint("--tp=2") == seen[0]
    for name, members in [
        ("1_Pooling/config.json", {"pooling_mode": "max"}),
        ("1_Pooling/config.json", {"include_prompt": False}),
        ("2_Dense/config.json", {"activation_function": "torch.nn.Identity"}),
        ("sentence_bert_config.json", {"do_lower_case": True}),
        ("config_sentence_transformers.json", {"prompts": {"query": "q: "}}),
        ("config_sentence_transformers.json", {"default_prompt_name": "query"}),
        ("config.json", {"hidden_act": "gelu_new"}),
    ]:
        edit(folder / name, **members)
        seen.append(fingerprint())
    seen.append(fingerprint('--pooler-config={"use_activation": false}'))
    assert len(set(seen)) == len(seen)


def test_a_frozen_rank_is_named_and_the_other_worker_gives_the_same_vectors(fleet, original):
    flags = ["--tp=2", "--stall-timeout=1s", "--restart-after=10m"]
    workers = [fleet.worker(*flags, model=original("bert"), faulty=True) for _ in range(2)]
    router = fleet.router(workers)
    expected = embed(router)
    hold = fleet.inject("hold", rank=1, phase="attention", layer=1)
    call = request(router)
    [frozen] = wait_until(lambda: [worker for worker in workers if worker.is_held()])
    os.kill(frozen.rank_pids()[1], signal.SIGSTOP)
    hold.unlink()
    assert torch.equal(vectors(call), expected)
    incident = frozen.wait_for_incident()
    assert (incident["reason"], incident["rank"]) == ("rank_stalled", 1)
    assert "in attention, layer 1" in incident["message"]


def test_an_input_is_computed_again_after_a_rank_dies(fleet, original):
    worker = fleet.worker("--tp=2", model=original("bert"), faulty=True)
    expected = embed(worker)
    fleet.inject("crash", rank=0, phase="logits", once=True)
    assert torch.equal(embed(worker), expected)
    assert [incident["reason"] for incident in worker.incidents()] == ["rank_died"]


def test_a_nan_fails_only_the_request_that_meets_it(fleet, copy):
    folder = models.add_modules(copy("bert"), "max")
    tensors = load_file(folder / WEIGHTS)
    tensors["embeddings.word_embeddings.weight"][4, 0] = torch.nan
    save_file(tensors, folder / WEIGHTS)
    worker = fleet.worker("--allow-special-tokens", model=folder)
    bad, good = request(worker, ["[MASK]"]), request(worker)
    assert bad.status == 500
    assert error_of(vectors(good), folder, pooling="max") < ENCODER_TOLERANCE


def test_the_hub_gives_every_module_and_the_cache_keeps_them(fleet, copy, tmp_path):
    folder = models.add_modules(copy("bert"), "cls", [(24, True, "Tanh")])
    edit(folder / "sentence_bert_config.json", max_seq_length=90)
    edit(folder / "config_sentence_transformers.json", prompts={"query": ""})
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}
    settings = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_TOKEN": "", "no_proxy": "*"}
    with FakeHub(files) as hub:
        settings |= {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0"}
        report = " ".join(run_lockstep("doctor", f"--model={MODEL}", **settings).stdout.split())
        assert "it needs no KV cache" in report
        assert "embeds in 24 dimensions, by first-token pooling; an input may have 90" in report
        assert not list((tmp_path / "hub").rglob(WEIGHTS))
        fleet.worker(model=MODEL, environment=settings)
    worker = fleet.worker(model=MODEL, environment=settings | {"HF_HUB_OFFLINE": "1"})
    actual = embed(worker, prompt_name="query")
    assert error_of(actual, folder, pooling="cls") < ENCODER_TOLERANCE
    assert worker.metric("lockstep_kv_cache_size_bytes", default=0) == 0


@pytest.mark.parametrize(("name", "member"), [("bert", "data"), ("bert-scorer", "results")])
def test_the_command_that_serve_prints_suits_the_model(original, tmp_path, name, member):
    serve = Serve(tmp_path / "log", [original(name)])
    try:
        serve.ready()
        command = [serve.process.stdout.readline() for _ in range(4)]
        answer = subprocess.check_output(
            ["sh", "-c", command[-1]], env=environment(no_proxy="*"), timeout=DEADLINE_S
        )
        assert json.loads(answer)[member]
        assert run_lockstep("status", serve.url).returncode == 0
    finally:
        serve.process.kill()
        serve.process.communicate()
