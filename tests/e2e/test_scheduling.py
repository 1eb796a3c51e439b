"""Full caches, full queues, and clients that leave or never read."""

import collections
import contextlib
import json
import os
import shutil
import socket
from pathlib import Path

import pytest
from servers import COMPLETIONS, Call
from waiting import wait_until

LONG = {"max_tokens": 4000, "ignore_eos": True}


def resident_kib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0])


def test_a_prompt_that_fits_the_context_but_not_the_cache_is_refused(fleet):
    worker = fleet.worker(fleet.kv_cache_size(tokens=64))
    call = worker.complete([1] * 100)
    assert call.status == 400
    assert "100 tokens, and the KV cache holds 64" in call.error()["message"]
    assert worker.complete([1] * 50, **LONG).json()["usage"]["total_tokens"] == 64


def test_of_two_that_fit_only_one_at_a_time_the_older_goes_first(fleet):
    worker = fleet.worker(fleet.kv_cache_size(tokens=128), faulty=True)
    hold = fleet.hold(127 - 1)
    older = worker.complete([1] * 80, **LONG)
    worker.wait_for_load(running=1)
    younger = worker.complete([2] * 80, **LONG)
    worker.wait_for_load(running=1, waiting=1, kv_usage=1)
    assert worker.metric("lockstep_prompt_tokens_total") == 80
    hold.unlink()
    assert [call.json()["usage"]["total_tokens"] for call in (older, younger)] == [128, 128]
    worker.wait_idle()


def test_a_long_prefill_does_not_starve_decoding(fleet):
    worker = fleet.worker("--max-num-batched-tokens=11", faulty=True)
    first_hold = fleet.hold(0)
    decoding = worker.complete([1], stream=True, logprobs=0, max_tokens=50, ignore_eos=True)
    worker.wait_for_load(running=1)
    prefilling = worker.complete([2] * 2000, max_tokens=1)
    worker.wait_for_load(waiting=1)
    second_hold = fleet.hold(600)
    first_hold.unlink()
    assert len(decoding.events()) == 50
    second_hold.unlink()
    prefilling.answer()


@pytest.mark.parametrize("routed", [False, True], ids=["direct", "routed"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("stage", ["queued", "prefill", "decode"])
def test_work_stops_when_the_client_leaves(fleet, stage, stream, routed):
    worker = fleet.worker("--max-num-seqs=1", "--max-num-batched-tokens=16", faulty=True)
    server = fleet.router([worker]) if routed else worker
    hold = fleet.hold({"queued": 0, "prefill": 40, "decode": 110}[stage])
    ahead = [server.complete([2], max_tokens=1)] if stage == "queued" else []
    worker.wait_for_load(running=len(ahead))
    call = server.complete([1] * 100, stream=stream, **LONG)
    worker.wait_for_sequences(len(ahead) + 1)
    steps = {"queued": 1, "prefill": 3, "decode": 7 + 11}[stage]
    wait_until(lambda: worker.metric("lockstep_steps_total") == steps)

    call.leave()
    wait_until(lambda: worker.metric("lockstep_requests_total", outcome="cancelled") == 1)
    hold.unlink()
    worker.wait_idle()
    assert worker.metric("lockstep_steps_total") == steps
    assert [other.status for other in ahead] == [200] * len(ahead)
    if routed:
        wait_until(lambda: server.status()["in_flight"] == 0)


@pytest.mark.parametrize("routed", [False, True], ids=["direct", "routed"])
def test_ten_times_capacity_gets_early_429s_and_memory_stays_flat(fleet, routed):
    worker = fleet.worker("--max-num-seqs=4", "--max-waiting-seqs=4", faulty=True)
    server = fleet.router([worker], "--max-queued-requests=4") if routed else worker
    refused = "lockstep_router_requests_total" if routed else "lockstep_requests_total"
    labels = {"status": "429"} if routed else {"outcome": "refused"}
    capacity = 12 if routed else 8

    def flood(number):
        hold = fleet.hold(0)
        calls = [server.complete("many words " * 50, max_tokens=2) for _ in range(10 * capacity)]
        # They are refused while nothing can finish, so nobody has waited for a place.
        wait_until(lambda: server.metric(refused, default=0, **labels) >= number * 9 * capacity)
        hold.unlink()
        statuses = collections.Counter(call.status for call in calls)
        assert all(call.response.getheader("Retry-After") for call in calls if call.status == 429)
        for call in calls:
            call.body()
        assert statuses.keys() == {200, 429} and statuses[200] <= capacity
        return resident_kib(worker.pid) + resident_kib(server.pid)

    sizes = [flood(number) for number in range(1, 9)]
    assert sizes[-1] < 1.25 * sizes[2], sizes
    assert worker.incidents() == []


@pytest.mark.slow
@pytest.mark.parametrize("routed", [False, True], ids=["direct", "routed"])
def test_a_client_that_never_reads_is_cancelled_and_others_are_served(fleet, routed):
    worker = fleet.worker()
    server = fleet.router([worker]) if routed else worker
    deaf = server.chat("Hi", stream=True, n=64, logprobs=True, top_logprobs=20, **LONG)
    assert server.complete("Hi").status == 200
    wait_until(lambda: worker.metric("lockstep_requests_total", outcome="cancelled") == 1)
    worker.wait_idle()
    assert server.complete("Hi").status == 200
    deaf.leave()


def test_probes_do_not_wait_for_huge_bodies_or_for_steps(fleet):
    worker = fleet.worker(faulty=True)
    hold = fleet.hold(0)
    running = worker.complete("Hi")
    body = b'{"prompt": "%s"}' % (b"ab " * ((16 * 2**20 - 14) // 3))
    huge = [worker.call("/tokenize", body) for _ in range(4)]
    assert [worker.probe(path) for path in ("/livez", "/readyz", "/metrics", "/status")] == [
        200
    ] * 4
    hold.unlink()
    running.answer()
    worker.complete("Not held up either").answer()
    # The last of them had to wait for a thread, and is still not answered.
    with pytest.raises(BlockingIOError):
        huge[-1].connection.sock.setblocking(False)
        huge[-1].connection.sock.recv(1, socket.MSG_PEEK)
    for call in huge:
        call.leave()


def test_more_connections_than_the_open_file_limit(fleet):
    worker = fleet.worker(wrapper=["prlimit", "--nofile=128:256"], faulty=True)
    limits = Path(f"/proc/{worker.pid}/limits").read_text()
    assert limits.split("Max open files")[1].split()[:2] == ["256", "256"]
    hold = fleet.hold(0)
    calls = []
    for _ in range(400):
        with contextlib.suppress(ConnectionError):
            calls.append(Call(worker.port, COMPLETIONS, {"prompt": "Hi", "max_tokens": 1}))
    assert worker.probe("/livez") == 200
    hold.unlink()
    statuses = collections.Counter()
    for call in calls:
        with contextlib.suppress(ConnectionError):
            statuses[call.status] += 1
        call.leave()
    assert 0 < statuses[200] < 256 and statuses.keys() <= {200, 429, 503}
    assert worker.incidents() == []


def test_serving_and_the_watchdog_go_on_when_nobody_reads_the_log(fleet):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"full" * 1024)
    os.set_blocking(writer, True)
    worker = fleet.worker(stderr=writer, faulty=True)
    fleet.inject("crash", phase="mlp", once=True)
    assert worker.complete("Hi").status == 200
    assert worker.incidents()[0]["reason"] == "rank_died"
    worker.process.terminate()
    assert worker.exit_code() == 0
    os.close(reader)
    os.close(writer)


def test_positions_that_no_request_reaches_take_no_memory(fleet, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "long")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "max_position_embeddings": 2**20}))
    short, long = (resident_kib(fleet.worker(model=m).rank_pids()[0]) for m in (tiny_model, folder))
    assert long - short < 8 * 1024
