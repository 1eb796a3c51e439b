"""`lockstep doctor`, on this machine's CPU and on emulated GPUs."""

import itertools
import json
import os
import re
import shutil
import subprocess

import pytest
from gpu_machines import machine, needs_emulator, pci_address, uuid
from overrides import last_of_each
from paths import LOCKSTEP
from stub_server import run_lockstep


def doctor(*flags, logits=False, **environment):
    flags += () if logits else ("--no-compare-logits",)
    result = run_lockstep("doctor", "--json", *flags, **environment)
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["ok"] else 1)
    assert report["ok"] == (not findings(report, "problem"))
    return report


def findings(report, status, check=None):
    matching = [each for each in report["checks"] if each["status"] == status]
    return [each for each in matching if check in (None, each["check"])]


def results(report):
    return [each["result"] for each in report["transport_trials"]]


def verdicts(report):
    """Of cuda:0 eagerly, cuda:0 from a graph, cuda:1 eagerly, and so on."""
    return [each["result"] for each in report["logits"]]


def test_a_cpu_machine_and_a_model_that_fits(tiny_model):
    flags = ["--tp=2", f"--model={tiny_model}", "--kv-cache-size=6MiB"]
    report = doctor(*flags, CUDA_VISIBLE_DEVICES="")
    assert (report["ok"], report["device"], report["gpus"]) == (True, "cpu", [])
    assert report["model"]["kv_cache_bytes"] == 6 << 20
    assert {"cpu", "dev_shm", "limit", "model"} <= {each["check"] for each in report["checks"]}
    text = run_lockstep("doctor", *flags, CUDA_VISIBLE_DEVICES="").stdout
    assert "LlamaForCausalLM fits" in text and text.endswith("\nTP=2 would run on cpu.\n")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--tp=9", "from 1 to 8"),
        ("--kv-cache-size=1000TiB", "--kv-cache-size"),
        ("--model=/no/such/folder", "/no/such/folder"),
    ],
)
def test_a_model_that_would_not_run(tiny_model, flag, cause):
    flags = last_of_each(["--device=cpu", f"--model={tiny_model}", flag])
    [problem] = findings(doctor(*flags), "problem")
    assert problem["check"] == "model" and cause in problem["detail"]


def test_a_folders_weights_are_checked(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / "model.safetensors").write_text("cut short")
    [problem] = findings(doctor("--device=cpu", folder), "problem")
    assert "model.safetensors" in problem["detail"]


def test_a_cache_that_is_shorter_than_the_context_is_a_warning(tiny_model):
    report = doctor("--device=cpu", tiny_model, "--kv-cache-size=64KiB")
    [warning] = findings(report, "warning", "model")
    assert report["ok"] and "--max-model-len" in warning["remedy"]


def test_low_limits_and_too_few_cores_come_with_remedies():
    command = ["prlimit", "--nofile=1024:1024", LOCKSTEP, "doctor", "--device=cpu", "--tp=128"]
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    text = subprocess.check_output([*one_core, *command], text=True)
    assert re.search(r"warning +limit +1024 open files\n +remedy +Raise the hard limit", text)
    assert re.search(r"warning +cpu +1 usable core,.*\n +remedy ", text)


@needs_emulator
@pytest.mark.slow
def test_sound_gpus_pass_every_rung_and_no_emulated_time_is_shown(tiny_model):
    report = doctor("--tp=2", tiny_model, logits=True, **machine(gpus=2))
    assert verdicts(report) == ["passed"] * 4
    assert report["conclusion"] == "TP=2 would run on cuda, over transport peer."
    assert results(report) == ["passed"] * 3
    assert [gpu["uuid"] for gpu in report["gpus"]] == [uuid(0), uuid(1)]
    assert {"driver_cuda", "cuda", "cublas", "nccl"} <= report["versions"].keys()
    assert report["model"]["kv_cache_tokens"] >= 4096
    assert report["emulated"] and "all_reduce" not in report["transport_trials"][0]


@needs_emulator
@pytest.mark.slow
@pytest.mark.parametrize(("peer", "trial"), [("hangs", "timeout"), ("corrupts", "wrong_value")])
def test_peer_access_that_is_claimed_and_does_not_work(peer, trial):
    report = doctor("--tp=2", "--transport-timeout=8s", **machine(peer=peer))
    assert (report["ok"], report["transport"]) == (True, "shared_memory")
    [pair] = report["peer_access"]
    assert (pair["claimed"], pair["trial"]) == (True, trial)
    assert "IOMMU" in findings(report, "warning", "peer_access")[0]["remedy"]


@needs_emulator
@pytest.mark.slow
def test_the_one_pair_without_peer_access_is_found():
    report = doctor("--tp=3", **machine(peer="refused:1-2"))
    assert [
        (*pair["devices"], pair["claimed"], pair["trial"]) for pair in report["peer_access"]
    ] == [
        ("cuda:0", "cuda:1", True, "passed"),
        ("cuda:0", "cuda:2", True, "passed"),
        ("cuda:1", "cuda:2", False, "error"),
    ]


@needs_emulator
@pytest.mark.slow
def test_a_pair_that_passes_through_the_host_is_told_from_those_that_do_not():
    report = doctor("--tp=3", **machine(peer="absent:1-2"))
    assert report["conclusion"] == "TP=3 would run on cuda, over transport peer_or_host."
    pairs = [(pair["trial"], pair["may_use_host"]) for pair in report["peer_access"]]
    assert pairs == [("passed", False), ("passed", False), ("passed", True)]
    assert findings(report, "ok", "peer_access")[2]["detail"].endswith("passed, through the host")


@needs_emulator
@pytest.mark.slow
def test_pairs_across_a_host_bridge_are_really_tried():
    report = doctor("--tp=3", **machine(peer="corrupts", far_apart=1))
    assert [pair["trial"] for pair in report["peer_access"]] == ["wrong_value"] * 3


@needs_emulator
@pytest.mark.slow
def test_what_nccl_logs_stays_out_of_the_json():
    result = run_lockstep(
        "doctor", "--json", "--tp=2", "--no-compare-logits", **machine(NCCL_DEBUG="INFO")
    )
    assert json.loads(result.stdout)["ok"]
    assert "NCCL INFO rank 1" in result.stderr


@needs_emulator
@pytest.mark.slow
def test_no_transport_is_a_problem_with_a_remedy_for_each():
    report = doctor("--tp=2", **machine(peer="refused", shm="fails", socket="fails"))
    assert report["conclusion"] == "TP=2 would not run on cuda."
    peer, memory, socket = (each["remedy"] for each in findings(report, "problem", "transport"))
    assert "nvidia-smi topo" in peer and "--shm-size" in memory and "loopback" in socket


@needs_emulator
@pytest.mark.slow
@pytest.mark.parametrize(
    ("traits", "cause"),
    [
        ({"driver": "none"}, "no NVIDIA driver; install one"),
        ({"driver": 11080}, "install driver"),
        ({"gpus": 1}, "needs 2 GPUs"),
        ({"code": "missing"}, "-DCMAKE_CUDA_ARCHITECTURES="),
        ({"code": "newer_ptx"}, "newer than the driver"),
        ({"gpu_mib": 40}, "out of memory"),
        ({"gpu_mib": 200}, "does not fit"),
    ],
    ids=str,
)
def test_gpus_that_would_not_run_it(tiny_model, traits, cause):
    report = doctor("--device=cuda", "--tp=2", tiny_model, **machine(**traits))
    [problem] = findings(report, "problem")
    assert cause in problem["detail"]


@needs_emulator
@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_sound_gpu_is_well_within_the_limit_and_no_file_is_left(tmp_path, dtype):
    report = doctor(f"--dtype={dtype}", logits=True, **machine(gpus=1, TMPDIR=tmp_path))
    assert [each["mode"] for each in report["logits"]] == ["eager", "graph"]
    assert all(0 < each["difference"] < each["tolerance"] / 2 for each in report["logits"])
    assert all(f"for {dtype} " in each["detail"] for each in findings(report, "ok", "logits"))
    assert not list(tmp_path.iterdir())


@needs_emulator
@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "expected", "named", "remedy"),
    [
        ("eager", ["wrong_value", "not_tried"], "eagerly", "--device cpu"),
        ("graph", ["passed", "wrong_value"], "from a graph", "--enforce-eager"),
        ("always:1", ["passed"] * 2 + ["wrong_value", "not_tried"], "eagerly", "VISIBLE_DEVICES"),
    ],
    ids=["eager", "graph", "one-gpu"],
)
def test_a_gpu_that_computes_wrongly_is_named(wrong, expected, named, remedy):
    gpus = len(expected) // 2
    report = doctor(f"--tp={gpus}", logits=True, **machine(gpus=gpus, wrong=wrong))
    assert verdicts(report) == expected
    assert report["conclusion"] == f"TP={gpus} would give wrong answers on cuda."
    [problem] = findings(report, "problem")
    entry = report["logits"][expected.index("wrong_value")]
    assert entry["difference"] > 3 * entry["tolerance"]
    gpu = f"cuda:{gpus - 1} (Emulated GPU, {pci_address(gpus - 1)})"
    assert problem["detail"].startswith(f"{gpu}, {named}: WRONG")
    assert f"{entry['difference']:.2g} in " in problem["detail"] and remedy in problem["remedy"]


@needs_emulator
@pytest.mark.slow
@pytest.mark.parametrize("part", ["attention", "sampling"])
def test_a_race_that_needs_a_long_context_or_a_large_vocabulary_is_found(part):
    report = doctor(logits=True, **machine(gpus=1, hasty=part))
    assert verdicts(report) == ["wrong_value", "not_tried"]


@needs_emulator
@pytest.mark.release
def test_each_kernel_of_the_small_model_counts_in_its_logits():
    passed = []
    for number in itertools.count(1):
        result = run_lockstep("doctor", "--json", **machine(gpus=1, skip=number))
        if f"kernel {number} is skipped" not in result.stderr:
            break
        passed.append(verdicts(json.loads(result.stdout))[0] == "passed")
    # One kernel only writes progress. The steps are greedy, so the sampler's cut-off and its draw
    # have nothing to do either.
    assert len(passed) >= 31 and sum(passed) == 3


@needs_emulator
@pytest.mark.slow
@pytest.mark.parametrize("values", ["nan", "zero"])
def test_logits_that_are_not_numbers_or_are_flat_do_not_pass(values):
    report = doctor(logits=True, **machine(gpus=1, wrong="always", wrong_as=values))
    [problem] = findings(report, "problem", "logits")
    assert verdicts(report)[0] == "wrong_value"
    assert ("not finite" in problem["detail"]) == (values == "nan")


@needs_emulator
@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "gpus", "wrong", "unused"),
    [(["--enforce-eager"], 1, "graph", "graphs"), ([], 2, "always:1", "this GPU")],
)
def test_a_fault_that_this_worker_would_not_meet_is_a_warning(flags, gpus, wrong, unused):
    report = doctor(*flags, logits=True, **machine(gpus=gpus, wrong=wrong))
    [warning] = findings(report, "warning", "logits")
    assert report["ok"] and "WRONG" in warning["detail"]
    assert warning["detail"].endswith(f"would not use {unused}")


@needs_emulator
@pytest.mark.slow
@pytest.mark.parametrize(("trait", "cause"), [("hang", "no progress"), ("fault", "illegal memory")])
def test_a_kernel_of_the_small_model_that_hangs_or_dies_gets_a_verdict(tmp_path, trait, cause):
    (tmp_path / "request").write_text("0")
    environment = machine(gpus=1, **{trait: tmp_path / "request"})
    report = doctor("--startup-timeout=5s", logits=True, **environment)
    [problem] = findings(report, "problem", "logits")
    assert verdicts(report) == ["error", "not_tried"] and cause in problem["detail"]


@needs_emulator
@pytest.mark.slow
@pytest.mark.parametrize(
    ("tp", "capability", "nccl", "statuses"),
    [
        (2, 120, 22501, ["problem"]),
        (2, 120, 22602, ["warning"]),
        (2, 120, 22809, []),
        (2, 90, 22501, []),
        (1, 120, 22501, []),
    ],
)
def test_an_nccl_that_is_too_old_for_the_card_is_named(tp, capability, nccl, statuses):
    report = doctor(f"--tp={tp}", **machine(capability=capability, nccl=nccl))
    found = [each for each in report["checks"] if each["check"] == "nccl"]
    assert [each["status"] for each in found] == statuses
    assert report["ok"] == (statuses != ["problem"])
    for each in found:
        assert each["detail"].startswith(f"NCCL {report['versions']['nccl']} is too old for cuda:0")
