"""Samples by proxy and measure, as a table; and targets, as met or missed."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


@dataclass
class Settings:
    build: Path
    proxies: list[str]
    rounds: int | None
    scale: float
    wedge_cap_s: float
    baseline: Path | None

    def turns(self, contenders: Sequence[T], rounds: int) -> Iterator[T]:
        """Each contender once a round, with another going first each time."""
        for first in range(self.rounds or rounds):
            for offset in range(len(contenders)):
                yield contenders[(first + offset) % len(contenders)]

    def window(self, milliseconds: int) -> str:
        return f"--duration={max(1, round(milliseconds * self.scale))}ms"

    def count(self, usual: int) -> int:
        return max(1, round(usual * min(self.scale, 1)))


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 3 else 2}f}"


def spread(samples: Sequence[float]) -> str:
    median = number(statistics.median(samples))
    return f"{median} ({number(min(samples))}–{number(max(samples))})" if samples[1:] else median


def print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    """In Markdown, with the first row as headings."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n## {title}\n")
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def judge(claim: str, samples: Sequence[float], limit: float, at_least: bool = False) -> None:
    median = statistics.median(samples)
    met = median >= limit if at_least else median <= limit
    bound = f"at {'least' if at_least else 'most'} {limit:g}"
    print(f"{'met   ' if met else 'MISSED'}  {claim}: {spread(samples)}, {bound}", flush=True)


class Figures:
    def __init__(self) -> None:
        self.rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, row: str, measure: str, value: float) -> None:
        self.rows[row][measure].append(value)

    def print(self, title: str) -> None:
        measures = list(dict.fromkeys(measure for row in self.rows.values() for measure in row))
        rows = [
            [name, *(spread(row[measure]) if measure in row else "" for measure in measures)]
            for name, row in self.rows.items()
        ]
        print_table(title, [["", *measures], *rows])

    def compare(
        self, row: str, rivals: Sequence[str], measure: str, limit: float, at_least: bool = False
    ) -> None:
        """Judges the row's ratio, round by round, to the lowest of the rivals that ran."""
        present = [rival for rival in rivals if measure in self.rows.get(rival, {})]
        if measure not in self.rows.get(row, {}) or not present:
            return
        best = min(present, key=lambda rival: statistics.median(self.rows[rival][measure]))
        pairs = zip(self.rows[row][measure], self.rows[best][measure], strict=True)
        ratios = [ours / theirs for ours, theirs in pairs]
        judge(f"{measure}: {row} / {best}", ratios, limit, at_least)
