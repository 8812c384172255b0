"""The report's tables in words, for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from inferpool._units import format_size
from inferpool.profiler._model import OUTSIDE_PARTS
from inferpool.profiler._peak import CLEARLY_HIGHER
from inferpool.profiler._report import Data, is_fault, processes_of
from inferpool.profiler._verdicts.finding import describe_line

_LEAST_OWN_SHARE = 0.05
_CLEAN_ENDINGS = ("complete", "terminated", "recording")


class Section(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]
    numeric: set[int]  # the columns to align right
    remarks: Sequence[str] = ()


def overview(report: Data) -> str:
    return (
        f"{report['file']}: process {report['pid']}, started {report['started'][:19]}Z, "
        f"{report['seconds']:.2f} s, {report['events']:,} events"
    )


def peaks(report: Data) -> list[tuple[str, str]]:
    named = {
        "Process peak": report["peak_process_bytes"],
        "Pool resident": report["peak_resident_bytes"],
        "Pool live": report["peak_live_bytes"],
        "Pool limit": report["limit_bytes"],
        "Container limit": report["container_limit_bytes"],
    }
    return [(name, format_size(size)) for name, size in named.items() if size is not None]


def split_parts(report: Data) -> list[tuple[str, int, str]]:
    peak = report["at_peak"]
    return [
        ("long-lived", peak["long_lived_bytes"], "weights and whatever else outlives a request"),
        ("activations", peak["activation_bytes"], "live for part of the work only"),
        ("cache", peak["cache_bytes"], "unused, kept warm by the pool"),
        ("outside the pool", peak["outside_bytes"], "Python, libraries, other heaps"),
    ]


def split(report: Data) -> Section:
    parts = split_parts(report)
    total = sum(size for _, size, _ in parts)
    rows = [
        [name, format_size(size), f"{size / max(total, 1):.0%}", meaning]
        for name, size, meaning in parts
    ]
    title = f"Memory at peak: {format_size(total)} at {report['at_peak']['seconds']:.2f} s"
    layer = report["at_peak"]["layer"]
    remarks = [f"The peak was set in {layer}."] if layer else []
    if total > CLEARLY_HIGHER * report["peak_process_bytes"] > 0:
        remarks.append("That is more than the process held, since some blocks were never written.")
    return Section(title, [], rows, {1, 2}, remarks)


def outside(report: Data) -> Section | None:
    if not (survey := report["outside"]):
        return None
    parts = sorted(survey["parts"].items(), key=lambda part: -part[1]["bytes"])
    rows = [
        [OUTSIDE_PARTS[name], format_size(part["bytes"]), format_size(part["most_bytes"])]
        for name, part in parts
        if part["most_bytes"]
    ]
    total = format_size(sum(part["bytes"] for _, part in parts))
    size = format_size(survey["shared_bytes"])
    shared = f"{size} of it is in mapped files or in pages that other processes share."
    title = f"Outside the pool: {total} at {survey['seconds']:.2f} s"
    return Section(title, ["part", "then", "at most"], rows, {1, 2}, [shared])


def blocks(report: Data, most: int) -> Section:
    largest = report["at_peak"]["largest_blocks"][:most]
    layer = ["layer"] if any(block["layer"] for block in largest) else []
    rows = [
        [
            format_size(block["bytes"]),
            block["runtime"],
            "long-lived" if block["long_lived"] else "activation",
            *(block[key] or "-" for key in layer),
            ("after the mark at " if block["line_is_mark"] else "")
            + describe_line(block["line"] or "-", block["library_line"]),
            block["request"] or "-",
        ]
        for block in largest
    ]
    title = f"Largest blocks at peak ({len(rows)} of {report['at_peak']['block_count']:,})"
    return Section(title, ["size", "runtime", "kind", *layer, "line", "request"], rows, {0})


def requests(report: Data, most: int) -> Section:
    marked = report["requests"]
    rows = [
        [
            "-" if request["own_bytes"] is None else format_size(request["own_bytes"]),
            format_size(request["added_bytes"]),
            format_size(request["peak_live_bytes"]),
            f"{request['start_seconds']:.2f} s",
            f"{request['seconds'] * 1000:,.1f} ms" if request["finished"] else "unfinished",
            " > ".join(filter(None, [request["name"], request["inner"]])),
        ]
        for request in _by_own_need(marked["largest"])[:most]
    ]
    title = "Peak per request: none was marked; use `with inferpool.mark(name)`"
    if rows:
        median = format_size(marked["median_added_bytes"])
        title = f"Peak per request (largest {len(rows)} of {marked['count']:,}; median {median})"
    headings = ["own", "added", "peak live", "at", "took", "request"]
    return Section(title, headings, rows, {0, 1, 2, 3, 4})


def _by_own_need(largest: list[Data]) -> list[Data]:
    """Sort requests by what their own thread allocated.

    Where the runtime's threads did the allocating, use the pool's growth, though it includes
    overlapping requests.
    """

    def need(request: Data) -> int:
        return int(request["added_bytes" if request["own_bytes"] is None else "own_bytes"])

    by_need = sorted(largest, key=need, reverse=True)
    is_telling = largest and need(by_need[0]) >= largest[0]["added_bytes"] * _LEAST_OWN_SHARE
    return by_need if is_telling else largest


def waits(report: Data, most: int) -> Section | None:
    waited = report["waits"]
    if not waited["count"]:
        return None
    rows = [
        [f"{wait['seconds'] * 1000:,.1f} ms", f"{wait['start_seconds']:.2f} s", wait["name"]]
        for wait in waited["longest"][:most]
    ]
    title = (
        f"Waits for memory (longest {len(rows)} of {waited['count']:,}; "
        f"{waited['seconds']:,.2f} s in all)"
    )
    return Section(title, ["waited", "from", "request"], rows, {0, 1})


def workers(report: Data, most: int) -> Section | None:
    service, processes = report["service"], processes_of(report)
    if len(processes) < 2:
        return None
    sizes = ("pss_bytes", "peak_private_bytes", "peak_process_bytes", "peak_live_bytes")
    rows = [
        [
            str(each["pid"]),
            *(format_size(each[key]) for key in sizes),
            each["title"].lower(),
            each["ending"].replace("_", " "),
            each["file"],
        ]
        for each in processes[:most]
    ]
    title = (
        f"All {len(processes)} processes: {format_size(service['peak_pss_bytes'])} together (PSS) "
        f"at {service['peak_seconds']:.2f} s"
    )
    headings = ["pid", "PSS then", "peak private", "peak RSS", "peak live", "verdict", "ending"]
    rest = [f"{len(processes) - most:,} more are in --json."] if len(processes) > most else []
    return Section(title, [*headings, "file"], rows, {0, 1, 2, 3, 4}, rest)


def findings(report: Data) -> list[tuple[Data, str]]:
    """The worst finding of each kind and, for a service, which processes it is about."""
    by_kind: dict[str, list[Data]] = {}
    for finding in report["findings"]:
        by_kind.setdefault(finding["title"], []).append(finding)
    return [
        (first, _place(first, others) if report["other_processes"] and is_fault(first) else "")
        for first, *others in by_kind.values()
    ]


def _place(first: Data, others: list[Data]) -> str:
    return f" in process {first['pid']}" + (f" and {len(others):,} more" if others else "")


def notes(report: Data) -> list[str]:
    """The notes of the worst process, and of another one that ended badly."""
    worst, *others = processes_of(report)
    cut_short = [each for each in others if each["ending"] not in _CLEAN_ENDINGS and each["notes"]]
    elsewhere = [f"Process {each['pid']}: {each['notes'][0]}" for each in cut_short[:1]]
    if files := report["unreadable_files"]:
        elsewhere.append(f"Left out, as damaged or not readable: {', '.join(files)}.")
    return [*worst["notes"], *elsewhere]
