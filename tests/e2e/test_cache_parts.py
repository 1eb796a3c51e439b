"""Models with windows or recurrent layers keep every promise, and hold only what they need."""

import json
import os
import random
import re
import signal
from pathlib import Path

import checkpoints
import jsonschema
import pytest
from gpu_machines import machine, needs_emulator
from servers import COMPLETIONS, Worker
from waiting import wait_until

FIELDS = {"seed": 11, "temperature": 0.9, "logprobs": 3, "ignore_eos": True, "max_tokens": 60}
FLAGS = ["--threads=1", "--tp=2", "--max-model-len=512"]
CACHED = "lockstep_cached_prompt_tokens_total"
SIZE = "lockstep_kv_cache_size_bytes"
WINDOW = 37
MODELS = {
    "qwen3.5": ("qwen3.5", {}),
    "gemma4-e": ("gemma4-e", {}),  # some of whose layers borrow another's cache
    "gpt-oss": ("gpt-oss", {}),
    "windows-alone": ("mistral", {"sliding_window": WINDOW}),
    "qwen3.5-moe": ("qwen3.5-moe", {}),
    "gemma3": ("gemma3", {}),
    "recurrent-alone": (
        "qwen3.5",
        {"num_hidden_layers": 2, "layer_types": 2 * ["linear_attention"]},
    ),
}
RELEASE = MODELS.keys() - {"qwen3.5", "gemma4-e"}


def tokens(seed, count):
    generator = random.Random(seed)
    return [generator.randrange(1000) for _ in range(count)]


PROMPT = tokens(0, 250)


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[pytest.mark.release] * (name in RELEASE)) for name in MODELS],
)
def model(request, tmp_path_factory):
    family, settings = MODELS[request.param]
    return checkpoints.write(tmp_path_factory.mktemp("model"), family, **settings)


@pytest.fixture(scope="module")
def plain(module_fleet, model):
    """A worker with no prefix cache, which computes a prompt in one step."""
    flags = ["--no-enable-prefix-caching", "--max-num-batched-tokens=512"]
    worker = module_fleet.worker(*FLAGS, *flags, model=model)
    yield worker
    worker.close()


def ask(worker, prompt=PROMPT, **fields):
    return worker.complete(prompt, **(FIELDS | fields))


def test_the_prefix_cache_finds_most_of_a_prompt_and_changes_no_byte(fleet, model, plain):
    worker = fleet.worker(*FLAGS, model=model)

    def found(prompt, **fields):
        before = worker.metric(CACHED)
        assert ask(worker, prompt, **fields).answer() == ask(plain, prompt, **fields).answer()
        return worker.metric(CACHED) - before

    assert found(PROMPT, n=3) == 2 * 240
    assert found(PROMPT) == 240
    assert found(PROMPT[:-4] + tokens(1, 80)) == 240  # a chat's next turn
    assert found(PROMPT[:215] + tokens(2, 40)) >= 176  # a shared system prompt
    assert found(PROMPT[:215] + tokens(3, 40)) == 208
    assert found(PROMPT, echo=True) == 0  # whose every token is scored
    worker.wait_idle()


def test_in_small_steps(fleet, model, plain):
    worker = fleet.worker(*FLAGS, "--max-num-batched-tokens=23", model=model)
    calls = [ask(worker, tokens(i, 20 + 31 * i), echo=i == 2) for i in range(4)]
    for i, call in enumerate(calls):
        assert call.answer() == ask(plain, tokens(i, 20 + 31 * i), echo=i == 2).answer()


def test_preempted(fleet, model, plain):
    flags = [*FLAGS, "--max-model-len=256"]
    roomy = fleet.worker(*flags, model=model)
    size = fleet.kv_cache_size(model, flags, tokens=12 * 16)
    worker = fleet.worker(*flags, size, model=model, faulty=True)
    hold = fleet.hold(0, worker)
    calls = [ask(worker, tokens(i, 10), max_tokens=200) for i in range(4)]
    worker.wait_for_sequences(4)
    hold.unlink()
    for i, call in enumerate(calls):
        assert call.answer() == ask(roomy, tokens(i, 10), max_tokens=200).answer()
    has_pages = plain.metric(SIZE) > plain.metric(SIZE, part="recurrent")  # a slot never grows
    assert (worker.metric("lockstep_preemptions_total") > 0) == has_pages
    assert worker.metric(SIZE) <= int(size.partition("=")[2])


def test_a_structured_answer_survives_a_failover_and_a_restart(fleet, model, plain):
    schema = {"type": "array", "items": {"type": "integer", "maximum": 99, "minimum": 10}}
    schema |= {"minItems": 30, "maxItems": 30}
    body = FIELDS | {"prompt": PROMPT, "stream": True, "max_tokens": 250, "ignore_eos": False}
    body |= {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    expected = plain.call(COMPLETIONS, body).answer()
    events = [json.loads(line[6:]) for line in expected.split(b"\n\n")[:-2]]
    jsonschema.validate(json.loads("".join(e["choices"][0]["text"] for e in events)), schema)

    workers = [fleet.worker(*FLAGS, model=model, faulty=True) for _ in range(2)]
    for worker in workers:
        ask(worker).answer()  # so that the answer resumes from the prefix cache
    holds = [fleet.hold(len(PROMPT) + 25, worker) for worker in workers]
    call = fleet.router(workers).call(COMPLETIONS, body)
    victim = wait_until(lambda: next(filter(Worker.is_held, workers), None))
    holds.pop(1 - workers.index(victim)).unlink()
    # Another request stays on the victim, whose new ranks remember nothing.
    stayer = ask(victim, tokens(1, 100))
    victim.wait_for_sequences(2)
    os.kill(victim.rank_pids()[1], signal.SIGKILL)
    assert call.answer() == expected
    holds.pop().unlink()
    assert stayer.answer() == ask(plain, tokens(1, 100)).answer()
    assert sum(worker.metric("lockstep_resumed_requests_total") for worker in workers) == 1


@needs_emulator
@pytest.mark.release
@pytest.mark.parametrize("family", ["qwen3.5", "mistral"])
def test_an_emulated_gpu_starts_from_snapshots_and_cached_windows(fleet, tmp_path, family):
    model = checkpoints.write(tmp_path / "model", family)
    flags = ["--device=cuda", "--dtype=float16", "--max-num-seqs=2", "--max-num-batched-tokens=40"]
    flags += ["--max-model-len=256", "--stall-timeout=60s", "--restart-after=60s"]
    gpu, cpu = fleet.worker(*flags, model=model, environment=machine()), fleet.worker(model=model)
    prompt = PROMPT[:90]
    for found in 0, 80, 112:
        before = gpu.metric(CACHED)
        fields = {"max_tokens": 25, "return_tokens_as_token_ids": True}
        ours = ask(gpu, prompt, **fields).json()["choices"][0]["logprobs"]
        assert gpu.metric(CACHED) - before == found
        answer = [int(token.partition(":")[2]) for token in ours["tokens"]]
        scored = ask(cpu, prompt + answer, max_tokens=0, echo=True).json()["choices"][0]
        expected = scored["logprobs"]["token_logprobs"][len(prompt) :]
        assert ours["token_logprobs"] == pytest.approx(expected, abs=0.1)
        prompt = prompt + answer if found else prompt


def test_a_second_request_finds_a_windowed_prompt_wherever_it_forks(fleet, tmp_path):
    model = checkpoints.write(tmp_path / "model", "mistral", sliding_window=WINDOW)
    worker = fleet.worker("--max-num-batched-tokens=64", model=model)
    prompt = tokens(0, 700)
    ask(worker, prompt).answer()
    for shared in 650, 300, 40:
        before = worker.metric(CACHED)
        forked = prompt[:shared] + tokens(1, 30)
        answer = ask(worker, forked).answer()
        assert worker.metric(CACHED) - before == shared // 16 * 16
        unshared = ask(worker, forked, cache_salt=str(shared)).answer()
        assert re.sub(rb',"prompt_tokens_details":{[^}]*}', b"", unshared) == answer


def test_a_nan_that_has_left_the_window_stays_out_of_the_prefix_cache(fleet, tmp_path):
    model = checkpoints.write(tmp_path / "model", "mistral", sliding_window=WINDOW)
    worker = fleet.worker(model=model, faulty=True)
    fleet.inject("nan", nan_token=77)
    tainted = [5] * 40 + [77] + [6] * 300
    ask(worker, tainted).answer()
    ask(worker, tainted).answer()
    assert worker.metric(CACHED) == 0


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_a_long_sequence_holds_and_touches_only_its_window_and_a_step(fleet, tmp_path):
    settings = {"head_dim": 128, "num_key_value_heads": 6, "sliding_window": WINDOW}
    model = checkpoints.write(tmp_path / "model", "mistral", **settings)
    token_bytes = 3 * 6 * 128 * 2 * 2
    worker = fleet.worker("--max-num-batched-tokens=32", model=model, faulty=True)
    ask(worker, tokens(1, 100)).answer()
    before = resident_bytes(worker.rank_pids()[0])

    hold = fleet.hold(2000)
    call = ask(worker, tokens(0, 3000), max_tokens=1000)
    wait_until(worker.is_held)
    held = worker.metric("lockstep_kv_cache_held_bytes", part="window")
    assert WINDOW * token_bytes <= held <= (WINDOW + 32 + 2 * 16) * token_bytes
    assert worker.status()["load"]["kv_usage"] == pytest.approx(held / worker.metric(SIZE), 1e-4)
    hold.unlink()
    call.answer()
    assert resident_bytes(worker.rank_pids()[0]) - before < 1000 * token_bytes


def test_the_automatic_context_counts_only_the_full_layers(fleet, tmp_path):
    """Two of its three layers have a window, so pages for all three would hold 1,024 tokens."""
    model = checkpoints.write(tmp_path / "model", "gemma3")
    size = fleet.kv_cache_size(model, tokens=1024)
    worker = fleet.worker(size, "--max-model-len=auto", model=model)
    longest = worker.call("/v1/models").json()["data"][0]["max_model_len"]
    assert longest == 3 * 1024 * 3 // 4
    usage = ask(worker, tokens(0, longest - 20), max_tokens=20).json()["usage"]
    assert usage["total_tokens"] == longest


def test_slots_bound_the_running_sequences(fleet, tmp_path):
    model = checkpoints.write(tmp_path / "model", "qwen3.5")
    size = fleet.kv_cache_size(model, tokens=8 * 16)
    worker = fleet.worker(size, "--max-model-len=64", model=model, faulty=True)
    assert "3 sequences at once" in worker.log()
    hold = fleet.hold(0)
    calls = [ask(worker, tokens(i, 10), max_tokens=20) for i in range(6)]
    worker.wait_for_sequences(6)
    later_hold = fleet.hold(20)
    hold.unlink()
    worker.wait_for_load(running=3, waiting=3)
    later_hold.unlink()
    assert all(call.answer() for call in calls)
