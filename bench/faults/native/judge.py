"""Judges every fault, verdict, exit and request in a ledger. Nothing here has I/O or a clock."""

import math
import signal
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from faults.native import evidence, kinds
from faults.native.evidence import LAG_S
from faults.native.kinds import Kind
from faults.native.ledger import Fault, Ledger, Life, Request, Setback, State, Verdict

UNREADY = (State.DOWN, State.STARTING, State.STALLED)


@dataclass(frozen=True)
class Failure:
    # "false verdict", "missed", "stuck", "wrong exit", "lost", "refused" or "changed"
    what: str
    at: float
    # The names of the processes and the request whose lines in the log bear on it.
    subjects: tuple[str, ...]
    text: str


@dataclass
class Tally:
    """Of one kind of fault."""

    count: int = 0
    cut_short: int = 0
    missed: int = 0
    delays: list[float] = field(default_factory=list)
    changed_answers: int = 0


class Judge:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.failures: list[Failure] = []
        self.tallies: dict[Kind, Tally] = defaultdict(Tally)
        self.counts: Counter[str] = Counter()
        self.longest_pause = 0.0

    def fail(self, what: str, at: float, subjects: list[str], text: str) -> None:
        self.failures.append(Failure(what, at, tuple(dict.fromkeys(subjects)), text))

    @property
    def fault_count(self) -> int:
        return sum(tally.count for tally in self.tallies.values())

    @property
    def cut_short_count(self) -> int:
        return sum(tally.cut_short for tally in self.tallies.values())

    @property
    def has_passed(self) -> bool:
        return not self.failures and 2 * self.cut_short_count < max(self.fault_count, 1)

    # Processes

    def judge_worker(self, worker: Life) -> None:
        for fault in worker.faults:
            self.judge_fault(fault, worker)
            self.count_circumstances(fault, worker)
        for verdict in worker.verdicts:
            self.counts["verdicts"] += 1
            if not is_explained(verdict, worker):
                by = verdict.router or worker
                text = f"{by.name} said {verdict.reason} of {worker.name}: {verdict.text}"
                self.fail("false verdict", verdict.at, [worker.name], text)
        if worker.exit_status is not None and not self.may_exit(worker):
            self.fail_exit(worker)

    def judge_router(self, router: Life) -> None:
        self.tallies[kinds.ROUTER_KILLED].count += len(router.faults)
        was_killed = router.faults and router.exit_status == -signal.SIGKILL
        if router.exit_status is not None and not was_killed:
            self.fail_exit(router)

    def fail_exit(self, life: Life) -> None:
        text = f"{life.name} ended with status {life.exit_status}: {life.last_error}"
        self.fail("wrong exit", life.ended, [life.name], text)

    def may_exit(self, worker: Life) -> bool:
        struck = {fault.kind for fault in worker.faults}
        if worker.exit_status != 1:
            cause = {0: kinds.DRAINED, -signal.SIGKILL: kinds.WORKER_KILLED}
            return cause.get(worker.exit_status or 0) in struck
        # The verdicts behind these are judged like any others.
        own = [verdict for verdict in worker.verdicts if not verdict.router]
        restarts = sum(verdict.reason == "restart" for verdict in own)
        if worker.last_error.startswith("giving up"):
            return restarts > self.ledger.timeouts.max_restarts
        return bool(own) and State.READY not in worker.state.values

    def judge_fault(self, fault: Fault, worker: Life) -> None:
        tally = self.tallies[fault.kind]
        tally.count += 1
        name = fault.kind.name + ("" if fault.rank is None else f" (rank {fault.rank})")
        if fault.is_stuck:
            self.fail("stuck", fault.began, [worker.name], f"{worker.name} never got over: {name}")
        caught = evidence.caught_at(fault, worker, self.ledger)
        exposure = evidence.exposure(fault, worker, caught)
        is_overdue = exposure > evidence.limit(fault, worker, self.ledger)
        if caught < math.inf and not is_overdue:
            tally.delays.append(caught - fault.began)
        elif self.was_cut_short(fault, worker, is_overdue):
            tally.cut_short += 1
        else:
            tally.missed += 1
            outcome = "its verdict only after" if caught < math.inf else "no verdict in"
            text = f"{worker.name}: {name} had {outcome} {exposure:.2f} s"
            self.fail("missed", fault.began, [worker.name], text)

    def was_cut_short(self, fault: Fault, worker: Life, is_overdue: bool) -> bool:
        # Other faults had left no router that could reach the worker.
        if not fault.kind.on_rank and not evidence.routers_to_notice(fault, worker, self.ledger):
            return True
        end = evidence.end_of(fault, worker)
        has_company = len(evidence.faults_during(worker, fault.began - LAG_S, end)) > 1
        # It was held past its limit, but the routers had taken the worker's requests away.
        limit = evidence.limit(fault, worker, self.ledger)
        lacked_work = fault.began + limit < fault.healed < math.inf
        return not is_overdue and (has_company or lacked_work)

    def count_circumstances(self, fault: Fault, worker: Life) -> None:
        others = [f for f in evidence.faults_during(worker, fault.began, fault.began) if f != fault]
        self.counts["on a struck worker"] += bool(others)
        self.counts["in a drain"] += any(other.kind is kinds.DRAINED for other in others)
        if worker.state.at(fault.began) in (State.STARTING, State.DOWN):
            earlier = worker.state.changes(-math.inf, fault.began)
            has_served = any(worker.state.at(moment) is State.READY for moment in earlier)
            self.counts["in a restart" if has_served else "in a start-up"] += 1

    # Requests

    def judge_request(self, request: Request) -> None:
        self.counts["requests"] += 1
        self.longest_pause = max(self.longest_pause, request.longest_pause)
        subjects = [request.id, *(worker.name for _, worker in request.accepted)]
        for setback in request.setbacks:
            if excuse := excuse_for(setback, request):
                self.counts[excuse] += 1
            else:
                text = f"{request.id}: {setback.router.name} gave {setback.status} {setback.code}"
                self.fail("refused" if setback.status else "lost", setback.at, subjects, text)
                return
        if request.error:
            self.fail("lost", request.ended, subjects, f"{request.id}: {request.error}")
        elif request.changed is not None:
            if fault := corruption_behind(request, request.changed):
                self.tallies[fault.kind].changed_answers += 1
            else:
                text = f"{request.id}: {request.difference}"
                self.fail("changed", request.changed, subjects, text)


def is_explained(verdict: Verdict, worker: Life) -> bool:
    if any(evidence.explains(fault, verdict, worker) for fault in worker.faults):
        return True
    at = verdict.at
    match verdict.reason:
        case "restart":
            own = [each for each in worker.verdicts if not each.router]
            earlier = [each.reason for each in own[: own.index(verdict)]]
            return bool(earlier) and earlier[-1] not in ("restart", "rank_slow")
        # A router only repeats what the worker said, and that is judged by itself.
        case "router_relayed" | "router_unready" if evidence.was_lately(worker, at, UNREADY):
            return True
        case "router_flapping" if verdict.router:
            return evidence.count_outages(worker, verdict.router.began, at) > 1
        case "router_lost" if evidence.was_absent(worker, at):
            return True
    # A router knows a worker by its address, which the one before had too.
    before = worker.previous
    is_late_news = verdict.router and before and at <= before.ended + LAG_S
    return bool(is_late_news and before and is_explained(verdict, before))


def excuse_for(setback: Setback, request: Request) -> str | None:
    """Only a killed router excuses a setback. The two refusals are of a claim that followed."""
    if setback.status == 0:
        was_killed = any(fault.began <= setback.at for fault in setback.router.faults)
        return "cut by a killed router" if was_killed else None
    keepers = [worker for at, worker in sorted(request.accepted, key=first) if at <= setback.at]
    if not keepers:
        return None
    has_ended = keepers[-1].ended <= setback.at + LAG_S
    if setback.code == "stream_gone" and has_ended:
        return "gone with both router and worker"
    is_frozen = any(evidence.is_frozen(each, setback.sent, setback.at) for each in keepers)
    if setback.code == "stream_unreachable" and (is_frozen or has_ended):
        return "claims put off"
    return None


def first(pair: tuple[float, Life]) -> float:
    return pair[0]


def corruption_behind(request: Request, changed: float) -> Fault | None:
    """A corrupt rank that made a token of it before the change arrived, and none too late."""
    found = None
    for at, worker in request.sent:
        for fault in evidence.faults_during(worker, at, at):
            if not fault.kind.corrupts:
                continue
            verdict = evidence.first_verdict(fault, worker)
            if verdict and at > verdict.at:
                return None
            if at <= changed:
                found = found or fault
    return found
