"""The router against scripted workers that fail: streams survive, and poison does not spread."""

import signal
import threading
import time

import pytest
from fake_worker import Flag, Kind, Reason, frame, healthy
from router_rig import KEEP_ALIVE, wait_for_probes
from waiting import wait_until

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


def in_turn(*scripts):
    """One script for each attempt, whichever worker it goes to; after them, a healthy one."""
    remaining = list(scripts)
    return lambda attempt: (remaining.pop(0) if remaining else healthy)(attempt)


def cut_inside_a_frame(attempt):
    attempt.send(attempt.next_frame()[:-3])
    attempt.cut()


def park(rig, worker, **fields):
    """A request that has lost `worker`, which stays away until it is told otherwise."""
    before = rig.status()["queued"]
    worker.script = lambda attempt: attempt.accept().emit(2).hold()
    call = rig.chat(**fields)
    call.read_event()
    call.read_event()
    worker.kill()
    worker.script = healthy
    rig.wait_queued(before + 1)
    return call


FAULTS = {
    "cut between frames": ("cut", lambda attempt: attempt.cut()),
    "cut inside a frame": ("cut", cut_inside_a_frame),
    "clean end with no last frame": ("cut", lambda attempt: attempt.send(b"")),
    "silence": ("silent", lambda attempt: attempt.hold(heartbeats=False)),
    "group failed": ("group_failed", lambda attempt: attempt.hand_back(Reason.GROUP_FAILED)),
    "drained": ("drained", lambda attempt: attempt.hand_back(Reason.DRAINED)),
    "malformed": ("bad_reply", lambda attempt: attempt.last(b"\xff" * 16)),
    "no tokens": ("bad_reply", lambda attempt: attempt.last(frame(Kind.DATA, b"data: x\n\n"))),
}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_request_continues_on_another_worker_with_the_same_bytes(rig, fault, stream):
    reason, fail = FAULTS[fault]
    script = in_turn(lambda attempt: fail(attempt.accept().emit(3)))
    workers = rig.worker(script), rig.worker(script)
    rig.start("--stall-timeout=" + ("2s" if fault == "silence" else "60s"))
    result = rig.chat(stream=stream, n=2).result()
    first, second = sorted((worker.attempts[0] for worker in workers), key=lambda a: a.tokens)
    assert result == (200, first.answer())
    assert (len(second.tokens), second.fingerprint, second.alone) == (3, 0xF1, False)
    rig.wait_idle()
    assert rig.metric("resumes_total", reason=reason) == rig.metric("resumes_total") == 1
    wait_until(lambda: f"{first.worker.url} is out of use" in rig.log())


def test_frames_may_arrive_in_any_pieces_and_unknown_ones_are_skipped(rig):
    def script(attempt):
        attempt.accept()
        for byte in attempt.next_frame() + frame(200, b"from the future") + attempt.next_frame():
            attempt.send(bytes([byte]))
            time.sleep(0.001)
        attempt.send(attempt.next_frame() + attempt.next_frame())
        attempt.finish()

    worker = rig.worker(script)
    rig.start()
    assert rig.chat().result() == (200, worker.attempts[0].answer())
    assert len(worker.attempts) == 1


def test_a_resume_waits_for_its_own_model_with_keep_alives(rig):
    worker, other = rig.worker(), rig.worker(fingerprint=0xF2, state="loading")
    rig.start("--queue-timeout=1s", "--max-queued-requests=0", routable=1)
    call = park(rig, worker)
    other.status["state"] = "ready"
    rig.wait_routable(1)
    assert rig.chat().result()[0] == 200
    assert [call.read_event(), call.read_event()] == [KEEP_ALIVE] * 2
    worker.start()
    assert call.result() == (200, worker.attempts[0].answer())
    assert len(other.attempts) == 1


def test_a_request_without_tokens_may_change_model(rig):
    script = in_turn(lambda attempt: attempt.accept().cut())
    workers = rig.worker(script), rig.worker(script, fingerprint=0xF2)
    rig.start()
    assert rig.chat().result() == (200, workers[0].attempts[0].answer())
    assert [attempt.fingerprint for worker in workers for attempt in worker.attempts] == [0, 0]


def test_a_worker_that_has_changed_model_unseen_never_continues_a_stream(rig):
    worker = rig.worker()
    worker.status["fingerprint"] = "00000000000000f1"
    rig.start()
    call = park(rig, worker)

    def accept_wrongly(attempt):
        attempt.send(frame(Kind.ACCEPT, b"\xf2" + bytes(7)) + frame(Kind.END, b"data: x\n\n"))

    worker.script = in_turn(lambda attempt: attempt.hand_back(Reason.OTHER_MODEL), accept_wrongly)
    worker.start()
    assert call.result() == (200, worker.attempts[0].answer())
    assert rig.metric("retries_total", reason="other_model") == 1
    assert rig.metric("retries_total", reason="bad_reply") == 1


def test_a_resume_that_times_out_ends_in_an_error_event(rig):
    worker = rig.worker(lambda attempt: attempt.accept().emit(2).hold())
    rig.start("--resume-timeout=300ms")
    call = rig.chat()
    call.read_event()
    worker.kill()
    status, error = call.error()
    assert (status, error["code"]) == (200, "resume_timeout")
    rig.wait_idle()


def test_attempts_are_bounded_only_while_they_make_no_progress(rig):
    worker = rig.worker(lambda attempt: attempt.accept().cut())
    rig.start("--max-attempts=3")
    for _ in range(2):  # Lost connections leave no mark on the body.
        status, error = rig.chat(stream=False).error()
        assert (status, error["code"]) == (502, "workers_failed")
    assert [attempt.alone for attempt in worker.attempts] == [False] * 6

    worker.script = in_turn(*[lambda attempt: attempt.accept().emit(1).cut()] * 6)
    assert rig.chat().result() == (200, worker.attempts[6].answer())


@pytest.mark.slow
@pytest.mark.parametrize("worker_too", [False, True])
def test_a_router_that_was_frozen_does_not_blame_its_workers(rig, worker_too):
    thawed, release = threading.Event(), threading.Event()

    def script(attempt):
        attempt.accept().emit(1).hold(thawed, heartbeats=not worker_too).hold(release).finish()

    worker = rig.worker(script)
    rig.start("--stall-timeout=6s")
    calls = [rig.chat() for _ in range(6)]
    for call in calls:
        call.read_event()
    rig.process.send_signal(signal.SIGSTOP)
    time.sleep(7)
    rig.process.send_signal(signal.SIGCONT)
    wait_for_probes(worker, 1)
    thawed.set()
    wait_for_probes(worker, 8)
    release.set()
    assert all(call.result()[0] == 200 for call in calls)
    assert len(worker.attempts) == 6


def test_a_worker_that_stops_answering_probes_is_unroutable(rig):
    worker = rig.worker()
    rig.start("--stall-timeout=1s")
    thaw = threading.Event()
    answer = worker.answer_probe
    worker.answer_probe = lambda: thaw.wait(120) and answer()
    rig.wait_routable(0)
    assert "silent for" in rig.entry(worker)["message"]
    thaw.set()
    rig.wait_routable(1)


@pytest.mark.slow
def test_a_long_prefill_gets_keep_alives_and_is_not_moved(rig):
    release = threading.Event()
    worker = rig.worker(lambda attempt: attempt.accept().hold(release).finish())
    rig.start("--stall-timeout=3s")
    call = rig.chat()
    assert call.read_event() == KEEP_ALIVE
    release.set()
    assert call.result() == (200, worker.attempts[0].answer())
    assert len(worker.attempts) == 1


def poisoned(attempt):
    alone = Flag.FAILED_ALONE if attempt.alone else 0
    attempt.accept().hand_back(Reason.GROUP_FAILED, Flag.SUSPECT | alone)


def test_poison_is_refused_after_two_failures_alone_and_remembered(rig):
    def script(attempt):
        attempts.append(attempt)
        (poisoned if "poison" in attempt.body else healthy)(attempt)

    attempts = []
    for _ in range(3):
        rig.worker(script)
    rig.start()
    assert rig.chat(poison=1, stream=False).error()[0] == 422
    assert [attempt.alone for attempt in attempts] == [False, True, True]
    assert attempts[0].worker is not attempts[1].worker is not attempts[2].worker
    assert rig.chat(poison=1, stream=False).error()[0] == 422
    assert len(attempts) == 3
    assert rig.metric("poisoned_total") == 2
    assert rig.chat().result()[0] == 200


def test_failures_without_a_request_make_its_own_weigh_less(rig):
    def script(attempt):
        if "poison" in attempt.body:
            poisoned(attempt)
        elif len(worker.attempts) <= 2:
            attempt.accept().hand_back(Reason.GROUP_FAILED)
        else:
            healthy(attempt)

    worker = rig.worker(script)
    rig.start()
    assert rig.chat().result()[0] == 200
    assert rig.chat(poison=1, stream=False).error()[0] == 422
    assert sum(attempt.alone for attempt in worker.attempts) == 8


@pytest.mark.parametrize(("stream", "kept"), [(False, 0), (True, 3)])
def test_a_wrong_workers_tokens_are_dropped_unless_the_client_has_them(rig, stream, kept):
    worker = rig.worker(in_turn(lambda a: a.accept().emit(3).hand_back(Reason.WRONG_VALUES)))
    rig.start()
    assert rig.chat(stream=stream).result()[0] == 200
    assert [len(attempt.tokens) for attempt in worker.attempts] == [0, kept]


def test_a_suspect_is_cleared_by_four_tokens_and_its_strike_by_finishing(rig):
    cuts = [lambda a: a.accept().emit(3).cut(), lambda a: a.accept().emit(4).cut()]
    worker = rig.worker(in_turn(poisoned, poisoned, *cuts))
    rig.start()
    assert [rig.chat().result()[0], rig.chat().result()[0]] == [200] * 2
    assert [attempt.alone for attempt in worker.attempts] == [False, True, True, True, False, False]


@pytest.mark.parametrize(("count", "exposed"), [(3, 1), (6, 2)])
def test_suspects_run_on_a_third_of_the_workers(rig, count, exposed):
    fail, release = threading.Event(), threading.Event()

    def script(attempt):
        attempt.accept()
        if attempt.alone:
            attempt.hold(release).finish()
        else:
            attempt.hold(fail).hand_back(Reason.GROUP_FAILED, Flag.SUSPECT)

    def suspects():
        return sorted(sum(a.alone for a in list(worker.running)) for worker in rig.workers)

    for _ in range(count):
        rig.worker(script)
    rig.start()
    calls = [rig.chat(number=number) for number in range(9)]
    wait_until(lambda: sum(len(worker.running) for worker in rig.workers) == 9)
    fail.set()
    wait_until(lambda: sum(suspects()) == 9)
    assert 1 <= sum(each > 0 for each in suspects()) <= exposed
    release.set()
    assert all(call.result()[0] == 200 for call in calls)
    assert rig.metric("poisoned_total") == 0
