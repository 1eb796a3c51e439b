"""The supervisor on emulated GPUs: the choice of device, the transport ladder, memory, verdicts."""

import contextlib
import ctypes
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from gpu_machines import SMALL, children, machine, needs_emulator, pci_address, uuid
from needs import require
from paths import LOCKSTEP
from servers import Router, is_alive
from stub_server import run_lockstep
from waiting import wait_until

pytestmark = [needs_emulator, pytest.mark.slow]

RTX_4090 = "NVIDIA GeForce RTX 4090"
# Only for machines that hang. A trial that moves is never cut short, however slow it is.
IMPATIENT = "--transport-timeout=8s"
# An emulated kernel is slow, and shows no progress until it ends.
PATIENT = ["--stall-timeout=60s"]
WATCHFUL = ["--stall-timeout=4s"]
NCCL_DEFAULTS = {
    "NCCL_SOCKET_IFNAME=lo",
    "NCCL_NET=Socket",
    "NCCL_RAS_ENABLE=0",
    "NCCL_RUNTIME_CONNECT=0",
    "NCCL_NVLS_ENABLE=0",
    "NCCL_GRAPH_MIXING_SUPPORT=0",
}


def start(fleet, *flags, model=None, **traits):
    return fleet.start_worker(
        "--device=cuda", *SMALL, *PATIENT, *flags, model=model, environment=machine(**traits)
    )


def answer(server):
    reply = server.complete([5, 6, 7], max_tokens=4, temperature=0, ignore_eos=True).json()
    assert reply["usage"]["completion_tokens"] == 4, reply
    return reply["choices"][0]["text"]


def trials(worker):
    return [(each["transport"], each["result"]) for each in worker.status()["transport_trials"]]


def nccl_settings(pid):
    entries = Path(f"/proc/{pid}/environ").read_text().split("\0")
    return {entry for entry in entries if entry.startswith("NCCL_")}


def rank_children(worker):
    """All but the listener to NVML."""
    pids = children(worker)
    for pid in list(pids):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if "nvml" in Path(f"/proc/{pid}/cmdline").read_text().split("\0"):
                pids.remove(pid)
    return pids


def last_words(worker):
    assert worker.exit_code() == 1
    worker.assert_no_process_is_left()
    return worker.log().splitlines()[-1]


def refusal(result):
    assert (result.returncode, result.stdout) == (1, ""), result
    return result.stderr.splitlines()[-1]


def gpu_of(rank):
    return f"rank {rank} (cuda:{rank}, {uuid(rank)}, {pci_address(rank)})"


@pytest.fixture(scope="module")
def right_answer(module_fleet):
    worker = start(module_fleet, "--tp=2").ready()
    text = answer(worker)
    worker.close()
    return text


# What users reported of other servers


def test_tp2_in_a_virtual_machine_without_peer_access_falls_back_by_itself(fleet, right_answer):
    worker = start(fleet, "--tp=2", peer="refused", gpu_name="NVIDIA H100 PCIe").ready()
    assert answer(worker) == right_answer

    status = worker.status()
    assert status["transport"] == "shared_memory"
    assert trials(worker) == [("peer", "error"), ("shared_memory", "passed")]
    assert "peer access is not supported" in status["transport_trials"][0]["message"]
    assert re.search(r"transport peer failed .*peer access is not supported", worker.log())
    assert "transport shared_memory passed" in worker.log()
    in_use = "lockstep_transport_in_use"
    assert worker.metric(in_use, transport="peer", result="error") == 0
    assert worker.metric(in_use, transport="shared_memory", result="passed") == 1
    assert worker.metric(in_use, transport="socket", result="not_tried") == 0


def test_a_tp2_benchmark_without_peer_access_finishes_and_prints_no_emulated_figure(tiny_model):
    flags = ["--batch-size", 1, "--input", 128, "--output", 8, "--tensor-parallel-size", 2]
    command = [
        "bench",
        "latency",
        "--model",
        tiny_model,
        *flags,
        "--rounds=1",
        *SMALL,
        *PATIENT,
        "--json",
    ]
    result = run_lockstep(*command, **machine(peer="refused", NCCL_DEBUG="INFO"))
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report.pop("device").startswith("cuda:0") and report.pop("emulated")
    assert set(report.values()) == {None}


def test_qwen_at_tp2_on_rtx_4090s_without_peer_access_serves(fleet, tmp_path):
    import checkpoints

    folder = checkpoints.write(tmp_path / "qwen", "qwen2")
    flags = ["--served-model-name=qwen", "--trust-remote-code", "--tensor-parallel-size=2"]
    worker = start(fleet, *flags, model=folder, peer="refused", gpu_name=RTX_4090).ready()
    answer(worker)
    assert worker.status()["transport"] == "shared_memory"


def test_an_rtx_4090_whose_peer_access_works_gets_to_use_it(fleet, right_answer):
    worker = start(fleet, "--tp=2", gpu_name=RTX_4090).ready()
    assert answer(worker) == right_answer
    assert trials(worker) == [("peer", "passed")]
    assert worker.status()["ranks"][1]["gpu"]["name"] == RTX_4090
    expected = {"NCCL_P2P_LEVEL=SYS", *NCCL_DEFAULTS}
    assert [nccl_settings(pid) for pid in worker.rank_pids()] == [expected] * 2
    assert "comparing" not in worker.log()  # It is as fast as NVLink.


# The ladder


@pytest.mark.parametrize(
    ("traits", "results"),
    [
        ({"peer": "hangs"}, ["timeout", "passed"]),
        ({"peer": "corrupts"}, ["wrong_value", "passed"]),
        ({"peer": "corrupts", "far_apart": 1}, ["wrong_value", "passed"]),
        ({"peer": "corrupts", "only": "replayed_send"}, ["wrong_value", "passed"]),
        ({"peer": "absent", "shm": "needs_peers"}, ["error", "passed"]),
        (
            {"peer": "absent", "shm": "needs_peers", "NCCL_CUMEM_HOST_ENABLE": 1},
            ["error", "error", "passed"],
        ),
        ({"peer": "refused", "shm": "fails"}, ["error", "error", "passed"]),
        ({"peer": "corrupts", "shm": "hangs"}, ["wrong_value", "timeout", "passed"]),
    ],
    ids=str,
)
def test_a_transport_that_hangs_corrupts_or_fails_is_left_behind(
    fleet, right_answer, traits, results
):
    worker = start(fleet, "--tp=2", IMPATIENT, **traits).ready()
    assert [result for _, result in trials(worker)] == results
    assert answer(worker) == right_answer
    assert worker.incidents() == []
    assert rank_children(worker) == {*worker.rank_pids()}


def test_one_pair_without_peer_access_moves_all_ranks_down_together(fleet):
    worker = start(fleet, "--tp=4", peer="refused:2-3").ready()
    answer(worker)
    assert worker.status()["transport"] == "shared_memory"
    assert all("NCCL_P2P_DISABLE=1" in nccl_settings(pid) for pid in worker.rank_pids())


@pytest.mark.parametrize(
    ("tp", "traits", "ending"),
    [
        (2, {"peer": "absent"}, "between cuda:0 and cuda:1"),
        (3, {"peer": "absent"}, "between all the GPUs"),
        (3, {"peer": "absent:1-2"}, "between cuda:1 and cuda:2"),
        (2, {"peer": "corrupts", "far_apart": 1, "NCCL_P2P_LEVEL": "NVL"}, "NCCL_P2P_LEVEL=NVL"),
    ],
    ids=str,
)
def test_a_first_rung_that_passes_through_the_host_is_not_called_peer(fleet, tp, traits, ending):
    worker = start(fleet, f"--tp={tp}", **traits).ready()
    status = worker.status()
    assert (status["transport"], trials(worker)) == ("peer_or_host", [("peer_or_host", "passed")])
    message = status["transport_trials"][0]["message"]
    assert "shared memory" in message and message.endswith(ending)
    assert re.search(f"transport peer_or_host passed .*{ending}", worker.log())
    in_use = "lockstep_transport_in_use"
    assert worker.metric(in_use, transport="peer_or_host", result="passed") == 1


@pytest.mark.parametrize(
    ("traits", "transport", "level"),
    [
        ({"peer_gb_s": 3}, "peer_or_host", set()),
        ({"peer_gb_s": 20}, "peer", {"NCCL_P2P_LEVEL=SYS"}),
        ({"peer_gb_s": 3, "shm": "fails"}, "peer", {"NCCL_P2P_LEVEL=SYS"}),
        ({"peer_gb_s": 3, "NCCL_P2P_LEVEL": "SYS"}, "peer", {"NCCL_P2P_LEVEL=SYS"}),
    ],
    ids=str,
)
def test_gpus_that_are_far_apart_go_the_faster_way_that_works(fleet, traits, transport, level):
    worker = start(fleet, "--tp=2", far_apart=1, **traits).ready()
    assert trials(worker) == [(transport, "passed")]
    assert nccl_settings(worker.rank_pids()[1]) == level | NCCL_DEFAULTS
    message = worker.status()["transport_trials"][0]["message"]
    assert ("faster than peer access" in message) == (transport == "peer_or_host")


def test_faulty_nvls_does_not_cost_peer_access_unless_the_user_asks_for_it(fleet):
    assert trials(start(fleet, "--tp=2", nvls="fails").ready()) == [("peer", "passed")]
    assert "multicast" in last_words(start(fleet, "--tp=2", nvls="fails", NCCL_NVLS_ENABLE=1))


def test_a_bad_pair_outside_the_group_does_not_count(fleet):
    assert trials(start(fleet, "--tp=2", peer="refused:2-3").ready()) == [("peer", "passed")]


def test_when_no_transport_works_each_ones_reason_is_given(fleet):
    worker = start(fleet, "--tp=2", IMPATIENT, peer="refused", shm="corrupts", socket="hangs")
    assert re.search(
        "no transport works .*; peer: .*peer access is not supported.*"
        "; shared_memory: .*wrong value.*; socket: .*no progress",
        last_words(worker),
    )


def test_running_out_of_memory_in_a_trial_tries_no_other_transport(fleet):
    worker = start(fleet, "--tp=2", gpu_mib=40)
    line = last_words(worker)
    assert "start-up phase open_device" in line and "out of memory" in line
    assert "shared_memory" not in worker.log()


def test_a_hang_in_opening_a_device_names_it_and_blames_no_transport(fleet):
    worker = start(fleet, "--tp=2", "--startup-timeout=6s", stuck=1)
    line = last_words(worker)
    assert f"{gpu_of(1)} made no progress" in line and "start-up phase open_device" in line
    assert "transport peer" not in worker.log()


def test_connecting_may_take_longer_than_the_transport_timeout(fleet):
    worker = start(fleet, "--tp=2", "--transport-timeout=4s", connect_ms=6000).ready()
    assert trials(worker) == [("peer", "passed")]


def test_connecting_that_outlasts_the_startup_timeout_moves_down_a_rung(fleet):
    flags = ["--tp=2", "--startup-timeout=8s", "--transport-timeout=1h"]
    worker = start(fleet, *flags, connect_ms=3600000).ready()
    assert trials(worker) == [("peer", "timeout"), ("shared_memory", "passed")]
    assert worker.status()["transport_trials"][0]["message"].startswith("connecting made no")


def test_a_transport_that_the_user_turned_off_is_not_tried(fleet):
    worker = start(fleet, "--tp=2", NCCL_P2P_DISABLE=1, NCCL_CUMEM_HOST_ENABLE=1).ready()
    assert trials(worker) == [("peer", "skipped"), ("shared_memory", "passed")]
    own = {"NCCL_P2P_DISABLE=1", "NCCL_CUMEM_HOST_ENABLE=1"}
    assert nccl_settings(worker.rank_pids()[1]) == own | NCCL_DEFAULTS


def test_peer_access_that_the_user_insists_on_is_never_turned_off(fleet):
    line = last_words(start(fleet, "--tp=2", peer="refused", NCCL_P2P_DISABLE=0))
    assert "shared_memory: the environment has NCCL_P2P_DISABLE=0" in line


def test_a_hanging_trial_is_shown_keeps_the_probes_alive_and_ends_on_sigterm(fleet):
    worker = start(fleet, "--tp=2", "--transport-timeout=1h", peer="hangs")
    wait_until(lambda: "transports" in worker.status()["message"])
    assert (worker.probe("/livez"), worker.probe("/readyz")) == (200, 503)
    worker.process.terminate()
    assert worker.exit_code() == 0
    worker.assert_no_process_is_left()


# The choice of device


def test_auto_takes_the_gpu_and_the_supervisor_loads_no_cuda(fleet):
    worker = start(fleet, "--device=auto", CUDA_VISIBLE_DEVICES="5").ready()
    [rank] = worker.status()["ranks"]
    assert rank["device"] == "cuda:0"
    assert (rank["gpu"]["uuid"], rank["gpu"]["pci_address"]) == (uuid(5), pci_address(5))
    assert worker.metric("lockstep_rank_gpu_info", rank="0", uuid=uuid(5)) == 1
    assert "transport" not in worker.status()
    assert "lockstep-cuda" in Path(f"/proc/{rank['pid']}/maps").read_text()
    assert "lockstep-cuda" not in Path(f"/proc/{worker.pid}/maps").read_text()


@pytest.mark.parametrize(
    ("traits", "cause"),
    [
        ({"driver": "none"}, "there is no NVIDIA driver"),
        ({"driver": 11080}, "the NVIDIA driver is too old: it runs CUDA up to 11.8"),
        ({"gpus": 0}, "finds no GPU"),
        ({"gpus": 1}, "--tp 2 needs 2 GPUs, and only 1 is visible"),
        ({"CUDA_VISIBLE_DEVICES": "3"}, "visible with CUDA_VISIBLE_DEVICES=3"),
        ({"capability": 75}, "compute capability 7.5"),
        ({"LOCKSTEP_CUDA_MODULE": "/no/such/module.so"}, "cannot load the CUDA module"),
    ],
    ids=str,
)
@pytest.mark.parametrize("command", ["worker", "serve"])
def test_cuda_that_cannot_be_had_says_what_is_missing(tiny_model, command, traits, cause):
    result = run_lockstep(
        command, tiny_model, "--port=0", "--device=cuda", "--tp=2", **machine(**traits)
    )
    assert cause in refusal(result)


def test_a_build_without_code_for_the_card_fails_before_the_weights_load(fleet):
    line = last_words(start(fleet, capability=80, code="missing"))
    assert "start-up phase open_device" in line and "-DCMAKE_CUDA_ARCHITECTURES=80" in line


def test_a_graph_that_fails_on_replay_fails_the_start_and_its_remedy_works(fleet):
    line = last_words(start(fleet, bad_graph=2))
    assert "start-up phase warm_up" in line and "--enforce-eager" in line
    answer(start(fleet, "--enforce-eager", bad_graph=1).ready())


def test_a_driver_that_never_answers_meets_a_deadline(tiny_model, tmp_path):
    os.mkfifo(tmp_path / "module.so")  # Opening it blocks for ever.
    flags = ["--port=0", "--device=cuda", "--startup-timeout=500ms"]
    environment = machine(LOCKSTEP_CUDA_MODULE=tmp_path / "module.so")
    line = refusal(run_lockstep("worker", tiny_model, *flags, **environment))
    assert "did not list its GPUs" in line and "no progress" in line


@pytest.mark.parametrize("traits", [{"driver": 11080}, {"capability": 75}], ids=str)
def test_auto_never_falls_back_from_a_gpu_that_is_unusable(tiny_model, traits):
    result = run_lockstep("worker", tiny_model, "--port=0", **machine(**traits))
    assert "--device cpu" in refusal(result)


def test_auto_never_falls_back_from_a_card_without_a_driver(fleet, tmp_path):
    card = tmp_path / "0000:3b:00.0"
    card.mkdir()
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    mount = 'mount --bind "$0" /sys/bus/pci/devices && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    require(subprocess.run([*wrapper, "true"]).returncode == 0, "a mount namespace")
    worker = fleet.start_worker(
        "--device=auto", wrapper=wrapper, environment=machine(driver="none")
    )
    assert re.search("is present .PCI device 0000:3b:00.0.*no NVIDIA driver", last_words(worker))


def test_auto_says_why_it_uses_the_cpu(fleet):
    worker = start(fleet, "--device=auto", CUDA_VISIBLE_DEVICES="").ready()
    assert worker.status()["ranks"][0]["device"] == "cpu"
    assert "using the CPU, because CUDA_VISIBLE_DEVICES hides every GPU" in worker.log()


def test_each_worker_of_serve_has_its_own_gpus_among_the_visible_ones(fleet):
    command = [LOCKSTEP, "serve", fleet.model, "--dp=2", "--tp=2", *SMALL]
    environment = machine(CUDA_VISIBLE_DEVICES=f"7,{uuid(2)},4,1")
    serve = Router(command, fleet.folder / "serve.log", environment)
    fleet.servers.append(serve)
    workers = serve.ready().wait_routable(2).status()["workers"]
    gpus = {tuple(rank["gpu"]["uuid"] for rank in each["status"]["ranks"]) for each in workers}
    assert gpus == {(uuid(7), uuid(2)), (uuid(4), uuid(1))}
    answer(serve)
    assert "worker 1: ready at" in serve.log()


def test_serve_refuses_more_ranks_than_there_are_gpus(tiny_model):
    result = run_lockstep("serve", tiny_model, "--port=0", "--dp=2", "--tp=2", **machine(gpus=3))
    assert "--dp 2 with --tp 2 needs 4 GPUs, and only 3 are visible" in refusal(result)


def test_float32_checkpoints_are_held_in_16_bits(fleet, tmp_path):
    import checkpoints

    folder = checkpoints.write(tmp_path / "wide", "qwen3")
    assert "bfloat16" in start(fleet, model=folder).ready().log()
    assert "--dtype float32 is for CPUs" in last_words(start(fleet, "--dtype=float32"))


# Memory


def cache_tokens(worker):
    return int(wait_until(lambda: re.search(r"KV cache of (\d+)", worker.log()))[1])


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    """Its context would fill any emulated GPU: a page takes 384 KiB."""
    import checkpoints

    sizes = {"num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 128}
    folder = tmp_path_factory.mktemp("long")
    return checkpoints.write(folder, hidden_size=16, max_position_embeddings=32768, **sizes)


def test_the_kv_cache_takes_its_share_of_the_gpu_and_bounds_requests(fleet, long_model):
    def worker_with(share):
        flags = ["--max-model-len=32768", f"--gpu-memory-utilization={share}"]
        return start(fleet, *flags, model=long_model, gpu_mib=768).ready()

    small, large = worker_with(0.5), worker_with(0.75)
    assert cache_tokens(large) - cache_tokens(small) == 768 // 4 * 1024 // 384 * 16
    refused = small.complete([1] * (cache_tokens(small) + 1), max_tokens=1)
    assert refused.status == 400 and str(cache_tokens(small)) in refused.error()["message"]
    answer(worker_with(1))


@pytest.mark.parametrize(
    ("flags", "mib", "cause"),
    [
        ([], 200, "the model does not fit cuda:0"),
        (["--kv-cache-size=1GiB"], 1024, "--kv-cache-size needs 1.00 GiB of cuda:0"),
    ],
)
def test_what_does_not_fit_the_gpu_is_refused_before_it_is_loaded(fleet, flags, mib, cause):
    assert cause in last_words(start(fleet, *flags, gpu_mib=mib))


# Verdicts


def arm(path, text):
    path.with_suffix(".draft").write_text(text)
    path.with_suffix(".draft").rename(path)


@pytest.mark.parametrize(("tp", "flags"), [(1, []), (4, []), (2, ["--enforce-eager"])])
def test_a_kernel_that_never_ends_is_named_while_the_others_wait_in_nccl(
    fleet, tmp_path, tp, flags
):
    hang, culprit = tmp_path / "hang", tp // 2
    worker = start(fleet, f"--tp={tp}", *WATCHFUL, *flags, hang=hang, peer="refused").ready()
    before, expected = worker.status(), answer(worker)
    old_ranks = worker.rank_pids()
    arm(hang, f"{culprit} 1")
    call = worker.complete([9], max_tokens=2, ignore_eos=True)  # One token: a replayed graph.

    incident = worker.wait_for_incident()
    assert (incident["reason"], incident["rank"]) == ("rank_stalled", culprit)
    assert incident["message"].startswith(f"{gpu_of(culprit)} made no progress")
    assert "in attention, layer 1," in incident["message"]
    assert "waiting for a kernel that has not ended" in incident["message"]
    waiting = {1: "ended", 2: "rank 0 waits for it", 4: "ranks 0, 1 and 3 wait for it"}
    assert incident["message"].endswith(waiting[tp])

    assert call.json()["usage"]["completion_tokens"] == 2
    assert answer(worker) == expected
    assert not any(map(is_alive, old_ranks))
    assert worker.status().get("transport_trials") == before.get("transport_trials")


def test_a_device_error_is_the_cause_and_not_the_ranks_that_it_leaves_waiting(fleet, tmp_path):
    worker = start(fleet, "--tp=2", fault=tmp_path / "fault").ready()
    arm(tmp_path / "fault", "1")
    answer(worker)
    [incident] = worker.incidents()
    assert (incident["reason"], incident["rank"]) == ("rank_died", 1)
    assert gpu_of(1) in incident["message"] and "illegal" in incident["message"]


@pytest.mark.parametrize(
    ("number", "reason"), [(signal.SIGSTOP, "rank_stalled"), (signal.SIGKILL, "rank_died")]
)
def test_a_frozen_or_killed_rank_is_named_with_its_gpu(fleet, right_answer, number, reason):
    worker = start(fleet, "--tp=2", *WATCHFUL).ready()
    os.kill(worker.rank_pids()[1], number)
    call = worker.complete([9], max_tokens=2)
    incident = worker.wait_for_incident()
    assert (incident["reason"], incident["rank"]) == (reason, 1)
    assert incident["message"].startswith(gpu_of(1))
    call.leave()
    assert answer(worker.ready()) == right_answer


@pytest.mark.parametrize("fate", ["lost", "removed"])
def test_ranks_restart_on_their_own_gpus_when_another_falls_off_the_bus(
    fleet, tmp_path, right_answer, fate
):
    traits = {
        fate: tmp_path / "bus",
        "fault": tmp_path / "fault",
        "CUDA_VISIBLE_DEVICES": "0,1,2,3",
    }
    worker = start(fleet, "--tp=2", "--local-worker-index=1", **traits).ready()
    arm(tmp_path / "bus", "0")
    for count in (1, 2):  # The second fault finds a restarted rank on the same GPU.
        arm(tmp_path / "fault", "2")
        assert answer(worker) == right_answer
        assert [incident["rank"] for incident in worker.incidents()] == [0] * count


def test_a_rank_whose_gpu_is_gone_takes_no_other(fleet, tmp_path):
    worker = start(fleet, "--max-restarts=1", removed=tmp_path / "bus").ready()
    arm(tmp_path / "bus", "0")
    os.kill(worker.rank_pids()[0], signal.SIGKILL)
    assert f"{uuid(0)} is gone" in last_words(worker)


def test_a_gpu_that_does_not_answer_stops_only_the_worker_that_needs_it(fleet, tmp_path):
    arm(tmp_path / "bus", "0")
    answer(start(fleet, "--local-worker-index=1", lost=tmp_path / "bus").ready())
    assert "cuda:0 does not answer" in last_words(start(fleet, lost=tmp_path / "bus"))


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["trial", "serving"])
def test_a_rank_that_is_slow_to_exit_is_waited_for(fleet, right_answer, stage):
    if stage == "trial":
        worker = start(fleet, "--tp=2", IMPATIENT, peer="hangs")
        wait_until(lambda: len(rank_children(worker)) == 2)
    else:
        worker = start(fleet, "--tp=2").ready()
    slow, other = rank_children(worker)
    # A traced process stays until its tracer has seen it end.
    ptrace_seize = 0x4206
    if ctypes.CDLL(None).ptrace(ptrace_seize, slow, None, None) != 0:
        pytest.skip("needs ptrace")
    try:
        if stage == "serving":
            os.kill(other, signal.SIGKILL)
        wait_until(lambda: os.waitid(os.P_PID, slow, os.WEXITED | os.WNOWAIT | os.WNOHANG))
        time.sleep(12)  # Longer than a rank on the CPU is given.
    finally:
        os.kill(slow, signal.SIGKILL)
        os.waitpid(slow, 0)
    assert answer(worker.ready()) == right_answer
