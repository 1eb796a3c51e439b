"""A worker that cannot start says why in one line, exits non-zero, and leaves no process."""

import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from needs import require
from overrides import last_of_each
from paths import BUILD, LOCKSTEP
from servers import Call, is_alive
from stub_server import refusal, run_lockstep
from waiting import wait_until


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--tp=9"], "from 1 to 8"),
        (["--tp=0"], "from 1 to 128"),
        (["--max-model-len=5000"], "more than the model's 4096 positions"),
        (["--kv-cache-size=1000TiB"], "--kv-cache-size"),
        (["--max-num-seq=4"], "--max-num-seqs"),
        (["--chat-template={% if %}"], "line 1"),
        (["--model=/no/such/folder"], "/no/such/folder"),
        (["--model="], "--model"),
    ],
)
@pytest.mark.parametrize("command", ["worker", "serve"])
def test_a_bad_flag(tiny_model, command, arguments, cause):
    flags = last_of_each(["--port=0", f"--model={tiny_model}", *arguments])
    assert cause in refusal(run_lockstep(command, *flags))


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def shorten(path):
    os.truncate(path, path.stat().st_size - 1)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "config.json").unlink(), "config.json"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer.json"),
        (lambda folder: shorten(folder / "model.safetensors"), "model.safetensors"),
        (lambda folder: edit_config(folder, num_hidden_layers=4), "model.layers.3"),
        (lambda folder: edit_config(folder, model_type="t5", architectures=["T5Model"]), "T5Model"),
    ],
)
@pytest.mark.parametrize("command", ["worker", "serve"])
def test_a_bad_folder(tiny_model, tmp_path, command, damage, cause):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    damage(folder)
    assert cause in refusal(run_lockstep(command, "--port=0", folder))


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_sleeps_in_start_up_is_named(fleet, rank):
    for phase in ("spawn", "open_device", "load_weights", "allocate_cache", "warm_up"):
        fault = fleet.inject("block", rank=rank, phase=phase)
        worker = fleet.start_worker("--tp=2", "--startup-timeout=700ms", faulty=True)
        assert worker.exit_code() == 1
        [line] = worker.log().splitlines()
        assert f"rank {rank} (cpu) made no progress" in line and f"start-up phase {phase};" in line
        worker.assert_no_process_is_left()
        fault.unlink()


def test_slow_loading_is_live_unready_shown_and_not_killed(fleet):
    hold = fleet.inject("hold", rank=1, phase="load_weights")
    worker = fleet.start_worker("--tp=2", "--startup-timeout=1s", faulty=True)
    wait_until(lambda: any(rank["idle_s"] > 3 for rank in worker.status()["ranks"]))
    status = worker.status()
    assert status["state"] == "loading"
    assert [rank["phase"] for rank in status["ranks"]] == ["warm_up", "load_weights"]
    assert (worker.probe("/livez"), worker.probe(), worker.complete("Hi").status) == (200, 503, 503)
    hold.unlink()
    assert worker.ready().incidents() == []


def test_sigterm_while_loading_exits_0(fleet):
    fleet.inject("hold", phase="load_weights")
    worker = fleet.start_worker("--tp=2", faulty=True)
    wait_until(lambda: worker.status()["ranks"])
    worker.process.terminate()
    assert worker.exit_code() == 0
    worker.assert_no_process_is_left()


def test_a_restart_that_cannot_load_is_tried_a_bounded_number_of_times(fleet):
    worker = fleet.worker("--max-restarts=2", faulty=True)
    fleet.inject("fail", phase="load_weights")
    os.kill(worker.rank_pids()[0], signal.SIGKILL)
    assert worker.exit_code() == 1
    last = worker.log().splitlines()[-1]
    assert "after 2 restarts" in last and "load_weights; its last error: out of memory" in last


def test_service_links_collide_with_no_setting(fleet):
    names = ["LOCKSTEP", "LOCKSTEP_ROUTER", "LOCKSTEP_WORKER", "LOCKSTEP_API", "HF"]
    links = {f"{name}_PORT": "tcp://127.0.0.1:1" for name in names}
    links |= {f"{name}_SERVICE_HOST": "127.0.0.1" for name in names}
    router = fleet.router([fleet.worker(environment=links)], environment=links)
    router.complete("Hi").answer()


def test_ipv6_between_client_router_and_worker(fleet):
    addresses = Path("/proc/net/if_inet6")
    require(addresses.exists() and addresses.read_text(), "IPv6")
    fleet.router([fleet.worker(host="::1")], host="::1").complete("Hi").answer()


def test_sixteen_workers_start_at_once(fleet):
    workers = [fleet.start_worker("--tp=2") for _ in range(16)]
    answers = {worker.ready().complete("Hi", seed=1).answer() for worker in workers}
    assert len(answers) == 1


def test_a_yaml_file_and_dummy_weights(fleet, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / "model.safetensors").unlink()
    config = tmp_path / "lockstep.yaml"
    config.write_text("tensor_parallel_size: 2\nload-format: dummy\ncontext-length: 64\n")
    worker = fleet.worker(f"--config={config}", model=folder)
    assert len(worker.rank_pids()) == 2
    assert worker.chat("Hi", ignore_eos=True).json()["usage"]["total_tokens"] == 64


@pytest.mark.slow
def test_the_installed_program_works_and_has_no_fault_injection(tiny_model, tmp_path):
    subprocess.run(["cmake", "--install", BUILD, "--prefix", tmp_path], check=True)
    program = tmp_path / "bin" / "lockstep"
    assert b"LOCKSTEP_FAULTS" not in program.read_bytes() + LOCKSTEP.read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [program, "serve", tiny_model, "--tp=2", f"--listen-fd={listener.fileno()}"]
        with subprocess.Popen(command, cwd="/", pass_fds=[listener.fileno()]) as process:
            status = Call(listener.getsockname()[1], "/v1/completions", {"prompt": "Hi"}).status
            process.terminate()
    assert (status, process.returncode, is_alive(process.pid)) == (200, 0, False)
