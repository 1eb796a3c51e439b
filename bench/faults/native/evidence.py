"""What follows from the ledger about one fault or verdict. Nothing here has I/O or a clock."""

import itertools
import math
import re

from faults.native import kinds
from faults.native.kinds import Clock
from faults.native.ledger import Fault, Ledger, Life, State, Verdict

# How long after a condition has ended a verdict on it may still be on its way.
LAG_S = 0.5


def end_of(fault: Fault, worker: Life) -> float:
    """A rank's fault ends when it is healed, or when another process takes the rank's place."""
    end = min(fault.healed, worker.ended)
    if fault.rank is None or fault.kind.persists:
        return end
    return min([end, *(at for at in worker.rank_starts[fault.rank] if at > fault.began)])


def faults_during(worker: Life, start: float, end: float) -> list[Fault]:
    return [f for f in worker.faults if f.began <= end and start <= end_of(f, worker)]


def is_frozen(worker: Life, start: float, end: float) -> bool:
    return any(fault.kind in kinds.FREEZES for fault in faults_during(worker, start, end))


def hides(other: Fault, fault: Fault) -> bool:
    """Whether `fault` cannot be noticed while `other` lasts."""
    clock = fault.kind.clock
    if other.kind in kinds.FREEZES:
        return True
    if other.kind.halts:
        # A lost device shows at the end of a step, which a halted rank does not reach.
        is_unreported = fault.kind is kinds.FAILS and other.rank == fault.rank
        return is_unreported or clock in (Clock.BUSY, Clock.READY)
    if other.rank == fault.rank:
        return False
    # Ranks that are both slow hold nobody up. A crawling one has yet to reach its frozen peer.
    are_both_slow = clock is Clock.BUSY and other.kind.clock is Clock.BUSY
    return are_both_slow or (clock is Clock.NEEDED and other.kind is kinds.CRAWLS)


def exposure(fault: Fault, worker: Life, until: float) -> float:
    """For how long the fault could be noticed, by its kind's clock."""
    if fault.kind in kinds.ENDINGS:
        return until - fault.began
    start, end = fault.began, max(fault.began, min(until, end_of(fault, worker)))
    clock = fault.kind.clock
    if clock is Clock.WALL:
        return end - start
    others = faults_during(worker, start, end)
    masks = [(other.began, end_of(other, worker)) for other in others if hides(other, fault)]
    # Starting ranks stall only once none of them makes progress, and one that stutters still does.
    trickles = [
        (other.began, end_of(other, worker))
        for other in others
        if other.kind is kinds.STUTTERS and other.rank != fault.rank
    ]
    edges = {start, end, *worker.state.changes(start, end), *worker.is_busy.changes(start, end)}
    edges |= {edge for mask in masks + trickles for edge in mask if start < edge < end}

    total = most = 0.0
    for moment, following in itertools.pairwise(sorted(edges)):
        state = worker.state.at(moment)
        is_busy = state is State.READY and worker.is_busy.at(moment)
        is_trickling = any(first <= moment < last for first, last in trickles)
        counts = {
            Clock.WATCHED: state is not State.DOWN,
            Clock.NEEDED: is_busy or (state is State.STARTING and not is_trickling),
            Clock.BUSY: is_busy,
            Clock.READY: state is State.READY,
        }[clock]
        if counts and not any(first <= moment < last for first, last in masks):
            total += following - moment
        elif clock is Clock.BUSY and state is not State.READY:
            total = 0  # The timing of ranks starts afresh after an incident.
        most = max(most, total)
    return most


def limit(fault: Fault, worker: Life, ledger: Ledger) -> float:
    """The exposure by which the verdict is due."""
    if fault.kind.halts and worker.state.at(fault.began) is State.STARTING:
        return ledger.timeouts.startup_timeout + ledger.margin
    return fault.kind.promise(ledger.timeouts) + ledger.margin


def explains(fault: Fault, verdict: Verdict, worker: Life) -> bool:
    """Whether the fault is of the verdict's kind, on its rank, and at its time."""
    if verdict.reason not in fault.kind.due + fault.kind.allowed:
        return False
    end = end_of(fault, worker)
    # A worker's verdict on one rank's process says nothing of the next.
    lag = LAG_S if verdict.router or end == fault.healed else 0
    if verdict.reason in kinds.SLOW_REASONS and end == fault.healed:
        lag += fault.window
    # A probe that met the corruption ends late if another fault holds it up.
    if fault.kind.corrupts and end == fault.healed:
        others = [each for each in faults_during(worker, end, end) if not each.kind.corrupts]
        end = max([end, *(end_of(each, worker) for each in others)])
        if fault.rank is not None:
            end = min([end, *(at for at in worker.rank_starts[fault.rank] if at > fault.healed)])
    if not fault.began <= verdict.at <= end + lag:
        return False
    if verdict.reason == "group_stalled":
        stalled = faults_during(worker, verdict.at - LAG_S, verdict.at)
        return len({f.rank for f in stalled if "rank_stalled" in f.kind.due + f.kind.allowed}) > 1
    if verdict.reason == "collective_mismatch" and verdict.rank is None:
        present = faults_during(worker, verdict.at, verdict.at)
        return len({f.rank for f in present if f.kind is kinds.SKIPS}) > 1
    may_name_none = verdict.router or verdict.reason == "wrong_values"
    return verdict.rank == fault.rank or bool(may_name_none and verdict.rank is None)


def first_verdict(fault: Fault, worker: Life, router: Life | None = None) -> Verdict | None:
    """The first that is due to the fault: from that router, or else from anyone."""
    fitting = (
        verdict
        for verdict in worker.verdicts
        if (router is None or verdict.router is router)
        and (
            (verdict.reason in fault.kind.due and explains(fault, verdict, worker))
            or is_news_of_end(fault, verdict, worker)
        )
    )
    return min(fitting, key=lambda verdict: verdict.at, default=None)


def is_news_of_end(fault: Fault, verdict: Verdict, worker: Life) -> bool:
    """A router can find a worker gone while its place stays empty, or frozen before that."""
    if verdict.at < fault.began:
        return False
    # One that was frozen as it exited has closed its port, and so cannot be found silent.
    if fault.kind in kinds.FREEZES:
        return verdict.reason == "router_lost" and has_given_up(worker, verdict.at)
    return fault.kind in kinds.ENDINGS and verdict.reason in ("router_lost", "router_silent")


def routers_to_notice(fault: Fault, worker: Life, ledger: Ledger) -> list[Life]:
    """Those that could reach the worker when it was struck, and lived until the limit."""
    deadline = fault.began + limit(fault, worker, ledger)
    return [
        router
        for router in ledger.routers
        if router.began < fault.began
        and min([router.ended, *(f.began for f in router.faults)]) > deadline
        and router.views[worker.place].at(fault.began) not in ("unknown", "unreachable")
    ]


def caught_at(fault: Fault, worker: Life, ledger: Ledger) -> float:
    """When the fault had its verdict, or infinity. A whole worker's needs that of every router."""
    judges: list[Life | None] = []
    if not fault.kind.on_rank:
        judges += routers_to_notice(fault, worker, ledger)
    verdicts = [first_verdict(fault, worker, judge) for judge in judges or [None]]
    caught = max(verdict.at if verdict else math.inf for verdict in verdicts)
    return min(caught, excused_crawl_at(fault, worker, ledger))


def excused_crawl_at(fault: Fault, worker: Life, ledger: Ledger) -> float:
    """A crawl is only called slow where a restart would end the worker, or has just been tried."""
    if fault.kind is not kinds.CRAWLS:
        return math.inf
    restarts = 0
    has_crawled = False
    for verdict in worker.verdicts:
        restarts += verdict.reason == "restart"
        has_crawled |= verdict.reason == "rank_stalled" and "crawl" in verdict.text
        is_excused = has_crawled or restarts >= ledger.timeouts.max_restarts
        if is_excused and verdict.reason == "rank_slow" and explains(fault, verdict, worker):
            return verdict.at
    return math.inf


def next_start(worker: Life) -> float:
    """When it has said that it will start ranks again, unless it has done so since."""
    started = max((starts[-1] for starts in worker.rank_starts.values() if starts), default=0)
    for verdict in worker.verdicts:
        delay = re.search(r"starting new ones in ([\d.]+) s", verdict.text)
        if delay and verdict.at > started:
            return verdict.at + float(delay[1])
    return -math.inf


def was_lately(worker: Life, at: float, states: tuple[State, ...]) -> bool:
    """Whether news of one of these states could reach a router then. A freeze holds news up."""
    start = at - LAG_S
    for fault in reversed(worker.faults):
        if fault.kind in kinds.FREEZES and fault.began <= at and start <= end_of(fault, worker):
            start = min(start, fault.began - LAG_S)
    moments = [start, *worker.state.changes(start, at)]
    return any(worker.state.at(moment) in states for moment in moments)


def count_outages(worker: Life | None, start: float, end: float) -> int:
    """How often a router can have found this worker, or those before it, out of reach."""
    count = 0
    while worker and worker.ended >= start:
        count += sum(fault.kind in kinds.FREEZES for fault in faults_during(worker, start, end))
        count += worker.ended <= end + LAG_S
        worker = worker.previous
    return count


def was_absent(worker: Life, at: float) -> bool:
    """Whether it had exited, or had only just taken the place of one that had."""
    first_rank = min((starts[0] for starts in worker.rank_starts.values() if starts), default=at)
    return at <= first_rank + LAG_S or at >= worker.ended or has_given_up(worker, at)


def has_given_up(worker: Life, at: float) -> bool:
    """One that does closes its port at its last verdict, and only then says so."""
    own = [verdict for verdict in worker.verdicts if not verdict.router]
    return worker.exit_status == 1 and all(v.at <= at for v in own if v.reason != "restart")
