"""Prints what the clients saw, and says whether every target was met."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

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


def answers(title: str, fleets: Sequence[Fleet], strikes: Sequence[Strike]) -> bool:
    counts: Counter[tuple[str, str]] = Counter()
    moved = {request.name for fleet in fleets for request, _ in fleet.moves()}
    for fleet in fleets:
        for request in fleet.requests:
            kind, (outcome, cause) = request.case.kind, request.outcome()
            counts[kind, outcome] += 1
            counts[kind, "moved"] += request.name in moved
            if cause and counts[kind, outcome] <= MAX_EXAMPLES:
                faults = [s.kind for s in strikes if any(each is request for each in s.hit)]
                print(f"{outcome}: {kind}, {fleet.router.log.name}, {faults}: {cause[:600]}")
    kinds, columns = sorted({kind for kind, _ in counts}), ["moved", *OUTCOMES]
    totals = {column: sum(counts[kind, column] for kind in kinds) for column in columns}
    rows = [[kind, *(str(counts[kind, column]) for column in columns)] for kind in kinds]
    print_table(title, [["", *columns], *rows, ["all", *map(str, totals.values())]])
    wrong = sum(totals[outcome] for outcome in OUTCOMES[1:])
    return verdict(wrong == 0, f"{wrong} of {wrong + totals['right']} answers were not right")


def false_moves(fleets: Sequence[Fleet], strikes: Sequence[Strike]) -> bool:
    moves = [(fleet, request, at) for fleet in fleets for request, at in fleet.moves()]
    false = [
        (fleet, request)
        for fleet, request, at in moves
        if not any(s.fleet is fleet and s.struck_at <= at <= s.mended_at for s in strikes)
    ]
    for fleet, request in false[:MAX_EXAMPLES]:
        print(f"moved with no fault: {request.case.kind}, {fleet.router.log.name}")
    return verdict(not false, f"{len(false)} moves while no fault was present")


def waits(request: Request, strike: Strike) -> Iterator[float]:
    """For an event or the first, at any time between the fault and its mending."""
    for start, end in request.answer.gaps if request.is_streamed else []:
        if end >= strike.struck_at and start <= strike.mended_at:
            yield end - start


def longest_pause(strike: Strike) -> tuple[float, str]:
    pauses = ((wait, r.case.kind) for r in strike.fleet.requests for wait in waits(r, strike))
    return max(pauses, default=(0, ""))


def prefill_s(fleets: Sequence[Fleet], strikes: Sequence[Strike]) -> float:
    """How long nearly all streams that met no fault waited for their first token."""
    firsts = [
        request.answer.times[0] - request.answer.sent_at
        for fleet in fleets
        for request in fleet.requests
        if request.is_streamed and request.answer.times
        if not any(
            s.struck_at <= request.answer.times[0] and request.answer.sent_at <= s.mended_at
            for s in strikes
            if s.fleet is fleet
        )
    ]
    return statistics.quantiles(firsts, n=20)[-1]


def pauses(fleets: Sequence[Fleet], strikes: Sequence[Strike]) -> bool:
    prefill, rows, late = prefill_s(fleets, strikes), [], []
    for kind, is_hang in IS_HANG.items():
        if not (own := [strike for strike in strikes if strike.kind == kind and strike.hit]):
            continue
        limit_s = HANG_TARGET_S if is_hang else LOSS_TARGET_S + prefill
        longest = sorted(map(longest_pause, own))
        late += [(kind, *pause) for pause in longest if pause[0] >= limit_s]
        figures = [statistics.median(wait for wait, _ in longest), longest[-1][0], limit_s]
        counts = [len(own), sum(len(strike.hit) for strike in own)]
        rows.append([kind, *map(str, counts), *(f"{figure:.2f} s" for figure in figures)])
    headings = ["", "faults", "streams hit", "median", "longest", "target"]
    print_table("The longest pause in any stream, for each fault", [headings, *rows])
    print(f"With no fault, 95% of streams had their first token in {prefill:.2f} s.")
    print(f"{sum(not strike.hit for strike in strikes)} more faults hit no open stream.")
    for (kind, request_kind), count in Counter((k, r) for k, _, r in late).items():
        print(f"too long a pause, {count} times: {kind}, in a {request_kind}")
    return verdict(not late, f"{len(late)} faults paused a stream for too long")


def faults(fleets: Sequence[Fleet], strikes: Sequence[Strike]) -> bool:
    right = answers("Answers under faults", fleets, strikes)
    return all([right, false_moves(fleets, strikes), pauses(fleets, strikes)])


def busy(fleet: Fleet, waits_s: dict[str, float]) -> bool:
    right = answers("Answers of busy engines", [fleet], [])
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
