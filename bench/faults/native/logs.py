"""Enters the servers' JSON logs, and their witness's lines, in the ledger."""

import re
from datetime import datetime

from faults.native.ledger import Ledger, Life, State, Verdict
from faults.polling import Json

READY_LINES = ("ready at ", "the restarted ranks are ready", "progress has returned")
STALLS = ("rank_stalled", "group_stalled")
# A first start that fails ends the worker, whose last line is the verdict's bare text.
LAST_VERDICTS = {
    r"rank (\d+) \S+ made no progress": "rank_stalled",
    r"ranks [^(]+\S+ made no progress()": "group_stalled",
    r"rank (\d+) \S+ skipped, repeated or resized": "collective_mismatch",
    r"rank (\d+) \S+ (?:was killed|exited|failed|died)": "rank_died",
}
# What a router says of a worker, by how it begins. No fault explains any other line.
ROUTER_LINES = {
    r"had an incident at \S+ its steps take": "router_slow",
    r"(is outvoted:|had an incident at \S+) its answer to the probe": "router_outvoted",
    r"(is flapping:|had an incident at \S+) it has failed": "router_flapping",
    r"is (ready|loading|no longer)|had an incident": None,
    r"is (unreachable: .*(timed out|nothing for|silen)|out of use: a stream fell silent)": (
        "router_silent"
    ),
    r"is (unreachable|out of use: (a stream was cut|a request could not reach it))": "router_lost",
    r"is (draining|out of use: it is shutting down)": "router_draining",
    r"is out of use: it was not ready": "router_unready",
    r"is (stalled|restarting|failed|set_aside|out of use: its group failed)": "router_relayed",
    r"is penalised": "router_penalised",
}
ABOUT_A_WORKER = re.compile(r"worker (http://\S+) (.*)")
ROUTER_STATE = re.compile(
    r"is (ready|loading|unreachable|set.aside|draining|stalled|restarting|failed)"
)


def time_of(line: Json) -> float:
    at: float = line.get("at") or datetime.fromisoformat(line["time"]).timestamp()
    return at


def read_worker_line(worker: Life, at: float, line: Json) -> None:
    text = line["message"]
    if "reason" in line:
        enter_verdict(worker, Verdict(at, line["reason"], line.get("rank"), text))
    elif text.startswith(READY_LINES):
        worker.state.set(at, State.READY)
    elif found := re.match(r"rank (\d+) is no longer slow", text):
        worker.slow_ranks.discard(int(found[1]))
    elif text.startswith("killed the ranks"):
        enter_restart(worker, at, text)
    elif line["level"] == "error":
        worker.last_error = text
        for pattern, reason in LAST_VERDICTS.items():
            if found := re.match(pattern, text):
                rank = int(found[1]) if found[1] else None
                enter_verdict(worker, Verdict(at, reason, rank, text))
        enter_restart(worker, at, text)


def enter_restart(worker: Life, at: float, text: str) -> None:
    """The worker has killed its ranks, to start new ones or to exit."""
    cause = next((v for v in reversed(worker.verdicts) if not v.router), None)
    rank = cause.rank if cause and cause.reason == "rank_stalled" else None
    worker.verdicts.append(Verdict(at, "restart", rank, text))
    worker.slow_ranks.clear()
    worker.state.set(at, State.DOWN)


def enter_verdict(worker: Life, verdict: Verdict) -> None:
    worker.verdicts.append(verdict)
    if verdict.reason in STALLS and worker.state.at(verdict.at) is not State.STARTING:
        worker.state.set(verdict.at, State.STALLED)
    elif verdict.reason == "rank_slow":
        worker.slow_ranks.add(verdict.rank)
    else:
        worker.state.set(verdict.at, State.DOWN)


def read_router_line(router: Life, worker: Life, at: float, text: str) -> None:
    """`text` follows the worker's URL. `worker` is the latest in its place."""
    while worker.previous and worker.began > at:
        worker = worker.previous
    if state := ROUTER_STATE.match(text):
        router.views[worker.place].set(at, state[1])
    reasons = (reason for pattern, reason in ROUTER_LINES.items() if re.match(pattern, text))
    if reason := next(reasons, "router_other"):
        worker.verdicts.append(Verdict(at, reason, None, text, router))


class Witness:
    """For one worker. See tests/faults/witness.h."""

    def __init__(self, worker: Life, ledger: Ledger) -> None:
        self.worker = worker
        self.ledger = ledger
        self.jobs: set[int] = set()
        # When each injected fault first acted, by its rule's name.
        self.acted: dict[str, float] = {}
        self.lifted: set[str] = set()

    def read(self, at: float, line: Json) -> None:
        worker, request = self.worker, self.ledger.requests.get(line["of"])
        match line["seen"]:
            case "sent" if request:
                request.sent.append((at, worker))
            case "accepted":
                self.jobs.add(line["job"])
                if request:
                    request.accepted.append((at, worker))
            case "closed":
                self.jobs.discard(line["job"])
            case "rank":
                worker.rank_starts[int(line["of"])].append(at)
                worker.state.set(at, State.STARTING)
            case "fault":
                self.acted.setdefault(line["of"], at)
            case "lifted":
                self.lifted.add(line["of"])
        if worker.is_busy.latest != bool(self.jobs):
            worker.is_busy.set(at, bool(self.jobs))
