"""The figures of a run, and the files that explain its failures."""

import json
import math
import re
import statistics
from collections import Counter
from pathlib import Path

from faults.native import evidence, kinds
from faults.native.judge import Failure, Judge
from faults.native.ledger import Ledger

EXPLAINED_FAILURES = 50
CONTEXT_S = 6


def spread(delays: list[float]) -> str:
    if not delays:
        return f"{'-':>10}{'-':>10}"
    return f"{statistics.median(delays):>8.3f} s{max(delays):>8.3f} s"


def most_at_once(ledger: Ledger) -> int:
    """Workers with a fault."""
    edges = [
        edge
        for worker in ledger.workers
        for fault in worker.faults
        for edge in [
            (fault.began, 1, worker.name),
            (evidence.end_of(fault, worker), -1, worker.name),
        ]
    ]
    struck: Counter[str] = Counter()
    most = 0
    for _, change, name in sorted(edges):
        struck += Counter({name: change})
        most = max(most, len(struck))
    return most


def print_report(judge: Judge, seconds: float) -> None:
    columns = ["count", "caught", "cut short", "missed", "median", "longest", "changed"]
    print(f"\n{'fault':<36}" + "".join(f"{column:>10}" for column in columns))
    for kind in kinds.KINDS:
        if (tally := judge.tallies[kind]).count:
            caught = len(tally.delays) if kind.due else "-"
            print(
                f"{kind.name:<36}{tally.count:>10}{caught:>10}{tally.cut_short:>10}"
                f"{tally.missed:>10}{spread(tally.delays)}"
                f"{tally.changed_answers if kind.corrupts else '':>10}"
            )
    counts, failures = judge.counts, Counter(failure.what for failure in judge.failures)
    corrupt = [tally for kind, tally in judge.tallies.items() if kind.corrupts]
    delays = [delay for tally in corrupt for delay in tally.delays]
    took = (
        f", which took {statistics.median(delays):.2f} s (median) and {max(delays):.2f} s at most"
        if delays
        else ""
    )
    print(
        f"\n{judge.fault_count} faults in {seconds:.0f} s: {failures['missed']} missed, "
        f"{judge.cut_short_count} cut short, {failures['stuck']} never got over\n"
        f"  on up to {most_at_once(judge.ledger)} workers at once; "
        f"{counts['on a struck worker']} on a worker that had one already, "
        f"{counts['in a start-up']} in a start-up, {counts['in a restart']} in a restart, "
        f"{counts['in a drain']} in a drain\n"
        f"{counts['verdicts']} verdicts: {failures['false verdict']} false; "
        f"{failures['wrong exit']} exits without cause\n"
        f"{counts['requests']} requests: {failures['lost']} lost, {failures['refused']} refused, "
        f"{failures['changed']} changed without cause\n"
        f"  {sum(tally.changed_answers for tally in corrupt)} changed by a corrupt rank before its "
        f"verdict{took}\n"
        f"  {counts['cut by a killed router']} cuts by a killed router; "
        f"{counts['claims put off']} claims put off while their worker was frozen or dying; "
        f"{counts['gone with both router and worker']} streams begun again, "
        "as both their router and their worker had ended\n"
        f"  longest pause in a stream: {judge.longest_pause:.2f} s"
    )
    if not judge.has_passed and not judge.failures:
        print("too many faults were cut short for the run to count")


def describe(failure: Failure) -> str:
    return f"{failure.what.upper()} at {failure.at:.3f}: {failure.text}"


def write_ledger(ledger: Ledger, path: Path) -> None:
    """A line for each process. A time of null is never."""

    def finite(moment: float) -> float | None:
        return moment if moment < math.inf else None

    with path.open("w") as file:
        for life in ledger.routers + ledger.workers:
            faults = [
                {"kind": f.kind.name, "rank": f.rank, "began": f.began}
                | {"ended": finite(evidence.end_of(f, life))}
                for f in life.faults
            ]
            verdicts = [
                {"at": v.at, "by": (v.router or life).name, "reason": v.reason, "rank": v.rank}
                for v in life.verdicts
            ]
            entry = {"name": life.name, "began": life.began, "ended": finite(life.ended)}
            more = {"exit_status": life.exit_status, "faults": faults, "verdicts": verdicts}
            print(json.dumps(entry | more), file=file)


def write_failures(failures: list[Failure], log: Path, path: Path) -> None:
    """Each with the lines about its request, and about its processes around its time."""
    lines = sorted(log.read_text().splitlines())
    with path.open("w") as file:
        for failure in failures[:EXPLAINED_FAILURES]:
            print(f"\n{describe(failure)}", file=file)
            about = re.compile(rf" ({'|'.join(map(re.escape, failure.subjects))})\b")
            first, last = f"{failure.at - CONTEXT_S:.3f}", f"{failure.at + CONTEXT_S:.3f}"
            for line in lines:
                is_near = first <= line <= last
                found = about.findall(line) if is_near or failure.subjects[0] in line else []
                is_of_request = any(name.startswith("request-") for name in found)
                if is_of_request or (found and is_near and " accepted " not in line):
                    print(f"  {line}", file=file)
