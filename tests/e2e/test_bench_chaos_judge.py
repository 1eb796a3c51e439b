"""bench/chaos judges a ledger strictly. Each test starts from one that passes, and spoils it."""

import math
import sys

import pytest
from paths import ROOT

sys.path.append(str(ROOT / "bench"))
from faults.native import evidence, kinds, workload
from faults.native.judge import Judge
from faults.native.ledger import Fault, Ledger, Life, Request, Setback, State, Verdict


class Scene:
    """Two routers, and a worker of two ranks that is ready and busy from the time 1 on."""

    def __init__(self):
        self.worker = Life("worker-0.1", 0, ended=1000)
        self.worker.rank_starts.update({0: [0], 1: [0]})
        self.worker.state.set(1, State.READY)
        self.worker.is_busy.set(1, True)
        self.routers = [Life(f"router-{index}.1", 0) for index in range(2)]
        for router in self.routers:
            router.views["worker-0"].set(1, "ready")
        self.request = Request("request-1", 5, ended=20, accepted=[(5, self.worker)])

    def strike(self, kind, rank, began=10, healed=math.inf):
        self.worker.faults.append(Fault(kind, rank, began, healed))

    def say(self, at, reason, rank=None, router=None):
        by = None if router is None else self.routers[router]
        self.worker.verdicts.append(Verdict(at, reason, rank, router=by))

    def restart(self, at):
        for starts in self.worker.rank_starts.values():
            starts.append(at)

    def failures(self):
        self.judge = Judge(Ledger(kinds.DEFAULT, 1, [self.worker], self.routers))
        self.judge.judge_worker(self.worker)
        self.judge.judge_request(self.request)
        return sorted(failure.what for failure in self.judge.failures)


@pytest.fixture
def scene():
    return Scene()


@pytest.mark.parametrize(
    ("at", "reason", "rank", "failures"),
    [
        (12, "rank_stalled", 1, []),
        (12, "rank_stalled", 0, ["false verdict", "missed"]),
        (12, "rank_died", 1, ["false verdict", "missed"]),
        (12, "group_stalled", None, ["false verdict", "missed"]),
        (9, "rank_stalled", 1, ["false verdict", "missed"]),
        (14, "rank_stalled", 1, ["missed"]),
        (15.1, "rank_stalled", 1, ["false verdict", "missed"]),
    ],
)
def test_a_verdict_needs_the_kind_the_rank_and_the_time(scene, at, reason, rank, failures):
    scene.strike(kinds.FROZEN, 1)
    scene.restart(15)
    scene.say(at, reason, rank)
    assert scene.failures() == failures
    assert scene.judge.has_passed == (not failures)


@pytest.mark.parametrize(("state", "failures"), [(State.STARTING, []), (State.READY, ["missed"])])
def test_a_peer_that_stutters_puts_off_a_verdict_only_at_the_start(scene, state, failures):
    scene.worker.state.set(5, state)
    scene.strike(kinds.STUTTERS, 0, began=9, healed=100)
    scene.strike(kinds.FROZEN, 1)
    scene.say(11, "rank_slow", 0)
    scene.say(101, "rank_stalled", 1)
    assert scene.failures() == failures


def test_a_frozen_worker_may_be_found_gone_only_if_it_had_given_up(scene):
    scene.strike(kinds.KILLED, 1)
    scene.say(10, "rank_died", 1)
    scene.strike(kinds.WORKER_FROZEN, None, began=10.1, healed=20)
    for router in range(2):
        scene.say(10.2, "router_lost", router=router)
    assert "missed" in scene.failures()
    scene.worker.exit_status, scene.worker.ended = 1, 20.1
    assert "missed" not in scene.failures()


@pytest.mark.parametrize(
    "reason", ["silent", "lost", "draining", "relayed", "unready", "slow", "outvoted", "other"]
)
def test_a_routers_verdict_on_a_sound_worker_is_false(scene, reason):
    scene.say(12, f"router_{reason}", router=0)
    assert scene.failures() == ["false verdict"]


def test_a_mismatch_may_name_no_rank_only_if_several_skipped(scene):
    scene.strike(kinds.SKIPS, 0)
    scene.restart(11)
    scene.say(10.1, "collective_mismatch")
    assert scene.failures() == ["false verdict", "missed"]
    scene.strike(kinds.SKIPS, 1)
    assert scene.failures() == []


@pytest.mark.parametrize(("blocked", "failures"), [(0, []), (1, ["missed"])])
def test_a_lost_device_cannot_show_while_its_own_rank_is_blocked(scene, blocked, failures):
    scene.strike(kinds.FAILS, 0)
    scene.strike(kinds.BLOCKS, blocked)
    scene.say(12, "rank_stalled", blocked)
    scene.restart(15)
    assert scene.failures() == failures


@pytest.mark.parametrize(("at", "failures"), [(10.2, []), (9, ["false verdict"])])
def test_a_router_may_miss_a_worker_before_its_last_line(scene, at, failures):
    scene.strike(kinds.KILLED, 0)
    scene.say(10.1, "rank_died", 0)
    scene.say(10.3, "restart")
    scene.worker.exit_status = 1
    scene.say(at, "router_lost", router=0)
    assert [each for each in scene.failures() if each != "wrong exit"] == failures


def test_a_restart_and_an_exit_need_a_cause(scene):
    scene.say(12, "restart")
    scene.worker.exit_status = -11
    assert scene.failures() == ["false verdict", "wrong exit"]


def test_every_router_must_notice_a_frozen_worker(scene):
    scene.strike(kinds.WORKER_FROZEN, None, healed=14)
    scene.say(12, "router_silent", router=0)
    assert scene.failures() == ["missed"]
    scene.say(12.5, "router_silent", router=1)
    assert scene.failures() == []
    assert scene.judge.tallies[kinds.WORKER_FROZEN].delays == [2.5]


def test_a_killed_worker_that_no_router_misses_is_missed(scene):
    scene.strike(kinds.WORKER_KILLED, None)
    scene.worker.ended = 10.01
    scene.say(10.1, "router_lost", router=0)
    scene.say(12, "router_lost", router=1)
    assert scene.failures() == ["missed"]


def test_time_without_work_does_not_count_against_a_verdict(scene):
    scene.strike(kinds.SLOW, 0)
    scene.say(50, "rank_slow", 0)
    assert scene.failures() == ["missed"]
    scene.worker.is_busy.set(12, False)
    scene.worker.is_busy.set(45, True)
    assert scene.failures() == []


@pytest.mark.parametrize(("killed", "failures"), [(11, []), (14, ["missed"])])
def test_a_fault_is_cut_short_only_before_its_verdict_is_due(scene, killed, failures):
    scene.strike(kinds.FROZEN, 1)
    scene.strike(kinds.KILLED, 0, began=killed)
    scene.say(killed, "rank_died", 0)
    scene.restart(killed + 0.1)
    assert scene.failures() == failures
    assert scene.judge.cut_short_count == (not failures)
    assert not scene.judge.has_passed, "half of the faults are no minority"


def test_a_fault_that_ends_by_itself_with_no_verdict_is_missed(scene):
    scene.strike(kinds.KILLED, 0)
    scene.restart(10.1)
    assert scene.failures() == ["missed"]


@pytest.mark.parametrize(
    ("sent", "changed", "failures"),
    [
        ([11], 11.5, []),
        ([], 11.5, ["changed"]),
        ([9], 11.5, ["changed"]),
        ([11], 10.5, ["changed"]),
        ([11, 12.1], 11.5, ["changed"]),
        ([14], 14.5, ["changed"]),
    ],
)
def test_a_change_needs_a_corrupt_ranks_token_before_its_verdict(scene, sent, changed, failures):
    scene.strike(kinds.MISCOMPUTES, 0)
    scene.say(12, "wrong_values")
    scene.restart(13)
    scene.request.sent = [(at, scene.worker) for at in sent]
    scene.request.changed = changed
    assert scene.failures() == failures
    assert scene.judge.tallies[kinds.MISCOMPUTES].changed_answers == (not failures)


def test_only_a_killed_router_excuses_a_setback(scene):
    router, setbacks = scene.routers[0], scene.request.setbacks
    setbacks.append(Setback(5, 10, router, 0))
    assert scene.failures() == ["lost"]
    router.faults.append(Fault(kinds.ROUTER_KILLED, None, 10))
    assert scene.failures() == []

    setbacks.append(Setback(10, 10.1, scene.routers[1], 410, "stream_gone"))
    assert scene.failures() == ["refused"]
    scene.worker.ended = 10
    assert scene.failures() == []

    setbacks.append(Setback(10.1, 11, scene.routers[1], 422, "poison_request"))
    assert scene.failures() == ["refused"]


def test_a_worker_has_until_the_start_that_it_has_announced(scene):
    text = "killed the ranks; the worker is set aside; starting new ones in 32.00 s"
    scene.worker.verdicts.append(Verdict(10, "restart", None, text=text))
    assert evidence.next_start(scene.worker) == 42
    scene.restart(42)
    assert evidence.next_start(scene.worker) == -math.inf


def test_a_crawl_may_hold_up_the_probe_that_met_a_corruption(scene):
    scene.strike(kinds.STAYS_WRONG, 0, healed=11)
    scene.say(13, "wrong_values", 0)
    assert "false verdict" in scene.failures()
    scene.strike(kinds.CRAWLS, 1, healed=14)
    assert "false verdict" not in scene.failures()


def answer(name, *logprobs):
    head = b'{"id":"%s","object":"chunk","created":1,"index":0,"logprob":' % name
    return workload.fixed_parts([(at, head + value) for at, value in enumerate(logprobs)])


def test_the_first_change_in_an_answer_is_found():
    expected = answer(b"a", b"-1", b"-2", b"-3")
    assert workload.first_change(answer(b"b", b"-1", b"-2", b"-3"), expected) is None
    assert workload.first_change(answer(b"b", b"-1", b"-2.1", b"-4"), expected)[0] == 1
    assert workload.first_change(answer(b"b", b"-1", b"-2"), expected)
    assert workload.first_change(answer(b"b", b"-1", b"-2", b"-3", b"-3"), expected)
