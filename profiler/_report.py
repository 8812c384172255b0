"""The report as plain data. This is what --json prints, so its keys are public."""

from __future__ import annotations

import os
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._header import NO_LIMIT, ProfileError, siblings_of
from inferpool.profiler._model import NEVER, Marks, Profile, Site
from inferpool.profiler._peak import CLEARLY_HIGHER, Peak, find_peak
from inferpool.profiler._reader import read_profile
from inferpool.profiler._requests import Requests, describe_marks, find_requests, split_notes
from inferpool.profiler._suggestions import suggest_process_size, suggest_settings
from inferpool.profiler._verdicts import judge
from inferpool.profiler._verdicts.finding import SECOND, Finding

Data = dict[str, Any]

_VERSION = 1
_MOST_BLOCKS = 100
_MOST_REQUESTS = 1000
_MOST_WAITS = 100

_ENDING_NOTES = {
    "unfinished": "The process did not close its profile: it was killed (SIGKILL, as when out of "
    "memory) or left through a signal, _exit or exec. Every event up to then is here.",
    "recording": "The process is still running. This is the story so far.",
    "size_cap": "The recording ended at its size cap, and the program went on unrecorded. "
    "Raise INFERPOOL_TRACE_LIMIT to see the rest.",
    "write_error": "The recording ended because its file could not be written ({error}), and the "
    "program went on unrecorded.",
    "truncated": "The file is truncated, and was read as far as it goes.",
    "damaged": "The file is damaged, and was read up to the damage.",
}


@dataclass(frozen=True)
class Analysis:
    profile: Profile
    requests: Requests
    peak: Peak
    findings: list[Finding]
    notes: Marks


def analyse(path: Path) -> Analysis:
    profile, notes = split_notes(read_profile(path))
    requests = find_requests(profile)
    peak, findings = find_peak(profile, requests), judge(profile, requests)
    return Analysis(profile, requests, peak, findings, notes)


def build_report(analysis: Analysis) -> Data:
    profile, peak = analysis.profile, analysis.peak
    own, others = _process(analysis), _other_processes(profile.path)
    container_limit = profile.header.container_limit_bytes
    settings = suggest_settings(profile, analysis.findings)
    return {
        "version": _VERSION,
        **own,
        "findings": [_finding(finding) for finding in analysis.findings],
        "notes": _notes(analysis),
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
            "block_count": len(peak.blocks),
            "largest_blocks": _largest_blocks(profile, peak),
        },
        "requests": _requests(profile, analysis.requests),
        "waits": _waits(profile),
        "settings": [setting._asdict() for setting in settings],
        "container_bytes": _container_size([own, *others]),
        "other_processes": others,
    }


def _process(analysis: Analysis) -> Data:
    profile = analysis.profile
    live = int(profile.live.max())
    resident = max(live, int(profile.samples.resident.max(initial=0)))
    process = profile.process_peak
    started = datetime.fromtimestamp(profile.header.started_unix_ns / SECOND, timezone.utc)
    return {
        "verdict": analysis.findings[0].kind,
        "title": analysis.findings[0].title,
        "file": str(profile.path),
        "pid": profile.header.pid,
        "parent_pid": profile.header.parent_pid,
        "started": started.isoformat(timespec="microseconds"),
        "seconds": profile.duration / SECOND,
        "ending": profile.ending,
        "peak_bytes": max(process, resident),
        "peak_live_bytes": live,
        "peak_resident_bytes": resident,
        "peak_process_bytes": process,
        "suggested_bytes": suggest_process_size(profile, analysis.findings),
    }


def _other_processes(path: Path) -> list[Data]:
    others = []
    for sibling in siblings_of(path):
        try:
            others.append(_process(analyse(sibling)))
        except (ProfileError, FileNotFoundError):
            continue  # replaced by a new recording since it was listed
    return others


def _container_size(processes: list[Data]) -> int:
    """The most that the processes which ran at the same time need together."""
    changes = []
    for process in processes:
        start, size = datetime.fromisoformat(process["started"]), process["suggested_bytes"]
        end = start.timestamp() + max(process["seconds"], 1e-3)
        changes += [(start.timestamp(), size), (end, -size)]
    return int(np.cumsum([size for _, size in sorted(changes)]).max())


def _finding(finding: Finding) -> Data:
    return {
        "verdict": finding.kind,
        "title": finding.title,
        "summary": finding.summary,
        "advice": finding.advice,
        "bytes": finding.size,
        "request": finding.request,
        **_line(finding.site),
    }


def _line(site: Site | None) -> Data:
    return {"line": site.line if site else None, "line_is_mark": bool(site and site.is_mark)}


def _notes(analysis: Analysis) -> list[str]:
    profile, peak = analysis.profile, analysis.peak
    notes = []
    if profile.ending in _ENDING_NOTES:
        error = os.strerror(profile.header.error_number & 0xFFFF)
        notes.append(_ENDING_NOTES[profile.ending].format(error=error))
    if profile.ending == "unfinished" and not profile.marks.finished.all():
        names = profile.names_of(profile.marks.where(np.flatnonzero(~profile.marks.finished)[-5:]))
        notes.append("Under way at the end: " + ", ".join(f'"{name}"' for name in names) + ".")
    if peak.prior:
        notes.append(
            f"{format_size(peak.prior)} at the peak is in blocks older than the recording. "
            "They count as long-lived and are not listed."
        )
    if profile.process_peak > CLEARLY_HIGHER * max(
        peak.process, peak.long_lived + peak.activations
    ):
        notes.append(
            f"The process reached {format_size(profile.process_peak)} at another time than the "
            "peak below, in memory outside the pool. Loading a model often does that."
        )
    if any(finding.kind in ("tensor_leak", "outside_growth") for finding in analysis.findings):
        notes.append("Memory was still growing: the sizes to paste hold only once that is fixed.")
    return notes


def _largest_blocks(profile: Profile, peak: Peak) -> list[Data]:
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
