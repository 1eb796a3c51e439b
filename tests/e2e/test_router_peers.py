"""The router's verdicts on a worker among its peers: slow, outvoted and flapping."""

import contextlib
import json
import signal
import threading
import time

import pytest
from fake_engine import FakeEngine
from gguf_models import write_babbler
from llama_server import LlamaServer
from router_rig import wait_for_probes
from waiting import wait_until

pytestmark = [
    pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning"),
    pytest.mark.slow,
]
RIGHT, WRONG = "00000000000000aa", "00000000000000bb"


def incidents(rig, worker, reason):
    return [i for i in rig.entry(worker)["status"]["incidents"] if i["reason"] == reason]


@contextlib.contextmanager
def repeating(action, count=1):
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            action()

    threads = [threading.Thread(target=repeat) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


class PacedEngine(FakeEngine):
    """A plain server that takes `step_s` for each token."""

    def __init__(self, step_s):
        super().__init__(self.pace, has_metrics=False, step_s=step_s, timed_script=self.pace)
        self.timed_count = 0

    def pace(self, request):
        request.open()
        for _ in range(request.body["max_tokens"]):
            time.sleep(self.step_s)
            request.emit(1)
        request.finish()
        self.timed_count += not request.body["stream"]


@pytest.mark.release
def test_an_engine_without_metrics_that_slows_down_is_avoided_and_not_blamed(rig):
    rig.workers += [PacedEngine(0.01), PacedEngine(0.04)]
    bad, old = rig.workers
    rig.start("--foreign-stall-timeout=3s", "--policy=round-robin", "--warm-up=0")
    wait_until(lambda: bad.timed_count >= 3 and old.timed_count >= 3)
    with repeating(lambda: rig.chat(max_tokens=40).result(), 3):
        wait_until(lambda: len(bad.attempts) >= 8)
        bad.step_s = 0.06
        wait_until(lambda: f"worker {bad.url} answers" in rig.log())
        assert rig.entry(bad)["routable"] and rig.entry(bad)["slowdown"] > 1
        assert rig.metric("worker_slowdown", worker=bad.url) > 1
    # Without any traffic.
    bad.step_s = 0.01
    wait_until(lambda: rig.entry(bad)["slowdown"] == 1)
    # Its other clients would have looked just the same.
    assert rig.metric("verdicts_total") == 0 and not incidents(rig, bad, "rank_slow")
    assert rig.log().count("times slower than it did") == 1


def test_a_client_that_reads_nothing_does_not_slow_the_engine_that_is_timed(rig):
    event = b'data: {"choices":[{"delta":{"content":"%s"}}]}\n\n' % (b"x" * 65536)
    count = 200  # far more than the sockets hold
    sent = threading.Event()

    def flood(request):
        request.open()
        for _ in range(count):
            request.send(event)
        request.finish()
        sent.set()

    rig.workers.append(FakeEngine(flood))
    rig.start()
    deaf = rig.chat()
    wait_until(sent.is_set)
    rig.wait_idle()
    assert deaf.result()[1].count(event) == count


class RankedEngine(FakeEngine):
    """Its two data-parallel ranks are busy with somebody else's requests."""

    def __init__(self):
        self.rates, self.steps, self.read_at = [100, 100], [1, 1], time.monotonic()
        self.asked_ranks = set()
        super().__init__(timed_script=self.pace)

    def pace(self, request):
        self.asked_ranks.add(rank := request.headers["x-data-parallel-rank"])
        time.sleep(4 / self.rates[int(rank or 0)])
        request.finish()

    def metrics(self):
        now = time.monotonic()
        elapsed, self.read_at = now - self.read_at, now
        text = ""
        for rank, rate in enumerate(self.rates):
            self.steps[rank] += elapsed * rate
            text += f'vllm:num_requests_running{{engine="{rank}"}} 8\n'
            for name in ["iteration_tokens_total_count", "generation_tokens_total"]:
                text += f'vllm:{name}{{engine="{rank}"}} {int(self.steps[rank])}\n'
        return text.encode()


@pytest.mark.parametrize("observes", [False, True])
def test_a_slow_data_parallel_rank_is_named_by_its_counters(rig, observes):
    rig.workers += [RankedEngine(), RankedEngine()]
    bad, good = rig.workers
    flags = ["--policy=round-robin", "--warm-up=0", *["--observe-only"] * observes]
    rig.start("--foreign-stall-timeout=2s", *flags)
    wait_for_probes(bad, 12)
    bad.rates[1] = 20
    (incident,) = wait_until(lambda: incidents(rig, bad, "rank_slow"))
    assert incident["rank"] == 1 and "data-parallel rank 1" in incident["message"]
    assert incident["factor"] >= 2 and incident["message"] in rig.log()
    assert rig.metric("verdicts_total", reason="rank_slow") == 1
    for _ in range(4):
        assert rig.chat().result()[0] == 200
    assert len(bad.attempts) == (2 if observes else 0)
    wait_until(lambda: "1" in bad.asked_ranks)
    bad.rates[1] = 100
    wait_until(lambda: rig.entry(bad)["slowdown"] == 1)
    assert not incidents(rig, good, "rank_slow")


def test_a_worker_that_was_slow_from_its_start_is_named_among_equals(rig):
    figures = [("a", 40), ("a", 10), ("b", 90)]
    bad, *_ = [rig.worker(speed={"hardware": h, "relative_cost": cost}) for h, cost in figures]
    rig.start("--stall-timeout=1s")
    (incident,) = wait_until(lambda: incidents(rig, bad, "rank_slow"))
    assert incident["factor"] == 4
    assert [rig.entry(worker)["slowdown"] for worker in rig.workers] == [4, 1, 1]
    for worker in rig.workers:
        worker.status["slowdown"] = 5
    wait_until(lambda: [rig.entry(worker)["slowdown"] for worker in rig.workers] == [1, 1, 1])


def probe(answer):
    return {"answer": answer, "class": "cpu", "passed": 1, "age_s": 0}


def test_a_wrong_newcomer_is_outvoted_before_it_gets_a_request(rig):
    disputes = []

    def take_dispute(handler, body):
        disputes.append((handler.path, json.loads(body)))
        handler.reply(200, {})

    own = {"time": "2999-01-01T00:00:00.000Z", "reason": "rank_died", "message": "its own"}
    bad = rig.worker(probe=probe(WRONG), incidents=[own], api_key="k")
    bad.plain_script = take_dispute
    bad.kill()
    for _ in range(2):
        rig.worker(probe=probe(RIGHT))
    rig.start("--policy=round-robin", "--warm-up=0", "--worker-api-key=k", routable=2)
    with repeating(lambda: rig.chat().result()):
        bad.start()
        wait_until(lambda: len(disputes) >= 2)
    assert not bad.attempts
    assert disputes[1] == ("/internal/v1/dispute", {"answer": WRONG, "expected": RIGHT})
    entry = rig.entry(bad)
    assert (entry["state"], entry["routable"]) == ("outvoted", False)
    assert [i["reason"] for i in entry["status"]["incidents"]] == ["wrong_values", "rank_died"]
    assert rig.log().count("2 of 3 equal workers") == rig.log().count("its own") == 1
    assert rig.metric("verdicts_total", reason="wrong_values") == 1
    assert rig.metric("workers_barred", state="outvoted") == rig.metric("workers_barred") == 1
    bad.status["probe"] = probe(RIGHT)
    rig.wait_routable(3)


def test_an_incident_that_gains_a_gpu_report_is_logged_once(rig):
    own = {"time": "2026-01-01T00:00:00.000Z", "reason": "rank_died", "message": "it died"}
    worker = rig.worker(incidents=[own])
    rig.start()
    wait_until(lambda: "it died" in rig.log())
    own["gpus"] = [{"rank": 1, "summary": "Xid 48"}]
    wait_until(lambda: "the GPU of rank 1: Xid 48" in rig.log())
    probes = worker.probe_count
    wait_until(lambda: worker.probe_count > probes + 1)
    assert rig.log().count("it died") == rig.log().count("Xid 48") == 1


def test_a_real_worker_that_is_wrong_from_its_start_serves_nothing_until_it_is_mended(fleet):
    sound = [fleet.start_worker("--api-key=k") for _ in range(3)]
    fault = fleet.inject("miscompute")
    bad = fleet.worker("--api-key=k", faulty=True)
    bad.headers = {"Authorization": "Bearer k"}
    flags = ["--worker-api-key=k", "--policy=round-robin", "--warm-up=0"]
    router = fleet.start_router([*(each.ready() for each in sound), bad], *flags)

    def answers():
        fields = {"seed": 1, "max_tokens": 4, "ignore_eos": True, "logprobs": 1}
        return {router.complete("Hi", **fields).answer() for _ in range(8)}

    assert bad.wait_for_incident()["reason"] == "wrong_values"
    wait_until(lambda: bad.status()["state"] == "set_aside")
    (expected,) = answers()
    assert bad.metric("lockstep_prompt_tokens_total") == 0
    fault.unlink()
    router.wait_routable(4)
    assert answers() == {expected}
    assert bad.metric("lockstep_prompt_tokens_total") > 0
    assert router.metric("lockstep_router_verdicts_total") == 1


def test_a_worker_that_flaps_waits_longer_each_time_unless_it_is_the_last(rig):
    bad, good = rig.worker(), rig.worker()
    rig.start()

    def flap():
        bad.kill()
        wait_until(lambda: rig.entry(bad)["state"] == "unreachable")
        wait_for_probes(good, 2)
        bad.start()
        wait_until(lambda: rig.entry(bad)["state"] != "unreachable")
        wait_for_probes(good, 2)

    flap()
    assert rig.entry(bad)["routable"]
    for _ in range(4):
        flap()
    waits = [i["message"].split(" up for ")[1] for i in incidents(rig, bad, "worker_flapping")]
    assert [wait.split()[0] for wait in waits] == ["2", "4", "8", "16"]
    assert rig.entry(bad)["state"] == "flapping" and not rig.entry(bad)["routable"]
    good.kill()
    assert rig.chat().result()[0] == 200
    assert "is no longer flapping" in rig.log()


@pytest.mark.release
@pytest.mark.parametrize("flags", [["--metrics"], []], ids=["metrics", "plain"])
def test_a_llama_server_that_runs_a_tenth_of_the_time_is_named_and_cleared(rig, tmp_path, flags):
    model = write_babbler(tmp_path / "tiny.gguf")
    rig.workers += [LlamaServer(model, tmp_path / f"{name}.log", *flags) for name in "ab"]
    bad, good = rig.workers
    rig.start("--worker-api-key=theirs", "--policy=round-robin", "--warm-up=0")
    answers = []

    def ask():
        messages = [{"role": "user", "content": "hi"}]
        call = rig.chat(model="tiny", messages=messages, max_tokens=400, ignore_eos=True)
        answers.append(call.result())

    def throttle():
        bad.process.send_signal(signal.SIGSTOP)
        time.sleep(0.9)
        bad.process.send_signal(signal.SIGCONT)
        time.sleep(0.1)

    time.sleep(5)  # for the router to time its first canaries
    with repeating(ask, 4):
        time.sleep(10)  # and to learn the usual speed
        assert rig.metric("verdicts_total") == 0
        with repeating(throttle):
            began = time.monotonic()
            wait_until(lambda: rig.entry(bad)["slowdown"] > 1)
            print(f"found after {time.monotonic() - began:.1f} s")
            time.sleep(8)
            assert rig.entry(bad)["slowdown"] > 1
        began = time.monotonic()
        wait_until(lambda: rig.entry(bad)["slowdown"] == 1)
        print(f"cleared after {time.monotonic() - began:.1f} s")
    assert rig.metric("verdicts_total") == len(incidents(rig, bad, "rank_slow")) == len(flags)
    assert rig.log().count("compared with its peers") == 1 and rig.entry(good)["slowdown"] == 1
    assert all(status == 200 and body.endswith(b"[DONE]\n\n") for status, body in answers)
