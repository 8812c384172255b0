"""A service's recording as Trace Event JSON, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
from collections.abc import Iterator

from inferpool._mark_notes import LAYER_DEPTH
from inferpool.profiler._analysis import Analysis, with_siblings
from inferpool.profiler._layers import Layers
from inferpool.profiler._model import OUTSIDE_PARTS, Marks, Profile
from inferpool.profiler._report import Data
from inferpool.profiler._requests import each_name
from inferpool.profiler._timeline import build_timeline, thin
from inferpool.profiler._verdicts.finding import MIB

_VERSION = 1
# The viewers count in microseconds.
_MICROSECOND = 1000


def export_lines(first: Analysis) -> Iterator[str]:
    yield f'{{"metadata":{{"inferpool_export_version":{_VERSION}}},"traceEvents":['
    separator, pids = "\n", set[int]()
    for analysis in with_siblings(first):
        header = analysis.profile.header
        offset = header.started_unix_ns - first.profile.header.started_unix_ns
        # A restarted container reuses pids, and the viewer would merge their tracks.
        pid = max(pids) + 1 if header.pid in pids else header.pid
        pids.add(pid)
        for time, event in _events(analysis):
            placed = {"pid": pid, "tid": pid, "ts": max(time + offset, 0) / _MICROSECOND, **event}
            yield separator + json.dumps(placed, separators=(",", ":"))
            separator = ",\n"
    yield "\n]}\n"


def _events(analysis: Analysis) -> Iterator[tuple[float, Data]]:
    profile, peak = analysis.profile, analysis.peak
    name = f"{profile.path.name}: {analysis.findings[0].title.lower()}"
    yield 0, {"ph": "M", "name": "process_name", "args": {"name": name}}
    yield from _counters(profile)
    yield from _slices(profile, profile.marks, "request")
    yield from _slices(profile, analysis.notes.where(analysis.notes.depth == LAYER_DEPTH), "layer")
    waits = profile.waits
    starts = (waits.end_time - waits.duration).tolist()
    for row, name in enumerate(each_name(profile, waits)):
        yield from _span(f"wait: {name}", "wait", row, starts[row], int(waits.end_time[row]))
    refusals = profile.refusals
    for time, size in zip(refusals.time.tolist(), refusals.size.tolist(), strict=True):
        yield time, {"ph": "i", "s": "p", "name": "refusal", "args": {"bytes": size}}
    layer = Layers(profile, analysis.notes).name_at_peak(peak.blocks)
    yield peak.time, {"ph": "i", "s": "p", "name": "peak", "args": {"layer": layer or ""}}


def _counters(profile: Profile) -> Iterator[tuple[float, Data]]:
    curves = {
        name: ([second * 1e9 for second in curve["x"]], curve["y"])
        for name, curve in build_timeline(profile).items()
    }
    samples, surveys = profile.samples, profile.breakdowns
    columns = [("PSS", samples.time, samples.proportional)]
    columns += [(name, surveys.time, getattr(surveys, key)) for key, name in OUTSIDE_PARTS.items()]
    for name, times, sizes in columns:
        rows = thin(sizes)
        curves[name] = times[rows].tolist(), (sizes[rows] / MIB).round(3).tolist()
    for name, curve in curves.items():
        for time, size in zip(*curve, strict=True):
            yield time, {"ph": "C", "name": name, "args": {"MiB": size or 0}}


def _slices(profile: Profile, marks: Marks, category: str) -> Iterator[tuple[float, Data]]:
    """One slice for each mark.

    The format needs a thread's slices to nest, so coroutines' marks that overlap become async
    spans.
    """
    ends_by_thread: dict[int, list[int]] = {}
    for row, name in enumerate(each_name(profile, marks)):
        begin, end = int(marks.begin_time[row]), int(marks.end_time[row])
        thread = int(marks.thread[row])
        ends = ends_by_thread.setdefault(thread, [])
        while ends and ends[-1] <= begin:
            ends.pop()
        if ends and ends[-1] < end:
            yield from _span(name, category, row, begin, end)
            continue
        ends.append(end)
        duration = (end - begin) / _MICROSECOND
        yield begin, {"ph": "X", "name": name, "cat": category, "tid": thread, "dur": duration}


def _span(name: str, category: str, row: int, begin: int, end: int) -> Iterator[tuple[float, Data]]:
    event = {"name": name, "cat": category, "id2": {"local": hex(row)}}
    yield begin, {"ph": "b", **event}
    yield end, {"ph": "e", **event}
