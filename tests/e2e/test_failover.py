"""Real workers fail behind a real router, and the client sees one undisturbed answer."""

import math
import os
import re
import shutil
import signal
import subprocess

import checkpoints
import pytest
import safetensors.torch
from needs import require
from scripted import LLAMA, cue
from servers import CHAT, COMPLETIONS, Worker
from tool_scripts import TOOLS, WEATHER
from waiting import wait_until

QUICK = ["--stall-timeout=1s", "--restart-after=1.5s"]
PROMPT = list(range(30, 50))
SAMPLED = {"seed": 4, "temperature": 1.5, "max_tokens": 60, "ignore_eos": True}
MESSAGES = [{"role": "user", "content": "Hello"}]
STREAM = {"prompt": PROMPT, "stream": True, "stream_options": {"include_usage": True}, **SAMPLED}


def kill_worker(worker):
    worker.process.kill()
    worker.socket.close()


FAULTS = {
    "rank frozen": lambda worker: os.kill(worker.rank_pids()[1], signal.SIGSTOP),
    "rank killed": lambda worker: os.kill(worker.rank_pids()[0], signal.SIGKILL),
    "supervisor frozen": lambda worker: worker.process.send_signal(signal.SIGSTOP),
    "worker frozen": lambda worker: worker.signal_all(signal.SIGSTOP),
    "worker killed": kill_worker,
}


def held_in_mid_answer(fleet, router, workers, path, body):
    """Sends a request, and returns it with the worker on which it is stuck at position 50."""
    holds = {worker: fleet.hold(50, worker) for worker in workers}
    call = router.call(path, body)
    victim = wait_until(lambda: next(filter(Worker.is_held, workers), None))
    for worker in workers:
        if worker is not victim:
            holds[worker].unlink()
    return call, victim, holds[victim]


def by_choice(call):
    """Choices interleave as the steps fall; the bytes of each are fixed."""
    events = call.answer().split(b"\n\n")
    return sorted(events, key=lambda event: event.partition(b'"index":')[2][:1])


@pytest.fixture
def pair(fleet):
    workers = [fleet.worker("--tp=2", *QUICK, faulty=True) for _ in range(2)]
    return fleet.router(workers, "--stall-timeout=1s"), workers


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("fault", FAULTS)
def test_an_answer_continues_on_the_other_worker(fleet, pair, fault, stream):
    router, workers = pair
    body = STREAM | {"stream": stream}
    expected = router.call(COMPLETIONS, body).answer()
    call, victim, hold = held_in_mid_answer(fleet, router, workers, COMPLETIONS, body)
    FAULTS[fault](victim)
    hold.unlink()
    assert call.answer() == expected
    [other] = set(workers) - {victim}
    assert other.metric("lockstep_resumed_requests_total") == 1


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"messages": MESSAGES, "logprobs": True, "top_logprobs": 2, "n": 3}),
        (CHAT, {"messages": MESSAGES, "frequency_penalty": -0.3, "repetition_penalty": 1.3}),
        (COMPLETIONS, {"prompt": PROMPT, "echo": True, "logprobs": 1}),
        # Held-back text and half characters abound.
        (COMPLETIONS, {"prompt": [PROMPT, [9]], "temperature": 9, "stop": ["e e", " \0"]}),
    ],
)
def test_the_text_pipeline_is_replayed(fleet, pair, path, fields, stream):
    router, workers = pair
    body = {**SAMPLED, "stream": stream, **fields}
    expected = by_choice(router.call(path, body))
    call, victim, _ = held_in_mid_answer(fleet, router, workers, path, body)
    kill_worker(victim)
    assert by_choice(call) == expected


FORMAT = {"type": "json_schema", "json_schema": {"schema": WEATHER}}
STRICT = [{"function": {**tool["function"], "strict": True}} for tool in TOOLS]
AMBIGUOUS = 'root ::= [a-z] root [a-y] | [a-z] root "z" root | ""'
# A script's cue, or with none the model babbles; and the request's fields.
CHATS = {
    "calls": (cue("two"), {"tools": TOOLS, "logprobs": True}),
    "one call": (cue("two"), {"tools": TOOLS, "parallel_tool_calls": False}),
    "thought and call": (cue("thought_call"), {"tools": STRICT}),
    "broken call": (cue("broken"), {"tools": TOOLS}),
    "near miss": (cue("near_miss"), {"tools": TOOLS}),
    "required": ("Hi", {"tools": TOOLS, "tool_choice": "required", "n": 2, "max_tokens": 90}),
    "thought and schema": (cue("thought"), {"response_format": FORMAT}),
    "schema": ("Hi", {"response_format": FORMAT, "n": 3, "presence_penalty": 1, "max_tokens": 200}),
    "thought and regex": (cue("thought"), {"regex": r"It is [é-ë]{9}\d{9}"}),
    "ambiguous grammar": ("Hi", {"ebnf": AMBIGUOUS, "n": 2, "min_tokens": 90, "max_tokens": 90}),
    "object": (cue("llama"), {"response_format": {"type": "json_object"}}),
    "llama": (cue("llama_two"), {"tools": TOOLS}),
}


@pytest.mark.slow
@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("chat", CHATS)
def test_calls_thoughts_and_grammars_survive_failover_after_failover(
    fleet, scripted_model, chat, stream
):
    """The answer moves every few tokens, so that it does so inside markers, names and strings."""
    flags = ["--threads=1", "--max-restarts=99", *[f"--chat-template={LLAMA}"] * (chat == "llama")]
    workers = [fleet.worker(*flags, model=scripted_model, faulty=True) for _ in range(2)]
    router = fleet.router(workers)
    content, fields = CHATS[chat]
    usage = router.chat(content, seed=3, **fields).json()["usage"]
    fields = {"seed": 3, "stream": stream, "stream_options": {"include_usage": True}, **fields}
    expected = by_choice(router.chat(content, **fields))
    for worker in workers:
        worker.wait_idle()  # The engine may be some steps past where an answer ended.

    length = usage["completion_tokens"] // fields.get("n", 1)
    offsets = range(1 + stream, length - 1, max(3, length // 6))
    holds = [fleet.hold(usage["prompt_tokens"] + offset) for offset in offsets]
    call = router.chat(content, **fields)
    for hold in holds:
        victim = wait_until(lambda: next(filter(Worker.is_held, workers), None))
        [rank] = victim.rank_pids()
        # Stopped first, so that it is not the end of the hold that lets the answer go on.
        os.kill(rank, signal.SIGSTOP)
        hold.unlink()
        os.kill(rank, signal.SIGKILL)
        wait_until(lambda victim=victim, rank=rank: rank not in victim.rank_pids())
    assert by_choice(call) == expected
    resumed = sum(worker.metric("lockstep_resumed_requests_total") for worker in workers)
    assert resumed >= len(holds) >= 4


def test_a_resumed_answer_reports_the_cache_of_the_worker_that_finishes_it(fleet, pair):
    router, workers = pair
    body = STREAM | {"cache_salt": "s"}
    workers[0].call(COMPLETIONS, body).answer()
    call, victim, _ = held_in_mid_answer(fleet, router, workers, COMPLETIONS, body)
    kill_worker(victim)
    cached = call.events()[-1]["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert cached == (0 if victim is workers[0] else len(PROMPT))


def test_an_answer_without_a_seed_keeps_its_id_and_its_count(fleet, pair):
    router, workers = pair
    body = STREAM | {"seed": None, "logprobs": 0}
    call, victim, _ = held_in_mid_answer(fleet, router, workers, COMPLETIONS, body)
    kill_worker(victim)
    *events, last = call.events()
    assert len({(event["id"], event["created"]) for event in events}) == 1
    assert len(events) == last["usage"]["completion_tokens"] == 60


@pytest.mark.parametrize("fault", ["rank frozen", "rank killed", "worker killed"])
def test_with_no_other_worker_it_waits_for_the_restart(fleet, fault):
    worker = fleet.worker("--tp=2", *QUICK, faulty=True)
    router = fleet.router([worker])
    expected = router.call(COMPLETIONS, STREAM).answer()
    call, _, hold = held_in_mid_answer(fleet, router, [worker], COMPLETIONS, STREAM)
    if fault == "worker killed":
        worker.process.kill()
        while b": keep-alive" not in call.received:
            call.read_events(1)
        worker.start()
    else:
        FAULTS[fault](worker)
    hold.unlink()
    assert call.answer() == expected


def test_another_model_never_takes_over_and_the_client_is_told(fleet, tmp_path):
    worker = fleet.worker(faulty=True)
    other = fleet.start_worker(model=checkpoints.write(tmp_path / "other", seed=1), faulty=True)
    router = fleet.router([worker, other.ready()], "--resume-timeout=1s")
    call, victim, _ = held_in_mid_answer(fleet, router, [worker, other], COMPLETIONS, STREAM)
    kill_worker(victim)
    assert (call.status, call.error()["code"]) == (200, "resume_timeout")


def test_clients_cannot_forge_resume_state(pair):
    router, _ = pair
    assert router.call("/internal/v1/generate", b"LKST").status == 404


def test_a_worker_with_a_shorter_context_does_not_take_over(fleet):
    workers = [fleet.worker(), fleet.worker("--tp=2"), fleet.worker("--max-model-len=64")]
    first, same, shorter = (worker.status()["fingerprint"] for worker in workers)
    assert first == same != shorter


@pytest.mark.parametrize("how", ["process", "process group", "pid 1"])
def test_sigterm_drains_a_worker(fleet, how):
    # With a user namespace, a PID namespace needs no privileges.
    alone = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if how == "pid 1":
        require(subprocess.run([*alone, "true"]).returncode == 0, "user namespaces")
    worker = fleet.worker("--tp=2", faulty=True, wrapper=alone if how == "pid 1" else [])
    expected = worker.call(COMPLETIONS, STREAM).answer()
    hold = fleet.hold(50)
    call = worker.call(COMPLETIONS, STREAM).read_events(1)
    assert (worker.status()["pid"] == 1) == (how == "pid 1")
    if how == "process":
        worker.process.terminate()
    else:
        worker.signal_all(signal.SIGTERM)
    wait_until(lambda: worker.status()["state"] == "draining")
    assert (worker.probe(), worker.probe("/livez"), worker.complete("Hi").status) == (503, 200, 503)
    hold.unlink()
    assert call.answer() == expected
    assert worker.exit_code() == 0
    worker.assert_no_process_is_left()


def test_at_the_drain_timeout_a_peer_takes_what_remains(fleet):
    workers = [fleet.worker("--drain-timeout=200ms", faulty=True) for _ in range(2)]
    router = fleet.router(workers)
    expected = router.call(COMPLETIONS, STREAM).answer()
    call, victim, _ = held_in_mid_answer(fleet, router, workers, COMPLETIONS, STREAM)
    direct = victim.call(COMPLETIONS, STREAM)
    victim.wait_for_sequences(2)
    victim.process.terminate()
    assert call.answer() == expected
    assert (direct.status, direct.error()["message"]) == (503, "the worker is shutting down")
    assert victim.exit_code() == 0


def test_an_answer_goes_on_past_one_workers_bad_logits(fleet):
    workers = [fleet.worker(faulty=True) for _ in range(2)]
    router = fleet.router(workers, "--policy=round-robin", "--warm-up=0")
    body = STREAM | {"logprobs": 0, "return_tokens_as_token_ids": True}
    expected = workers[1].call(COMPLETIONS, body).answer()
    tokens = [int(token) for token in re.findall(rb'"tokens":\["token_id:(\d+)', expected)]
    late_token = next(token for token in tokens[10:] if token not in PROMPT + tokens[:10])
    fleet.inject("nan", workers[0], nan_token=late_token)
    assert [router.call(COMPLETIONS, body).answer() for _ in range(2)] == [expected] * 2
    assert workers[0].metric("lockstep_bad_logits_total") == 1
    assert workers[1].metric("lockstep_resumed_requests_total") == 1
    wait_until(lambda: router.metric("lockstep_router_workers_penalised") == 1)

    fleet.inject("nan", workers[1], nan_token=late_token)
    assert router.call(COMPLETIONS, body).error()["code"] == "bad_logits"
    assert router.metric("lockstep_router_bad_logits_total") == 3


def test_a_resume_waits_for_a_worker_that_has_room_for_its_length(fleet):
    roomy = fleet.worker(faulty=True)
    expected = roomy.call(COMPLETIONS, STREAM).answer()
    cramped = fleet.worker(fleet.kv_cache_size(tokens=32))
    assert cramped.status()["fingerprint"] == roomy.status()["fingerprint"]
    cramped.process.send_signal(signal.SIGSTOP)
    router = fleet.start_router([roomy, cramped]).wait_routable(1)
    call, _, hold = held_in_mid_answer(fleet, router, [roomy], COMPLETIONS, STREAM)
    cramped.process.send_signal(signal.SIGCONT)
    router.wait_routable(2)
    roomy.signal_all(signal.SIGKILL)
    wait_until(lambda: router.metric("lockstep_router_retries_total", reason="other_model") > 0)
    hold.unlink()
    roomy.exit_code()
    roomy.start()
    assert call.answer() == expected


def test_no_client_notices_a_nan_weight_that_the_probe_does_not_use(fleet, tmp_path):
    damaged = shutil.copytree(fleet.model, tmp_path / "damaged")
    weights = safetensors.torch.load_file(damaged / "model.safetensors")
    weights["model.embed_tokens.weight"][PROMPT[5], 7] = math.nan
    safetensors.torch.save_file(weights, tmp_path / "weights")
    (tmp_path / "weights").rename(damaged / "model.safetensors")
    bad, good = fleet.start_worker(model=damaged), fleet.worker()
    assert bad.ready().status()["fingerprint"] != good.status()["fingerprint"]

    for body in [STREAM, STREAM | {"stream": False, "stream_options": None, "temperature": 0}]:
        expected = good.call(COMPLETIONS, body).answer()
        router = fleet.router([bad, good], "--policy=round-robin", "--warm-up=0")
        calls = [router.call(COMPLETIONS, body) for _ in range(6)]
        assert [call.answer() for call in calls] == [expected] * 6
        assert router.metric("lockstep_router_bad_logits_total") > 0
        assert router.metric("lockstep_router_penalties_total") > 0
