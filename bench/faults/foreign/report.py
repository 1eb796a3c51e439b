"""Prints what the clients saw, and says whether every target was met."""

import json
import math
import statistics
from collections import Counter
from collections.abc import Sequence

from routing.figures import print_table

from faults.foreign.fleet import Fleet, Request
from faults.foreign.strikes import IS_HANG, Strike

LOSS_TARGET_S = 1
HANG_TARGET_S = 12
OUTCOMES = ["right", "lost", "changed", "failed"]
MAX_EXAMPLES = 3


def verdict(is_met: bool, claim: str) -> bool:
    print(f"{'met   ' if is_met else 'MISSED'}  {claim}", flush=True)
    return is_met


def keep_example(fleet: Fleet, request: Request, complaint: str) -> None:
    """Beside the router's log, with what is needed to reproduce it."""
    moves = fleet.moves()[request.name]
    example = {
        "complaint": complaint,
        "path": request.case.path,
        "body": request.case.body,
        "texts": {index: choice.text for index, choice in request.answer.choices.items()},
        "moves": [json.loads(exchange.body) for exchange in moves],
    }
    path = fleet.router.log.with_suffix(f".{request.name}.json")
    path.write_text(json.dumps(example))
    print(f"{path.name}, {request.case.kind}: {complaint[:500]}")


def answers(title: str, fleets: Sequence[Fleet]) -> bool:
    counts: Counter[tuple[str, str]] = Counter()
    for fleet in fleets:
        moves = fleet.moves()
        for request in fleet.requests:
            kind, (outcome, cause) = request.case.kind, request.outcome()
            counts[kind, outcome] += 1
            counts[kind, "moved"] += bool(moves[request.name])
            if cause and counts[kind, outcome] <= MAX_EXAMPLES:
                keep_example(fleet, request, f"{outcome}: {cause}")
    kinds, columns = sorted({kind for kind, _ in counts}), ["moved", *OUTCOMES]
    totals = {column: sum(counts[kind, column] for kind in kinds) for column in columns}
    rows = [[kind, *(str(counts[kind, column]) for column in columns)] for kind in kinds]
    print_table(title, [["", *columns], *rows, ["all", *map(str, totals.values())]])
    wrong = sum(totals[outcome] for outcome in OUTCOMES[1:])
    return verdict(wrong == 0, f"{wrong} of {wrong + totals['right']} answers were not right")


def meets_fault(fleet: Fleet, strikes: Sequence[Strike], start: float, end: float) -> bool:
    return any(strike.fleet is fleet and strike.overlaps(start, end) for strike in strikes)


def false_moves(fleets: Sequence[Fleet], strikes: Sequence[Strike]) -> bool:
    count = 0
    for fleet in fleets:
        moves = fleet.moves()
        for request in fleet.requests:
            times = [exchange.sent_at for exchange in moves[request.name]]
            with_cause = sum(meets_fault(fleet, strikes, at, at) for at in times)
            # After a fault, each further choice is sent once the one before it has ended.
            if len(times) > with_cause * request.case.body.get("n", 1):
                count += 1
                if count <= MAX_EXAMPLES:
                    keep_example(fleet, request, "moved with no fault")
    return verdict(count == 0, f"{count} requests moved while no fault was present")


def longest_pause(strike: Strike, has_schema: bool) -> tuple[float, Request | None]:
    """For an event or the first, at any time between the fault and its mending."""
    pauses: list[tuple[float, Request | None]] = [
        (end - start, request)
        for request in strike.fleet.requests
        if request.is_streamed and request.case.has_schema == has_schema
        if strike.overlaps(request.answer.sent_at, request.answer.ended_at or math.inf)
        for start, end in request.answer.gaps
        if strike.overlaps(start, end)
    ]
    return max(pauses, key=lambda pause: pause[0], default=(0, None))


def usual_wait(fleets: Sequence[Fleet], strikes: Sequence[Strike], has_schema: bool) -> float:
    """With no fault: what 95% of streams waited for a first token, or the slowest schema took."""
    spans = [
        (fleet, request.answer.sent_at, request.answer.times[-1 if has_schema else 0])
        for fleet in fleets
        for request in fleet.requests
        if request.is_streamed and request.answer.times and request.case.has_schema == has_schema
    ]
    waits = sorted(b - a for fleet, a, b in spans if not meets_fault(fleet, strikes, a, b))
    return waits[-1 if has_schema else len(waits) * 95 // 100] if waits else 0


def pauses(fleets: Sequence[Fleet], strikes: Sequence[Strike], has_schema: bool) -> bool:
    """An answer under a schema can only be generated again, so that stands for its prefill."""
    usual_s, rows, late = usual_wait(fleets, strikes, has_schema), [], 0
    hits = {s: sum(r.case.has_schema == has_schema for r in s.hit) for s in strikes}
    for kind, is_hang in IS_HANG.items():
        own = [s for s in strikes if s.kind == kind and (hits[s] if has_schema else s.hit)]
        if not own:
            continue
        limit_s = HANG_TARGET_S + usual_s * has_schema if is_hang else LOSS_TARGET_S + usual_s
        longest = []
        for strike in own:
            pause_s, request = longest_pause(strike, has_schema)
            longest.append(pause_s)
            if request and pause_s >= limit_s:
                late += 1
                keep_example(strike.fleet, request, f"paused {pause_s:.2f} s: {kind}")
        figures = [statistics.median(longest), max(longest), limit_s]
        counts = [len(own), sum(hits[strike] for strike in own)]
        rows.append([kind, *map(str, counts), *(f"{figure:.2f} s" for figure in figures)])
    which, usual = ("with", "all had ended") if has_schema else ("without", "95% had begun")
    headings = ["", "faults", "streams hit", "median", "longest", "target"]
    print_table(f"Each fault's longest pause, in streams {which} a schema", [headings, *rows])
    print(f"With no fault, {usual} in {usual_s:.2f} s.")
    return verdict(late == 0, f"{late} faults paused such a stream for too long")


def faults(fleets: Sequence[Fleet], strikes: Sequence[Strike]) -> bool:
    results = [answers("Answers under faults", fleets), false_moves(fleets, strikes)]
    results += [pauses(fleets, strikes, has_schema) for has_schema in (False, True)]
    requests = [request for fleet in fleets for request in fleet.requests]
    several = [each.answer.longest_choice_gap for each in requests if "n" in each.case.body]
    regenerations = sum(fleet.count("regenerations_total") for fleet in fleets)
    print(f"\nOne choice of several waited for up to {max(several, default=0):.2f} s.")
    print(f"Answers were generated again {regenerations} times.")
    print(f"{sum(not strike.hit for strike in strikes)} more faults hit no open stream.")
    return all(results)


def busy(fleet: Fleet, waits_s: dict[str, float]) -> bool:
    right = answers("Answers of busy engines", [fleet])
    rows = [[step, f"{wait_s:.1f} s"] for step, wait_s in waits_s.items()]
    print_table("Busy engines, and no fault", [["", "longest wait for an event"], *rows])
    is_hard = min(waits_s.values()) > HANG_TARGET_S
    suspicions = fleet.count("suspicions_total")
    return all(
        [
            right,
            verdict(is_hard, f"each step kept a request waiting for over {HANG_TARGET_S} s"),
            false_moves([fleet], []),
            verdict(suspicions == 0, f"{suspicions} suspicions"),
        ]
    )
