"""Medians, spreads and ratios: everything that is worked out from the runs."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from inferpool.bench._suite.results import Comparison, Entry, Run

Outputs = Literal["same", "different", "unstable", "unchecked"]


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float


@dataclass(frozen=True)
class Summary:
    """One contender's figures over all rounds. A figure that no run has is left out."""

    figures: dict[str, Spread]
    ratios: dict[str, Spread]
    outputs: Outputs


def percentile(values: list[float], percent: int) -> float | None:
    """By nearest rank, so always a value that was measured."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1] if values else None


def _divide(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


FIGURES: dict[str, Callable[[Run], float | None]] = {
    "seconds": lambda run: run.seconds,
    "requests_per_second": lambda run: _divide(len(run.request_seconds) or None, run.seconds),
    "p50_seconds": lambda run: percentile(run.request_seconds, 50),
    "p99_seconds": lambda run: percentile(run.request_seconds, 99),
    "query_p95_seconds": lambda run: percentile(run.query_seconds, 95),
    "faults": lambda run: run.faults,
    "load_seconds": lambda run: run.load_seconds,
    "loading_peak_bytes": lambda run: run.loading_peak_bytes,
    "loaded_bytes": lambda run: run.loaded_bytes,
    "peak_bytes": lambda run: run.peak_bytes,
    "lifetime_peak_bytes": lambda run: (
        max(run.loading_peak_bytes, run.peak_bytes) if run.loading_peak_bytes else None
    ),
    "idle_bytes": lambda run: run.idle_bytes,
    "after_idle_seconds": lambda run: run.after_idle_seconds,
    "pool_peak_live_bytes": lambda run: run.pool.peak_live_bytes if run.pool else None,
    "pool_peak_resident_bytes": lambda run: run.pool.peak_resident_bytes if run.pool else None,
    "pool_moved_bytes": lambda run: run.pool.moved_bytes if run.pool else None,
    "pool_resident_per_live": lambda run: (
        _divide(run.pool.peak_resident_bytes, run.pool.peak_live_bytes) if run.pool else None
    ),
    "served": lambda run: run.service.answers(200) if run.service else None,
    "too_large": lambda run: run.service.answers(413) if run.service else None,
    "busy": lambda run: run.service.answers(503) if run.service else None,
}


def _speed(run: Run, baseline: Run) -> float | None:
    """A service that refuses requests ends sooner, so there only those that it served count."""
    if run.service:
        rate = FIGURES["requests_per_second"]
        return _divide(rate(run) or 0, rate(baseline))
    return _divide(baseline.seconds, run.seconds)


_RATIOS: dict[str, Callable[[Run, Run], float | None]] = {
    "speed": _speed,
    "query_p95": lambda run, baseline: _divide(
        percentile(run.query_seconds, 95), percentile(baseline.query_seconds, 95)
    ),
    "peak": lambda run, baseline: _divide(run.peak_bytes, baseline.peak_bytes),
    "idle": lambda run, baseline: _divide(run.idle_bytes, baseline.idle_bytes),
    "faults": lambda run, baseline: _divide(run.faults, baseline.faults),
}


def _spreads(samples: dict[str, Iterable[float | None]]) -> dict[str, Spread]:
    return {
        name: Spread(statistics.median(known), min(known), max(known))
        for name, values in samples.items()
        if (known := [value for value in values if value is not None])
    }


def _outputs(runs: list[Run], baseline_runs: list[Run]) -> Outputs:
    expected = {run.output_digest for run in baseline_runs}
    if not expected or not runs:
        return "unchecked"
    if len(expected) > 1:
        return "unstable"
    return "same" if {run.output_digest for run in runs} == expected else "different"


def summarize(comparison: Comparison, entry: Entry) -> Summary:
    # A ratio pairs runs of one round, which are close in time and so share the machine's drift.
    baselines = {run.round: run for run in comparison.baseline_runs}
    pairs = [(run, baselines[run.round]) for run in entry.runs if run.round in baselines]
    return Summary(
        figures=_spreads({name: map(figure, entry.runs) for name, figure in FIGURES.items()}),
        ratios=_spreads({name: [of(*pair) for pair in pairs] for name, of in _RATIOS.items()}),
        outputs=_outputs(entry.runs, comparison.baseline_runs),
    )


def summarize_measured(comparison: Comparison) -> dict[str, Summary]:
    """By contender, for those that have a run."""
    return {
        entry.name: summarize(comparison, entry) for entry in comparison.contenders if entry.runs
    }
