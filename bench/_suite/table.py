"""Results as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from inferpool._units import format_size
from inferpool.bench._suite.results import Comparison, Results, ServiceFigures
from inferpool.bench._suite.rivals import JUDGED, against_best
from inferpool.bench._suite.summary import Spread, Summary, summarize_measured
from inferpool.profiler._tables import aligned

_WIDTH = 100
_MIB = 1 / (1 << 20)


class _Column(NamedTuple):
    figure: str
    title: str
    unit: str
    scale: float = 1
    whole: bool = True


_COLUMNS = (
    _Column("served", "served", "200"),
    _Column("too_large", "large", "413"),
    _Column("busy", "busy", "503"),
    _Column("requests_per_second", "requests", "per s", whole=False),
    _Column("p50_seconds", "p50", "ms", 1000, whole=False),
    _Column("p99_seconds", "p99", "ms", 1000, whole=False),
    _Column("query_p95_seconds", "query", "p95 ms", 1000, whole=False),
    _Column("faults", "page", "faults"),
    _Column("load_seconds", "load", "s", whole=False),
    _Column("loaded_bytes", "loaded", "MiB", _MIB),
    _Column("peak_bytes", "peak", "MiB", _MIB),
    _Column("idle_bytes", "idle", "MiB", _MIB),
    _Column("pool_peak_live_bytes", "floor", "MiB", _MIB),
)

_OUTPUTS = {"same": "same", "different": "DIFFERENT", "unstable": "unstable", "unchecked": "-"}

_LEGEND = {
    "seconds": "a (b-c)  the median of the rounds, then the lowest and the highest",
    "served": "served   only these count in the rate and in p50/p99; memory is of all the workers",
    "p50_seconds": "p50/p99  the time of a typical request, and of the slowest in a hundred",
    "query_p95_seconds": "query    the time that 95 in a hundred of the queries stayed within",
    "load_seconds": "load     the time that the slowest worker took to load its model",
    "loaded_bytes": "loaded   resident memory of the whole process, once the model had loaded",
    "peak_bytes": "peak     the most resident memory while the work ran",
    "idle_bytes": "idle     resident memory {idle_seconds:g} s after the last request",
    "pool_peak_live_bytes": (
        "floor    the most bytes that tensors held at once: only splitting a batch can lower it"
    ),
}


def _number(value: float) -> str:
    """About three digits, never in scientific notation."""
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.{1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def _with_spread(spread: Spread | None, suffix: str = "") -> str:
    if spread is None:
        return "-"
    median, low, high = map(_number, (spread.median, spread.low, spread.high))
    return median + suffix if spread.low == spread.high else f"{median}{suffix} ({low}-{high})"


def _cell(column: _Column, summary: Summary) -> str:
    if column.figure not in summary.figures:
        return "-"
    value = summary.figures[column.figure].median * column.scale
    return f"{value:,.0f}" if column.whole else _number(value)


def _indented(lines: list[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _figures(summaries: dict[str, Summary]) -> Iterator[str]:
    measured = {name for summary in summaries.values() for name in summary.figures}
    columns = [column for column in _COLUMNS if column.figure in measured]
    rows = [
        ["", "time", *(column.title for column in columns), ""],
        ["", "s", *(column.unit for column in columns), "outputs"],
    ]
    for name, summary in summaries.items():
        time = _with_spread(summary.figures["seconds"])
        cells = [_cell(column, summary) for column in columns]
        rows.append([name, time, *cells, _OUTPUTS[summary.outputs]])
    return _indented(aligned(rows, right=range(2, len(rows[0]))))


def _ratios(summaries: dict[str, Summary], baseline: str) -> Iterator[str]:
    ratios = {name: of.ratios for name, of in summaries.items() if name != baseline and of.ratios}
    titles = {
        "speed": "speed",
        "query_p95": "query p95",
        "peak": "peak",
        "idle": "idle",
        "faults": "page faults",
    }
    keys = [key for key in titles if any(key in row for row in ratios.values())]
    if keys:
        rows = [[f"against {baseline}", *(titles[key] for key in keys)]]
        for name, row in ratios.items():
            rows.append([name, *(_with_spread(row.get(key), "x") for key in keys)])
        yield ""
        yield from _indented(aligned(rows))


def _rivals(comparison: Comparison, judged: str) -> Iterator[str]:
    titles = {
        "seconds": "time",
        "p99_seconds": "p99",
        "peak_bytes": "peak",
        "lifetime_peak_bytes": "peak with loading",
        "idle_bytes": "idle",
        "after_idle_seconds": "request after idle",
    }
    rows = []
    for figure, title in titles.items():
        if rivalry := against_best(comparison, figure, judged):
            interval = "95%: {:.3f}-{:.3f}".format(*rivalry.interval) if rivalry.interval else ""
            rows.append([title, f"{rivalry.median:.3f}x", rivalry.rival, interval])
    if rows:
        yield from ("", f"  {judged} over the best of the others; below 1 is a win")
        yield from _indented(aligned(rows))


def _pool_note(summary: Summary) -> str:
    resident, live, moved = (
        format_size(summary.figures[f"pool_{name}_bytes"].median)
        for name in ("peak_resident", "peak_live", "moved")
    )
    ratio = summary.figures["pool_resident_per_live"].median
    return f"held at most {resident} for {live} of tensors ({ratio:.3f}x) and moved {moved}"


def _service_notes(runs: list[ServiceFigures]) -> Iterator[str]:
    first = runs[0]
    if first.shared_limit_bytes is None:
        if first.requests_peak_bytes is not None:
            taken, weights = map(format_size, (first.requests_peak_bytes, first.standing_bytes))
            yield f"requests took {taken} at once in round 1, beside {weights} of weights"
        if "413" in first.oversized:
            yield "its oversized requests are answered 413 without being run"
        return
    room = format_size(first.shared_limit_bytes - first.standing_bytes)
    yield f"a limit of {format_size(first.shared_limit_bytes)} leaves the requests {room}"
    for what, status, counts in (
        ("ordinary requests were served", "200", [run.ordinary for run in runs]),
        ("oversized requests got 413", "413", [run.oversized for run in runs]),
    ):
        right = sum(each.get(status, 0) for each in counts)
        if sent := sum(sum(each.values()) for each in counts):
            yield f"{right:,} of {sent:,} {what}, over all rounds"


def _notes(comparison: Comparison, summaries: dict[str, Summary]) -> Iterator[str]:
    if comparison.failure:
        yield f"not run: {comparison.failure}"
    elif not any(entry.runs or entry.failure for entry in comparison.contenders):
        yield "not run"
    for entry in comparison.contenders:
        if entry.runs and "pool_resident_per_live" in summaries[entry.name].figures:
            yield f"{entry.name}: {_pool_note(summaries[entry.name])}"
        if entry.runs and (entry.runs[0].splits or "INFERPOOL_SPLIT" in entry.environment):
            yield f"{entry.name}: calls split in round 1: {entry.runs[0].splits:,}"
        if services := [run.service for run in entry.runs if run.service]:
            yield from (f"{entry.name}: {note}" for note in _service_notes(services))
        for warning in dict.fromkeys(text for run in entry.runs for text in run.warnings):
            yield f"{entry.name}: {warning}"
        if entry.missing:
            yield f"{entry.name}: not run: {entry.missing}"
        if entry.failure:
            yield f"{entry.name}: FAILED: {entry.failure}"
    if any(summary.outputs == "unstable" for summary in summaries.values()):
        yield f"outputs cannot be compared: {comparison.baseline}'s own change from round to round"


def _comparison(comparison: Comparison, in_turns: bool) -> Iterator[str]:
    summaries = summarize_measured(comparison)
    yield f"{comparison.name}: {comparison.description}"
    if summaries:
        yield ""
        yield from _figures(summaries)
        yield from _ratios(summaries, comparison.baseline)
    if len(summaries) > 2 or in_turns:
        for judged in JUDGED:
            yield from _rivals(comparison, judged)
    notes = ["  " + note.replace("\n", "\n      ") for note in _notes(comparison, summaries)]
    yield from ["", *notes, ""] if notes else [""]


def _footer(results: Results) -> Iterator[str]:
    entries = [entry for comparison in results.scenarios for entry in comparison.contenders]
    measured = {
        name
        for comparison in results.scenarios
        for summary in summarize_measured(comparison).values()
        for name in summary.figures
    }
    if measured:
        legend = (line for name, line in _LEGEND.items() if name in measured)
        yield from (line.format(idle_seconds=results.idle_seconds) for line in legend)
        yield ""
    machine = results.machine
    rounds = max((len(entry.runs) for entry in entries), default=0)
    versions = dict(results.versions)
    for entry in entries:
        for run in entry.runs:
            versions |= run.versions
    settings = [
        f"{name}={value}"
        for entry in entries
        if entry.name == "pool"
        for name, value in entry.environment.items()
        if name not in ("INFERPOOL_ENABLE", "LD_PRELOAD")
    ]
    runs = "each run in a fresh process"
    if results.steady or results.turns:
        runs = f"on {'warm' if results.steady else 'fresh'} processes that take turns"
    facts = [
        f"Rounds: {rounds}, {runs}.",
        f"{machine.processor}, {machine.cores} cores, Linux {machine.kernel},",
        f"huge pages: {machine.huge_page_mode},",
        f"page moves: {'yes' if machine.page_moves else 'no'}.",
        ", ".join([*(f"{name} {v}" for name, v in versions.items()), *dict.fromkeys(settings)]),
    ]
    yield from textwrap.wrap(" ".join(facts), _WIDTH)


def render(results: Results) -> str:
    in_turns = results.steady or results.turns
    lines = [line for each in results.scenarios for line in _comparison(each, in_turns)]
    return "\n".join([*lines, *_footer(results)])
