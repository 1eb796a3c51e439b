"""Known-answer probes: a worker whose values have changed stops serving, and no sound one does."""

import math
import os
import re
import shutil
import signal
import time

import checkpoints
import encoder_checkpoints
import pytest
import quantised
import safetensors.torch
from gpu_machines import machine, needs_emulator
from servers import COMPLETIONS
from test_resumable import Stream, anonymous
from test_serve import serve  # noqa: F401
from test_watchdog import PATIENT, SEEDED, named
from waiting import wait_until

release = pytest.mark.release
OFTEN, NEVER = "--probe-interval=50ms", "--probe-interval=1h"
# A worker that is set aside loads again after so long, and a dispute holds 15 times as long.
HASTY = "--stall-timeout=500ms"
DISPUTE = "/internal/v1/dispute"
OTHER_ANSWER = "0123456789abcdef"
STREAM = {"prompt": [5] * 20, "stream": True, "max_tokens": 60, "seed": 1, "ignore_eos": True}


def probe_of(worker):
    return worker.status()["probe"]


def await_probes(worker, count=1):
    goal = probe_of(worker)["passed"] + count
    wait_until(lambda: probe_of(worker)["passed"] >= goal or worker.incidents())
    assert worker.incidents() == []


def await_state(worker, state):
    return wait_until(lambda: (status := worker.status())["state"] == state and status)


def dispute(worker, expected=OTHER_ANSWER):
    return worker.call(DISPUTE, {"answer": probe_of(worker)["answer"], "expected": expected})


@pytest.fixture(
    params=["model.layers.1.mlp.up_proj.weight", pytest.param("lm_head.weight", marks=release)]
)
def broken_model(tiny_model, tmp_path, request):
    """One weight is NaN."""
    folder = shutil.copytree(tiny_model, tmp_path / "broken")
    tensors = safetensors.torch.load_file(tiny_model / "model.safetensors")
    tensors[request.param][3, 5] = math.nan
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    ("tp", "fault", "rank", "place"),
    [
        (1, {}, 0, "the logits"),
        (3, {"rank": 2, "layer": 1}, 2, "the attention of layer 1"),
        pytest.param(2, {"rank": 1, "layer": -1}, 1, "the logits", marks=release),
    ],
)
def test_a_wrong_rank_is_named_and_a_reload_mends_it(fleet, tp, fault, rank, place):
    worker = fleet.worker(f"--tp={tp}", OFTEN, faulty=True)
    expected = worker.complete([5] * 40, logprobs=1, **SEEDED).answer()
    answer = probe_of(worker)["answer"]
    fleet.inject("miscompute", once=True, **fault)

    incident = worker.wait_for_incident()
    assert named(incident) == ("wrong_values", rank)
    assert re.fullmatch(
        rf"rank {rank} \(cpu\) computes wrong values: a probe differs from the worker's first "
        rf"in {place} of its (prompt|decoded token)",
        incident["message"],
    )
    assert worker.ready().complete([5] * 40, logprobs=1, **SEEDED).answer() == expected
    assert worker.metric("lockstep_cached_prompt_tokens_total") == 0
    assert (len(worker.incidents()), probe_of(worker)["answer"]) == (1, answer)


def test_a_fault_in_decoding_alone_is_found_and_two_wrong_ranks_name_none(fleet):
    worker = fleet.worker("--tp=2", NEVER, faulty=True)
    fleet.inject("miscompute", rows=1, probes=True)
    os.kill(worker.rank_pids()[0], signal.SIGKILL)
    incident = worker.wait_for_incident(2)
    assert named(incident) == ("wrong_values", None)
    assert incident["message"].endswith("decoded token; the evidence singles out no one rank")


def test_a_worker_that_stays_wrong_is_set_aside_until_it_is_right(fleet):
    worker = fleet.worker(OFTEN, HASTY, "--max-restarts=0", faulty=True)
    expected = worker.complete("Hi", **SEEDED).answer()
    fault = fleet.inject("miscompute")
    assert "computes wrong values" in await_state(worker, "set_aside")["message"]
    assert (worker.probe(), worker.probe("/livez"), worker.complete("Hi").status) == (503, 200, 503)
    assert worker.metric("lockstep_worker_state", state="set_aside") == 1

    # Not even ranks that die make it exit, and forget the right answer.
    crash = fleet.inject("crash", phase="mlp")
    wait_until(lambda: worker.incidents()[-1]["reason"] == "rank_died")
    fault.unlink()
    crash.unlink()
    assert worker.ready().complete("Hi", **SEEDED).answer() == expected
    delays = [float(each) for each in re.findall(r"new ones in (\S+) s", worker.log())]
    assert delays[0] == 0 and delays == sorted(set(delays)) and len(delays) >= 3


def test_a_fault_that_comes_and_goes_sets_the_worker_aside(fleet):
    worker = fleet.worker(OFTEN, "--stall-timeout=1m", faulty=True)
    for number in range(1, 4):
        worker.ready()
        fleet.inject("miscompute", once=True)
        worker.wait_for_incident(number)
    assert worker.status()["state"] == "set_aside"


def test_a_rank_that_comes_back_from_a_stall_is_probed_before_it_serves(fleet):
    worker = fleet.worker(*PATIENT, NEVER, faulty=True)
    [pid] = worker.rank_pids()
    os.kill(pid, signal.SIGSTOP)
    call = worker.complete("Hi", stream=True)
    worker.wait_for_incident()
    fleet.inject("miscompute", once=True)
    os.kill(pid, signal.SIGCONT)
    assert named(worker.wait_for_incident(2)) == ("wrong_values", 0)
    assert "computes wrong values" in call.error()["message"] and b"choices" not in call.received
    assert "progress has returned" not in worker.log()


def test_streams_end_with_the_last_token_before_the_verdict(fleet):
    worker = fleet.worker(NEVER, faulty=True)
    body = STREAM | {"logprobs": 0}
    hold = fleet.hold(30)
    call = worker.call(COMPLETIONS, body)
    wait_until(worker.is_held)
    assert dispute(worker).status == 200
    hold.unlink()
    error = call.error()
    assert error["code"] == "worker_lost" and "computes wrong values" in error["message"]
    # The held step, which makes the 12th, ends just before the probe.
    assert call.received.count(b'"token_logprobs"') == 11


def test_a_kept_stream_gives_no_unseen_token_of_a_wrong_worker(fleet):
    worker = fleet.worker(NEVER, faulty=True)
    router = fleet.router([worker])
    expected = Stream(router, STREAM).read().data
    fault = fleet.inject("miscompute", position=25)
    first = Stream(router, STREAM).read()
    assert anonymous(first.data) != anonymous(expected)
    fault.unlink()

    fleet.inject("miscompute", once=True)
    os.kill(worker.rank_pids()[0], signal.SIGKILL)
    assert worker.wait_for_incident(2)["reason"] == "wrong_values"
    worker.ready()
    router.wait_routable(1)
    rest = Stream(router, STREAM, after=first.ids[2]).read()
    assert anonymous(first.data[:3] + rest.data) == anonymous(expected)


def test_a_checkpoint_with_a_nan_weight_never_serves(fleet, broken_model):
    sound, broken = fleet.worker(), fleet.start_worker(model=broken_model)
    router = fleet.start_router([sound, broken], "--policy=round-robin").wait_routable(1)
    status = await_state(broken, "set_aside")
    assert "not finite" in status["message"] and str(broken_model) in status["message"]
    assert named(status["incidents"][0]) == ("wrong_values", None)
    assert (status["probe"]["answer"], status["probe"]["passed"]) == (None, 0)
    assert broken.probe() == 503 and "ready at" not in broken.log()
    assert [router.complete("Hi", max_tokens=1).status for _ in range(6)] == [200] * 6


def test_serve_says_why_a_model_with_a_nan_weight_cannot_start(serve, broken_model):  # noqa: F811
    fleet = serve(broken_model)
    fleet.assert_exit(1, [])
    assert re.search("worker 0 was set aside: .*not finite", fleet.last_line())


def test_one_tokens_nan_fails_its_request_and_buys_few_probes(fleet):
    worker = fleet.worker(NEVER, faulty=True)
    fleet.inject("nan", nan_token=77)
    start = time.monotonic()
    assert {worker.complete([77]).error()["code"] for _ in range(30)} == {"bad_logits"}
    bought = probe_of(worker)["passed"] - 1
    assert 1 <= bought <= 1 + (time.monotonic() - start)
    worker.complete([5], max_tokens=1).answer()
    assert worker.incidents() == []


def test_a_worker_that_turns_to_nan_loses_no_request(fleet):
    worker = fleet.worker(NEVER, faulty=True)
    router = fleet.router([worker])
    expected = router.call(COMPLETIONS, STREAM).answer()
    fleet.inject("miscompute", once=True, overflows=True, position=30)
    assert router.call(COMPLETIONS, STREAM).answer() == expected
    [incident] = worker.incidents()
    assert named(incident) == ("wrong_values", 0) and "not finite" in incident["message"]
    assert worker.metric("lockstep_bad_logits_total") == 0
    assert "suspect" not in router.log()


def test_a_probe_that_crashes_is_the_workers_own_failure(fleet):
    fleet.inject("crash", phase="mlp")
    worker = fleet.start_worker(faulty=True)
    assert worker.exit_code() == 1
    assert "SIGSEGV in mlp" in worker.log().splitlines()[-1] and "ready at" not in worker.log()


def test_probes_take_no_page_of_a_full_cache_and_are_not_counted(fleet):
    flags = [fleet.kv_cache_size(tokens=64), "--max-num-seqs=1"]
    body = {"max_tokens": 44, "ignore_eos": True, "seed": 1, "logprobs": 1}
    quiet = fleet.worker(*flags, NEVER)
    expected = quiet.complete([5] * 20, **body).answer()
    worker = fleet.worker(*flags, OFTEN, faulty=True)
    # Slow steps earn the time for probes between them.
    pace = fleet.inject("slow", worker, phase="sample", ms=20, position=45)
    before = probe_of(worker)["passed"]
    assert worker.complete([5] * 20, **body).answer() == expected
    pace.unlink()
    wait_until(lambda: probe_of(worker)["passed"] > before + 2)
    for name in ("steps", "prompt_tokens", "generated_tokens", "preemptions", "requests"):
        assert worker.metric(f"lockstep_{name}_total") == quiet.metric(f"lockstep_{name}_total")
    assert worker.metric("lockstep_check_seconds_total", check="probe") > 0
    assert 0 <= worker.metric("lockstep_probe_age_seconds") < 600
    assert worker.complete([5] * 20, **body).answer() == expected
    assert worker.metric("lockstep_cached_prompt_tokens_total") == 16


def test_answers_agree_within_a_class(fleet):
    flags = [["--threads=1"], ["--threads=2", "--max-num-seqs=3"], ["--tp=2"]]
    flags += [["--max-num-batched-tokens=1"], ["--dtype=float32"]]
    first, same, *others = [probe_of(fleet.worker(*each)) for each in flags]
    assert re.fullmatch("[0-9a-f]{16}", first["answer"]) and first["passed"] >= 1
    assert (first["class"], first["answer"]) == (same["class"], same["answer"])
    assert len({each["class"] for each in [first, *others]}) == 4


@release
@pytest.mark.parametrize(
    ("name", "format_name"),
    [(name, None) for name in checkpoints.FAMILIES]
    + [("gpt-oss" if each == "mxfp4" else "tiny", each) for each in quantised.FORMATS],
)
def test_neither_processor_nor_limits_nor_traffic_change_an_answer(
    fleet, tmp_path, name, format_name
):
    model = tmp_path / "model"
    if format_name:
        quantised.write(model, format_name, name, 1)
    else:
        checkpoints.write(model, name, 1)
    flags = ["--tp=2", "--threads=3", "--max-model-len=48", "--max-num-batched-tokens=11", OFTEN]
    other = fleet.worker(*flags, model=model, environment={"LOCKSTEP_CPU_PATH": "portable"})
    usual = fleet.worker("--tp=2", "--threads=1", OFTEN, model=model)
    for worker in (usual, other):
        worker.complete([[5] * 33, [6] * 3], n=3, max_tokens=9, echo=True, logprobs=3).answer()
    for worker in (usual, other):
        await_probes(worker, 2)
    assert probe_of(usual)["answer"] == probe_of(other)["answer"]


def write_model(folder, name):
    if name in checkpoints.FAMILIES:
        return checkpoints.write(folder, name)
    kind, _, pooling = name.partition(":")
    model = encoder_checkpoints.write(folder, kind)
    if pooling:
        encoder_checkpoints.add_modules(model, pooling)
    return model


@pytest.mark.parametrize(
    "name",
    [
        "gemma4-moe",
        *(
            pytest.param(name, marks=release)
            for name in [
                "qwen3.5-moe",
                "gemma4-e",
                "gpt-oss",
                "xlm-roberta:mean",
                "bert-scorer",
                "qwen3:lasttoken",
            ]
        ),
    ],
)
@pytest.mark.parametrize(
    "limits",
    [
        [],
        pytest.param(["--max-num-batched-tokens=1", "--max-model-len=4"], marks=release),
    ],
    ids=["usual", "least"],
)
def test_every_kind_of_model_is_probed(fleet, tmp_path, name, limits):
    model = write_model(tmp_path / "model", name)
    worker = fleet.worker("--tp=2", OFTEN, *limits, model=model, faulty=True)
    path, body = (COMPLETIONS, {"prompt": [5, 6], "max_tokens": 2})
    if COMPLETIONS not in (endpoints := worker.status()["endpoints"]):
        path, body = ("/v1/embeddings", {"input": "a"})
    if path in endpoints:
        assert worker.call(path, body).status == 200
    await_probes(worker, 2)
    fleet.inject("miscompute", rank=1, layer=1, once=True)
    assert named(worker.wait_for_incident()) == ("wrong_values", 1)
    assert len(worker.ready().incidents()) == 1


@needs_emulator
@pytest.mark.slow
@pytest.mark.parametrize("name", ["granite", pytest.param("qwen3.5-moe", marks=release)])
def test_probes_on_the_emulated_gpu(fleet, tmp_path, name):
    flags = ["--device=cuda", "--tp=2", "--max-num-seqs=2", "--max-num-batched-tokens=40", OFTEN]
    flags += ["--max-model-len=64", "--stall-timeout=60s", "--restart-after=60s"]
    model = checkpoints.write(tmp_path / "model", name)
    worker = fleet.worker(*flags, model=model, faulty=True, environment=machine())
    worker.complete([[5] * 9, [6] * 3], max_tokens=3).answer()
    assert probe_of(worker)["class"] is None
    os.kill(worker.rank_pids()[0], signal.SIGKILL)
    worker.wait_for_incident()
    assert len(worker.ready().incidents()) == 1

    fleet.inject("bad_rope", rank=1, once=True)
    assert dispute(worker).status == 200
    incident = worker.wait_for_incident(2)
    assert named(incident) == ("wrong_values", 1) and "(cuda:1, GPU-" in incident["message"]


def test_a_dispute_mends_a_worker_that_was_wrong_from_its_start(fleet):
    right = probe_of(fleet.worker())
    fleet.inject("miscompute", once=True)
    worker = fleet.worker(NEVER, faulty=True)
    wrong = probe_of(worker)
    assert wrong["class"] == right["class"] and wrong["answer"] != right["answer"]
    assert dispute(worker, right["answer"]).status == 200
    incident = worker.wait_for_incident()
    assert named(incident) == ("wrong_values", None) and right["answer"] in incident["message"]
    assert probe_of(worker.ready())["answer"] == right["answer"]

    late = worker.call(DISPUTE, {"answer": wrong["answer"], "expected": right["answer"]})
    assert (late.status, late.error()["code"]) == (409, "other_answer")
    assert len(worker.incidents()) == 1


@release
def test_a_false_dispute_costs_a_few_reloads_and_lapses(fleet):
    worker = fleet.worker(HASTY)
    wait_until(lambda: dispute(worker).status == 200 and len(worker.incidents()) == 4)
    assert worker.status()["state"] == "set_aside"
    assert len(worker.ready().incidents()) == 4
    assert dispute(worker).error()["code"] == "dispute_refused"
    worker.complete("Hi").answer()


def test_a_dispute_needs_the_key_and_two_answers(fleet):
    worker = fleet.worker("--api-key=key")
    assert worker.call(DISPUTE, {"answer": OTHER_ANSWER, "expected": "1" * 16}).status == 401
    worker.headers = {"Authorization": "Bearer key"}
    answer = probe_of(worker)["answer"]
    bad = [None, 5, "", "0" * 16, "g" * 16, "1" * 17, "1" * 15 + "\0", "+" + "1" * 15, answer]
    bodies = [b"", b"[]", b"{", b" " * 5000] + [{"answer": answer, "expected": x} for x in bad]
    for body in bodies:
        call = worker.call(DISPUTE, body)
        assert call.status == 400 and "`expected`" in call.error()["message"], body
    worker.headers |= {"Origin": "http://localhost:3000"}
    assert dispute(worker).error()["code"] == "origin_not_allowed"
    assert worker.incidents() == []
