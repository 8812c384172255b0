"""One process's part of the report, as plain data with public keys."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any

import numpy as np

from inferpool.profiler._analysis import Analysis
from inferpool.profiler._caveats import find_caveats
from inferpool.profiler._header import NO_LIMIT
from inferpool.profiler._layers import Layers
from inferpool.profiler._model import NEVER, OUTSIDE_PARTS, Marks, Profile, Site
from inferpool.profiler._peak import Peak
from inferpool.profiler._requests import Requests, describe_marks
from inferpool.profiler._verdicts.finding import SECOND, Finding

Data = dict[str, Any]

_MOST_BLOCKS = 100
_MOST_ORIGINS = 100
_MOST_REQUESTS = 1000
_MOST_WAITS = 100


def describe_process(analysis: Analysis) -> Data:
    profile, peak = analysis.profile, analysis.peak
    live = int(profile.history.most_live.max(initial=profile.live.max()))
    resident = int(np.append(profile.samples.resident, profile.history.resident).max(initial=live))
    started = datetime.fromtimestamp(profile.header.started_unix_ns / SECOND, timezone.utc)
    container_limit = profile.header.container_limit_bytes
    layers = Layers(profile, analysis.notes)
    return {
        "verdict": analysis.findings[0].kind,
        "title": analysis.findings[0].title,
        "file": str(profile.path),
        "pid": profile.header.pid,
        "parent_pid": profile.header.parent_pid,
        "started": started.isoformat(timespec="microseconds"),
        "seconds": profile.duration / SECOND,
        "ending": profile.ending,
        "peak_bytes": max(profile.process_peak, resident),
        "peak_live_bytes": live,
        "peak_resident_bytes": resident,
        "peak_process_bytes": profile.process_peak,
        "peak_spilled_bytes": profile.peak_spilled,
        "findings": [
            describe_finding(finding, profile.header.pid, str(profile.path))
            for finding in analysis.findings
        ],
        "notes": find_caveats(analysis),
        "events": len(profile.live) - 1,
        "refusals": len(profile.refusals),
        "limit_bytes": profile.limits[-1][1] if profile.limits else None,
        "container_limit_bytes": None if container_limit == NO_LIMIT else container_limit,
        "at_peak": {
            "seconds": peak.time / SECOND,
            "long_lived_bytes": peak.long_lived,
            "activation_bytes": peak.activations,
            "cache_bytes": peak.cache,
            "outside_bytes": peak.outside,
            "layer": layers.name_at_peak(peak.blocks),
            "block_count": len(peak.blocks),
            "largest_blocks": _largest_blocks(profile, peak, layers),
            "origins": _origins(profile, peak),
        },
        "outside": _outside(profile, peak),
        "requests": _requests(profile, analysis.requests),
        "waits": _waits(profile),
    }


def describe_finding(finding: Finding, pid: int, file: str) -> Data:
    return {
        "verdict": finding.kind,
        "title": finding.title,
        "summary": finding.summary,
        "advice": finding.advice,
        "bytes": finding.size,
        "request": finding.request,
        "pid": pid,
        "file": file,
        **_line(finding.site),
    }


def _line(site: Site | None) -> Data:
    return {
        "line": site.line if site else None,
        "line_is_mark": bool(site and site.is_mark),
        "library_line": site.library_line if site else None,
    }


def _origins(profile: Profile, peak: Peak) -> list[Data]:
    labels, groups, counts = np.unique(peak.blocks.label, return_inverse=True, return_counts=True)
    sizes = np.bincount(groups, peak.blocks.size)
    return [
        {
            "bytes": int(sizes[row]),
            "block_count": int(counts[row]),
            "runtime": profile.runtime_of(int(labels[row])),
            **_line(profile.site_of(int(labels[row]))),
        }
        for row in np.argsort(-sizes, kind="stable")[:_MOST_ORIGINS]
    ]


def _outside(profile: Profile, peak: Peak) -> Data | None:
    surveys = profile.breakdowns
    if not len(surveys):
        return None
    row = int(np.abs(surveys.time - peak.time).argmin())
    columns = {name: getattr(surveys, name) for name in OUTSIDE_PARTS}
    return {
        "seconds": int(surveys.time[row]) / SECOND,
        "shared_bytes": int(surveys.shared[row]),
        "parts": {
            name: {"bytes": int(sizes[row]), "most_bytes": int(sizes.max())}
            for name, sizes in columns.items()
        },
    }


def _largest_blocks(profile: Profile, peak: Peak, layers: Layers) -> list[Data]:
    blocks = []
    for row in np.argsort(-peak.blocks.size, kind="stable")[:_MOST_BLOCKS]:
        born, died, size, thread, label = (int(c[row]) for c in vars(peak.blocks).values())
        time = int(profile.time[born])
        blocks.append(
            {
                "bytes": size,
                "runtime": profile.runtime_of(label),
                "thread": thread,
                "long_lived": bool(peak.is_long_lived[row]),
                "allocated_seconds": time / SECOND,
                "freed_seconds": None if died == NEVER else int(profile.time[died]) / SECOND,
                "request": describe_marks(profile, born, thread, time),
                "layer": layers.name_at(born, thread),
                **_line(profile.site_of(label)),
            }
        )
    return blocks


def _requests(profile: Profile, requests: Requests) -> Data:
    rows = np.argsort(-requests.added, kind="stable")[:_MOST_REQUESTS]
    marks = requests.marks.where(rows)
    columns = {
        "name": profile.names_of(marks),
        "inner": _first_inner_names(profile, marks),
        "thread": marks.thread.tolist(),
        "start_seconds": (marks.begin_time / SECOND).tolist(),
        "seconds": ((marks.end_time - marks.begin_time) / SECOND).tolist(),
        "finished": marks.finished.tolist(),
        "peak_live_bytes": requests.peak[rows].tolist(),
        "added_bytes": requests.added[rows].tolist(),
        "own_bytes": [None if need < 0 else need for need in requests.own[rows].tolist()],
    }
    return {
        "count": len(requests),
        "median_added_bytes": int(np.median(requests.added)) if len(requests) else None,
        "largest": [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ],
    }


def _waits(profile: Profile) -> Data:
    waits = profile.waits
    longest = waits.where(np.argsort(-waits.duration, kind="stable")[:_MOST_WAITS])
    starts = (longest.end_time - longest.duration).clip(0)
    rows = zip(profile.names_of(longest), starts.tolist(), longest.duration.tolist(), strict=True)
    return {
        "count": len(waits),
        "seconds": float((waits.duration / SECOND).sum()),
        "longest": [
            {"name": name, "start_seconds": start / SECOND, "seconds": duration / SECOND}
            for name, start, duration in rows
        ],
    }


def _first_inner_names(profile: Profile, outer: Marks) -> list[str | None]:
    """The first mark inside each: for a request that runs ONNX Runtime, the input shapes."""
    marks, names = profile.marks, []
    firsts = np.searchsorted(marks.record, outer.record, side="right")
    lasts = np.searchsorted(marks.begin_time, outer.end_time)
    for first, last, thread, depth in zip(firsts, lasts, outer.thread, outer.depth, strict=True):
        inside = (marks.thread[first:last] == thread) & (marks.depth[first:last] > depth)
        names.append(profile.name_of(marks, first + inside.argmax()) if inside.any() else None)
    return names
