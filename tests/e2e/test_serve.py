"""`lockstep serve` with real workers: starting, restarting, giving up and stopping."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from fake_hub import MODEL, WEIGHTS, FakeHub, contents
from needs import require
from overrides import last_of_each
from paths import LOCKSTEP
from servers import Call, is_alive
from stub_server import environment, refusal, run_lockstep
from waiting import DEADLINE_S, wait_until

SMALL = ["--threads=1", "--router-threads=1", "--kv-cache-size=16MiB", "--stall-timeout=60s"]


def stat(pid):
    """The name, state, parent and group of a process; or None if there is none."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        head, tail = Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)
        state, parent, group = tail.split()[:3]
        return head.split("(", 1)[1], state, int(parent), int(group)
    return None


def children(parent):
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if (fields := stat(pid)) and fields[2] == parent]


def descendants(parent):
    return [pid for child in children(parent) for pid in (child, *descendants(child))]


class Serve:
    def __init__(self, log, arguments, wrapper=(), fds=(), **settings):
        self.log = log
        self.port = None
        self.headers = {}
        with log.open("w") as stderr:
            self.process = subprocess.Popen(
                last_of_each([*wrapper, LOCKSTEP, "serve", "--port=0", *SMALL, *arguments]),
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                env=environment(**settings),
                start_new_session=True,
                pass_fds=fds,
            )

    def ready(self):
        line = self.process.stdout.readline()
        found = re.fullmatch(r"Lockstep is serving (.+) at (http://127\.0\.0\.1:(\d+))\n", line)
        assert found, (line, self.log.read_text())
        self.name, self.url, self.port = found[1], found[2], int(found[3])
        return self

    def request(self, path, body=None):
        return Call(self.port, path, body, self.headers)

    def workers(self):
        return self.request("/status").json()["workers"]

    def worker_pids(self):
        return [worker["status"]["pid"] for worker in self.workers() if worker["routable"]]

    def complete(self):
        body = {"model": self.name, "prompt": "Hello", "max_tokens": 8, "ignore_eos": True}
        return self.request("/v1/completions", body)

    def start_held_request(self):
        """Opens a request that cannot end before the ranks, whose ids come too, are continued."""
        ranks = [rank["pid"] for worker in self.workers() for rank in worker["status"]["ranks"]]
        for pid in ranks:
            os.kill(pid, signal.SIGSTOP)
        call = self.complete()
        wait_until(lambda: any(worker["in_flight"] for worker in self.workers()))
        return call, ranks

    def start_draining(self):
        self.process.terminate()
        wait_until(lambda: self.request("/readyz").status == 503)

    def assert_exit(self, code, pids):
        assert self.process.wait(DEADLINE_S) == code, self.log.read_text()
        assert [pid for pid in pids if stat(pid)] == []

    def last_line(self):
        return self.log.read_text().splitlines()[-1]


@pytest.fixture
def serve(tmp_path):
    started = []

    def start(*arguments, **options):
        started.append(Serve(tmp_path / f"serve-{len(started)}.log", arguments, **options))
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        each.process.communicate()
    for each in started:
        assert not re.search("Sanitizer|runtime error", each.log.read_text())


@pytest.fixture
def own_model(tiny_model, tmp_path):
    """A copy that a test may break."""
    return shutil.copytree(tiny_model, tmp_path / "model")


def test_a_fleet_serves_and_ctrl_c_leaves_no_process(serve, tiny_model):
    fleet = serve(tiny_model, "--dp", 2, "--tp", 2).ready()
    assert fleet.name == str(tiny_model)
    workers = fleet.worker_pids()
    assert sorted(workers) == sorted(children(fleet.process.pid))
    assert [stat(pid)[3] for pid in workers] == workers
    family = descendants(fleet.process.pid)
    assert [stat(pid)[0] for pid in family] == ["lockstep"] * 6
    assert fleet.complete().json()["usage"]["completion_tokens"] == 8

    assert "2 of 2 workers routable" in run_lockstep("status", fleet.url).stdout
    flags = ["--requests=6", "--input=100", "--output=5", "--json"]
    report = json.loads(run_lockstep("bench", "serve", "--url", fleet.url, *flags).stdout)
    assert (report["completed"], report["output_tokens"]) == (6, 30)
    assert report["prompt_tokens"] == pytest.approx(600, rel=0.15)

    os.killpg(fleet.process.pid, signal.SIGINT)
    fleet.assert_exit(0, family)
    assert not re.search("Z (warn|error)", fleet.log.read_text())


def test_a_resumable_stream_can_be_claimed(serve, tiny_model):
    fleet = serve(tiny_model, "--dp", 2, "--resumable-memory=1MiB").ready()
    body = {"prompt": "Hello", "max_tokens": 8, "n": 2, "stream": True}
    fleet.headers = {"X-Resumable": "1"}
    first, rest = fleet.request("/v1/completions", body).body().split(b"\n\n", 1)
    fleet.headers = {"Last-Event-ID": first.split()[1].decode()}
    assert fleet.request("/v1/completions", body).body() == rest


def test_the_printed_command_works_and_the_key_stays_secret(serve, tiny_model, tmp_path):
    name = 'it\'s "a" $(model) \\ `x`'
    (tmp_path / "key").write_text("hunter2\n")
    fleet = serve(
        tiny_model, "--served-model-name", name, "--api-key-file", tmp_path / "key"
    ).ready()
    banner = "".join(fleet.process.stdout.readline() for _ in range(4))
    shell = subprocess.run(
        ["sh", "-c", banner.splitlines()[-1]],
        env=environment(LOCKSTEP_API_KEY="hunter2", no_proxy="*"),
        capture_output=True,
        timeout=DEADLINE_S,
    )
    answer = json.loads(shell.stdout)
    assert (fleet.name, answer["model"], answer["object"]) == (name, name, "chat.completion")

    assert fleet.request("/status").status == 401
    fleet.headers["Authorization"] = "Bearer hunter2"
    [worker] = fleet.workers()
    assert "needs an API key" in refusal(run_lockstep("status", worker["url"]))
    command_line = Path(f"/proc/{worker['status']['pid']}/cmdline").read_text()
    assert "hunter2" not in banner + command_line + fleet.log.read_text()


def test_a_dead_worker_returns_at_its_address(serve, tiny_model):
    fleet = serve(tiny_model).ready()
    [before] = fleet.workers()
    family = descendants(fleet.process.pid)
    os.kill(before["status"]["pid"], signal.SIGKILL)
    assert fleet.complete().json()["usage"]["completion_tokens"] == 8
    [after] = fleet.workers()
    assert after["url"] == before["url"]
    assert after["status"]["pid"] != before["status"]["pid"]
    wait_until(lambda: not any(map(stat, family)))
    assert "was killed by SIGKILL; restarting it" in fleet.log.read_text()


def test_a_replaced_worker_does_not_follow_a_link_that_has_moved(serve, own_model, tmp_path):
    link = tmp_path / "current"
    link.symlink_to(own_model)
    fleet = serve(link).ready()
    before = fleet.complete().json()["system_fingerprint"]
    link.unlink()
    link.symlink_to(tmp_path)
    os.kill(fleet.worker_pids()[0], signal.SIGKILL)
    assert fleet.complete().json()["system_fingerprint"] == before


@pytest.mark.parametrize("name", [WEIGHTS, "chat_template.jinja"])
def test_two_models_are_never_served_at_once(serve, own_model, name):
    def replace(content):
        (own_model / "draft").write_bytes(content)
        (own_model / "draft").rename(own_model / name)

    def fingerprints():
        return {fleet.complete().json()["system_fingerprint"] for _ in range(4)}

    fleet = serve(own_model, "--dp=2", "--policy=round-robin", "--warm-up=0").ready()
    old = fingerprints()
    original = (own_model / name).read_bytes()
    changed = original[:-1] + bytes([original[-1] ^ 1]) if name == WEIGHTS else original + b"!"
    replace(changed)
    first, second = fleet.worker_pids()
    os.kill(first, signal.SIGKILL)

    def was_refused_twice():
        assert fingerprints() == old
        return fleet.log.read_text().count("weights_changed") >= 2

    wait_until(was_refused_twice)
    assert fleet.worker_pids() == [second]
    replace(original)
    wait_until(lambda: len(fleet.worker_pids()) == 2)
    assert fingerprints() == old

    replace(changed)
    for pid in fleet.worker_pids():
        os.kill(pid, signal.SIGKILL)
    [new] = fingerprints()
    assert {new} != old
    wait_until(lambda: "no worker of the old ones is left" in fleet.log.read_text())


def test_workers_die_with_a_killed_parent_even_when_frozen(serve, tiny_model):
    fleet = serve(tiny_model, "--dp=2").ready()
    family = descendants(fleet.process.pid)
    os.kill(fleet.worker_pids()[0], signal.SIGSTOP)
    fleet.process.kill()
    wait_until(lambda: not any(map(is_alive, family)))


def test_a_frozen_worker_is_replaced_and_its_request_finishes(serve, tiny_model):
    fleet = serve(tiny_model, "--stall-timeout=1s", "--restart-after=2s").ready()
    [frozen] = fleet.worker_pids()
    os.killpg(frozen, signal.SIGSTOP)
    assert fleet.complete().json()["usage"]["completion_tokens"] == 8
    assert stat(frozen) is None and "has not answered" in fleet.log.read_text()


def test_a_worker_that_cannot_start_ends_everything(serve, tiny_model):
    fleet = serve(tiny_model, "--dp=2", LOCKSTEP_CPU_PATH="abacus")
    assert fleet.process.wait(DEADLINE_S) == 1
    log = fleet.log.read_text()
    fleet.assert_exit(1, re.findall(r"as process (\d+)", log))
    assert re.search(r"worker \d: rank 0 .*abacus", log)
    assert re.search(r"before it was ever ready, worker \d exited with code 1", fleet.last_line())
    assert fleet.process.stdout.read() == ""


@pytest.mark.slow
def test_it_gives_up_only_when_all_workers_keep_dying(serve, own_model):
    fleet = serve(own_model, "--dp=2").ready()
    first, second = fleet.worker_pids()
    (own_model / "tokenizer.json").unlink()
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: fleet.log.read_text().count("exited with code 1; restarting") >= 5)
    assert fleet.complete().status == 200
    os.kill(second, signal.SIGKILL)
    fleet.assert_exit(1, [first, second])
    assert "every worker has failed 5 times in a row" in fleet.last_line()


def test_a_drain_lets_open_requests_finish(serve, tiny_model):
    fleet = serve(tiny_model, "--drain-timeout=10m").ready()
    family = descendants(fleet.process.pid)
    call, ranks = fleet.start_held_request()
    fleet.start_draining()
    assert [worker["state"] for worker in fleet.workers()] == ["ready"]
    os.kill(ranks[0], signal.SIGCONT)
    assert call.json()["usage"]["completion_tokens"] == 8
    fleet.assert_exit(0, family)


def test_a_drain_ends_at_its_timeout(serve, tiny_model):
    fleet = serve(tiny_model, "--drain-timeout=200ms").ready()
    family = descendants(fleet.process.pid)
    call, _ = fleet.start_held_request()
    fleet.process.terminate()
    assert call.status == 503
    fleet.assert_exit(0, family)


def test_a_second_signal_ends_a_drain(serve, tiny_model):
    fleet = serve(tiny_model, "--drain-timeout=1h", "--stall-timeout=1h").ready()
    family = descendants(fleet.process.pid)
    call, _ = fleet.start_held_request()
    fleet.start_draining()
    fleet.process.terminate()
    fleet.assert_exit(128 + signal.SIGTERM, family)
    call.leave()


def test_as_process_1_it_reaps_orphans_and_obeys_sigterm(serve, tiny_model):
    unshare = ["unshare", "--pid", "--kill-child", "--mount-proc"]
    require(subprocess.run([*unshare, "true"]).returncode == 0, "root, for a PID namespace")
    fleet = serve(tiny_model, wrapper=unshare).ready()
    [init] = children(fleet.process.pid)
    worker, rank = descendants(init)
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: not stat(rank))
    assert fleet.complete().status == 200
    os.kill(init, signal.SIGTERM)
    fleet.assert_exit(0, [init])


def test_a_download_is_made_once_and_keeps_the_hub_id_as_the_name(serve, tiny_model, tmp_path):
    with FakeHub({path.name: path.read_bytes() for path in Path(tiny_model).iterdir()}) as hub:
        fleet = serve(MODEL, "--dp=2", **hub_settings(hub, tmp_path)).ready()
        assert len(hub.downloads(WEIGHTS)) == 1
    assert [worker["status"]["model"] for worker in fleet.workers()] == [MODEL, MODEL]
    assert "Z warn" not in fleet.log.read_text()


def test_flags_give_the_hubs_token_and_cache(serve, tiny_model, tmp_path):
    with FakeHub({path.name: path.read_bytes() for path in Path(tiny_model).iterdir()}) as hub:
        hub.gate = "hf_secret"
        flags = ["--hf-token", hub.gate, "--download-dir", tmp_path / "models"]
        fleet = serve(MODEL, *flags, **hub_settings(hub, tmp_path)).ready()
    assert list((tmp_path / "models").glob(f"models--*/snapshots/*/{WEIGHTS}"))
    assert not (tmp_path / "hub").exists()
    [worker] = fleet.workers()
    arguments = Path(f"/proc/{worker['status']['pid']}/cmdline").read_text()
    assert hub.gate not in arguments + fleet.log.read_text()


def hub_settings(hub, folder):
    return {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(folder),
        "HF_HUB_CACHE": str(folder / "hub"),
        "HF_HUB_OFFLINE": "0",
        "HF_TOKEN": "",
        "no_proxy": "*",
    }


def test_during_a_download_it_is_live_and_ctrl_c_ends_it(serve, tiny_model, tmp_path):
    with FakeHub(contents(tiny_model)) as hub, socket.create_server(("127.0.0.1", 0)) as listener:
        hub.hold(WEIGHTS, 1000)
        listener.setblocking(False)
        fd = listener.fileno()
        fleet = serve(MODEL, f"--listen-fd={fd}", fds=[fd], **hub_settings(hub, tmp_path))
        fleet.port = listener.getsockname()[1]
        assert (fleet.request("/livez").status, fleet.request("/readyz").status) == (200, 503)
        wait_until(lambda: hub.downloads(WEIGHTS))
        wait_until(lambda: re.search("worker http.* is ", fleet.log.read_text()))
        assert "Z warn" not in fleet.log.read_text()
        fleet.process.send_signal(signal.SIGINT)
        fleet.assert_exit(0, [])
    assert "started worker" not in fleet.log.read_text()


def test_a_busy_port_fails_before_the_model_is_looked_for():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = refusal(run_lockstep("serve", "/no/such/model", "--port", port))
    assert str(port) in message
    assert "in use" in message


def test_a_bad_model_gets_one_line_however_many_workers(own_model):
    flags = [own_model, "--dp=4", "--port=0"]
    assert "heads" in refusal(run_lockstep("serve", *flags, "--tp=63"))
    (own_model / WEIGHTS).write_bytes((own_model / WEIGHTS).read_bytes()[:-1])
    assert WEIGHTS in refusal(run_lockstep("serve", *flags))


def test_dummy_weights_need_no_file(serve, own_model):
    (own_model / WEIGHTS).unlink()
    assert serve(own_model, "--load-format=dummy").ready().complete().status == 200
