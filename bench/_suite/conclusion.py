"""The sentences under the demo's table: what it shows, and what to try next."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Iterator, Mapping

from inferpool._units import format_size
from inferpool.bench._suite.results import Comparison, Results
from inferpool.bench._suite.scenarios import DEMO
from inferpool.bench._suite.summary import Spread, Summary, summarize_measured

_WIDTH = 100


def _speed_in_words(speed: Spread) -> str:
    if speed.low == speed.high:
        return f"at {speed.median:.2f} times the speed in this one round"
    if speed.low <= 1 <= speed.high:
        return "with no clear difference in speed"
    return f"at {speed.median:.2f} times the speed"


def _under_the_limit(comparison: Comparison, summaries: Mapping[str, Summary]) -> Iterator[str]:
    limited = summaries.get("pool-limit")
    if not limited or limited.outputs != "same":
        return
    (entry,) = (each for each in comparison.contenders if each.name == "pool-limit")
    if entry.runs[0].splits:
        need = summaries["pool"].figures["pool_peak_live_bytes"].median
        yield (
            f"With --limit {entry.environment['INFERPOOL_LIMIT']} it served in pieces a batch that"
            f" needs {format_size(need)}, gave the same outputs again, and peaked at"
            f" {format_size(limited.figures['peak_bytes'].median)},"
            f" {_speed_in_words(limited.ratios['speed'])}."
        )


def conclude(results: Results) -> str | None:
    """None unless the results are the demo's, and the pool gave the default's outputs."""
    if [each.name for each in results.scenarios] != [DEMO]:
        return None
    (comparison,) = results.scenarios
    summaries = summarize_measured(comparison)
    if "pool" not in summaries or summaries["pool"].outputs != "same":
        return None
    pool, default = summaries["pool"], summaries[comparison.baseline]
    if "speed" not in pool.ratios:
        return None
    memory = [
        f"{verb} {format_size(pool.figures[figure].median)}{when}"
        f" instead of {format_size(default.figures[figure].median)}"
        for figure, verb, when in (
            ("peak_bytes", "peaked at", ""),
            ("idle_bytes", "held", " when idle"),
        )
        if figure in pool.figures and figure in default.figures
    ]
    finding = (
        f"On the pool, ONNX Runtime gave the same outputs, {' and '.join(memory)},"
        f" {_speed_in_words(pool.ratios['speed'])}."
    )
    # Name the program as it was called, since `make demo` leaves its environment off the PATH.
    program = sys.argv[0] if sys.argv[0].endswith("/inferpool") else "inferpool"
    next_step = f"Next, try a real model against other allocators: {program} bench minilm"
    findings = [finding, *_under_the_limit(comparison, summaries)]
    return "\n".join([*(textwrap.fill(each, _WIDTH) for each in findings), next_step])
