"""The pool against whichever other contender is best at each figure."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from inferpool.bench._suite.results import Comparison, Entry
from inferpool.bench._suite.summary import FIGURES

# The contenders that are set against the best of the others.
JUDGED = ("pool", "pool-split")


@dataclass(frozen=True)
class Rivalry:
    """The pool's figure over the rival's, so below 1 the pool is ahead."""

    rival: str
    median: float
    interval: tuple[float, float] | None


def median_interval(values: list[float]) -> tuple[float, float] | None:
    """A 95% confidence interval for the median, by the sign test. It takes six values."""
    count, dropped, tail = len(values), -1, 0
    while 40 * (tail := tail + math.comb(count, dropped + 1)) <= 2**count:
        dropped += 1
    ordered = sorted(values)
    return (ordered[dropped], ordered[-1 - dropped]) if dropped >= 0 else None


def _by_round(entry: Entry, figure: str) -> dict[int, float]:
    return {run.round: value for run in entry.runs if (value := FIGURES[figure](run))}


def _given_back(entry: Entry) -> float:
    drops = [run.peak_bytes - run.idle_bytes for run in entry.runs if run.idle_bytes]
    return statistics.median(drops or [0])


def _eligible(comparison: Comparison, figure: str, judged: str) -> list[Entry]:
    """The contenders to compare on this figure.

    The first request after idle is fast for one that kept its memory, so for that figure a rival
    must have given back at least half as much as the pool.
    """
    entries = comparison.contenders
    if figure != "after_idle_seconds":
        return entries
    pools = max((_given_back(entry) for entry in entries if entry.name == judged), default=0)
    return [entry for entry in entries if entry.name == judged or _given_back(entry) >= pools / 2]


def against_best(comparison: Comparison, figure: str, judged: str = "pool") -> Rivalry | None:
    measured = {
        entry.name: _by_round(entry, figure) for entry in _eligible(comparison, figure, judged)
    }
    pool = measured.get(judged, {})
    rivals = {
        name: values
        for name, values in measured.items()
        if not name.startswith(("pool", "inferpool")) and values.keys() & pool.keys()
    }
    if not rivals:
        return None
    best = min(rivals, key=lambda name: statistics.median(rivals[name].values()))
    ratios = [pool[round_] / value for round_, value in rivals[best].items() if round_ in pool]
    return Rivalry(best, statistics.median(ratios), median_interval(ratios))
