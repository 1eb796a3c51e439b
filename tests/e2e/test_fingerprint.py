"""A fingerprint means these weights, served in this way, for as long as the worker lives."""

import json
import os
import re
import shutil
import signal

import pytest
import quantised
from servers import COMPLETIONS
from waiting import wait_until

WEIGHTS = "model.safetensors"
STREAM = {"prompt": "Hi", "max_tokens": 60, "ignore_eos": True, "seed": 1, "stream": True}


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def read_weights(path):
    """The header, without its metadata, and the bytes that its offsets point into."""
    content = path.read_bytes()
    length = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + length])
    header.pop("__metadata__", None)
    return header, content[8 + length :]


def change_byte(path, tensor="model.layers.1.mlp.down_proj.weight"):
    """In place, a little past the middle of the tensor."""
    header, data = read_weights(path)
    middle = sum(header[tensor]["data_offsets"]) // 2 + 7
    with path.open("r+b") as file:
        file.seek(middle - len(data), os.SEEK_END)
        file.write(bytes([data[middle] ^ 1]))


def split_weights(folder):
    """Gives each tensor a file of its own."""
    header, data = read_weights(folder / WEIGHTS)
    (folder / WEIGHTS).unlink()
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        text = json.dumps({name: {**entry, "data_offsets": [0, end - begin]}}).encode()
        content = len(text).to_bytes(8, "little") + text + data[begin:end]
        (folder / f"{name}.safetensors").write_bytes(content)
    index = {"weight_map": {name: f"{name}.safetensors" for name in header}}
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps(index))


def edit(path, **members):
    path.write_text(json.dumps({**json.loads(path.read_text()), **members}))


def status_of(fleet, *flags, **options):
    worker = fleet.worker(*flags, **options)
    status = worker.status()
    worker.close()
    return status


def restart_ranks(worker):
    restarts = worker.status()["restarts"]
    os.kill(worker.rank_pids()[-1], signal.SIGKILL)
    wait_until(lambda: worker.status()["restarts"] > restarts)


def test_sharding_files_and_memory_leave_the_fingerprint_alone(fleet, folder):
    split_weights(folder)
    edit(folder / "config.json", transformers_version="1.0")
    small_cache = fleet.kv_cache_size(tokens=256)
    plain = status_of(fleet)
    tuned = status_of(fleet, "--max-num-seqs=3", "--no-enable-prefix-caching", model=folder)
    assert (tuned["fingerprint"], tuned["numerics"]) == (plain["fingerprint"], plain["numerics"])
    assert plain["numerics"] == f"cpu/float32/tp1/v{plain['version']}"

    others = [status_of(fleet, "--tp=3", model=folder), status_of(fleet, "--tp=8")]
    others += [status_of(fleet, small_cache), status_of(fleet, small_cache, "--tp=3")]
    assert {status["fingerprint"] for status in others} == {plain["fingerprint"]}
    assert len({status["numerics"] for status in [plain, *others]}) == 5


def test_each_setting_that_changes_answers_changes_the_fingerprint(fleet, tiny_model, tmp_path):
    flags = [
        "--dtype=float16",
        "--load-format=dummy",
        "--max-model-len=64",
        "--chat-template={{ messages[0].content }}",
        '--default-chat-template-kwargs={"enable_thinking": false}',
        "--allow-special-tokens",
        "--tool-call-parser=llama3_json",
        "--reasoning-parser=deepseek_r1",
        "--enable-prompt-tokens-details",
    ]
    generation = {"temperature": 0.5, "top_p": 0.5, "top_k": 5, "min_p": 0.5}
    generation |= {"repetition_penalty": 1.5, "max_new_tokens": 5, "eos_token_id": [5]}
    edits = [("generation_config.json", *member) for member in generation.items()] + [
        ("config.json", "rms_norm_eps", 0.01),
        ("config.json", "rope_parameters", {"rope_type": "default", "rope_theta": 123}),
        ("tokenizer_config.json", "bos_token", "a"),
        ("tokenizer.json", "normalizer", {"type": "NFKC"}),
    ]
    found = {flag: status_of(fleet, flag)["fingerprint"] for flag in flags}
    for name, key, value in edits:
        folder = shutil.copytree(tiny_model, tmp_path / key)
        edit(folder / name, **{key: value})
        found[key] = status_of(fleet, model=folder)["fingerprint"]
    found["nothing"] = status_of(fleet)["fingerprint"]
    assert len(set(found.values())) == len(found), found


@pytest.mark.release
@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("fp8-tensor", "llama3"),
        ("ct-nvfp4", "llama3"),
        ("gptq-ordered", "qwen3-moe"),
        ("fp8-block", "granite-moe"),
        ("ct-w4a16-ordered", "gemma4-moe"),
        ("mxfp4", "gpt-oss"),
    ],
)
def test_every_kind_of_quantised_tensor_counts_alike_at_every_tp_size(fleet, tmp_path, form, name):
    folder = quantised.write(tmp_path, form, name, 1)
    path = folder / WEIGHTS
    header, data = read_weights(path)
    kinds = {re.sub(r"\.\d+\.", ".", tensor): tensor for tensor in header}
    previous = status_of(fleet, model=folder)["fingerprint"]
    for turn, tensor in enumerate(kinds.values()):
        # Shapes and groups must stay valid, and activations are never quantised.
        if re.search(r"shape|g_idx|input_|[kv]_scale", tensor.rpartition(".")[2]):
            continue
        begin, _ = header[tensor]["data_offsets"]
        with path.open("r+b") as file:
            file.seek(begin - len(data), os.SEEK_END)
            # Not the last bit, which the reciprocal of a global scale may round away.
            file.write(bytes([data[begin] ^ 2]))
        changed = status_of(fleet, model=folder)["fingerprint"]
        assert changed != previous, tensor
        assert status_of(fleet, f"--tp={2 + turn % 2}", model=folder)["fingerprint"] == changed
        previous = changed


def test_dummy_weights_are_one_model_at_every_tp_size(fleet):
    def scores(flag):
        worker = fleet.worker("--load-format=dummy", flag)
        answer = worker.complete(list(range(5, 25)), max_tokens=0, echo=True, logprobs=0).json()
        return answer["choices"][0]["logprobs"]["token_logprobs"][1:]

    assert scores("--tp=3") == pytest.approx(scores("--tp=1"), abs=1e-3)


def test_a_worker_with_one_other_byte_does_not_take_over(fleet, folder):
    change_byte(folder / WEIGHTS)
    first, other = fleet.worker(faulty=True), fleet.start_worker(model=folder, faulty=True)
    assert other.ready().status()["fingerprint"] != first.status()["fingerprint"]
    router = fleet.router([first, other], "--resume-timeout=500ms")
    fleet.hold(30)
    call = router.call(COMPLETIONS, STREAM).read_events(5)
    wait_until(lambda: first.is_held() or other.is_held())
    serving, spare = (first, other) if first.is_held() else (other, first)
    serving.close()
    assert call.error()
    assert spare.metric("lockstep_steps_total") == 0


def test_restarted_ranks_load_what_the_worker_started_with(fleet, folder, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    change_byte(other / WEIGHTS)
    link = tmp_path / "current"
    link.symlink_to(folder)
    worker = fleet.worker("--tp=2", model=link)
    request = {**STREAM, "logprobs": 1}
    expected = worker.call(COMPLETIONS, request).answer()

    def rename_over():
        shutil.copy(other / WEIGHTS, tmp_path / WEIGHTS).rename(folder / WEIGHTS)
        for name in ["config.json", "tokenizer.json", "chat_template.jinja"]:
            (folder / name).write_text("{")

    def move_link_and_delete():
        link.unlink()
        link.symlink_to(other)
        shutil.rmtree(folder)

    for change in [(folder / WEIGHTS).touch, rename_over, move_link_and_delete]:
        change()
        restart_ranks(worker)
        assert worker.ready().call(COMPLETIONS, request).answer() == expected
    assert [incident["reason"] for incident in worker.incidents()] == ["rank_died"] * 3


@pytest.mark.parametrize("damage", [change_byte, lambda path: os.truncate(path, 5000)])
def test_weights_that_are_changed_in_place_are_never_served(fleet, folder, damage):
    original = (folder / WEIGHTS).read_bytes()
    worker = fleet.worker("--tp=2", "--max-restarts=50", model=folder)
    expected = worker.call(COMPLETIONS, STREAM).answer()
    damage(folder / WEIGHTS)
    assert worker.call(COMPLETIONS, STREAM).answer() == expected

    restart_ranks(worker)
    incident = worker.wait_for_incident(2)
    assert (incident["reason"], incident["rank"]) == ("weights_changed", None)
    assert WEIGHTS in incident["message"] and str(folder) in incident["message"]
    assert worker.metric("lockstep_incidents_total", reason="weights_changed") >= 1
    assert (worker.probe(), worker.complete("Hi").status) == (503, 503)

    (folder / WEIGHTS).write_bytes(original)
    assert worker.ready().call(COMPLETIONS, STREAM).answer() == expected


def test_a_stream_ends_with_an_error_if_the_weights_do_not_come_back(fleet, folder):
    worker = fleet.worker("--max-restarts=2", model=folder, faulty=True)
    hold = fleet.hold(30)
    call = worker.call(COMPLETIONS, STREAM).read_events(5)
    wait_until(worker.is_held)
    change_byte(folder / WEIGHTS)
    os.kill(worker.rank_pids()[0], signal.SIGKILL)
    worker.wait_for_incident()
    hold.unlink()
    assert "weights_changed" in call.error()["message"]
    assert worker.exit_code() == 1
    assert "weights_changed" in worker.log().splitlines()[-1]


def test_a_write_during_the_first_load_ends_the_worker(fleet, folder):
    hold = fleet.inject("hold", rank=1, phase="load_weights")
    worker = fleet.start_worker("--tp=2", model=folder, faulty=True)
    wait_until(lambda: worker.status()["ranks"] and worker.is_held())
    assert worker.status()["fingerprint"] is None
    change_byte(folder / WEIGHTS, "model.embed_tokens.weight")
    hold.unlink()
    assert worker.exit_code() == 1
    assert "weights_changed" in worker.log().splitlines()[-1]
