"""The report's tables in words, for the terminal and the page alike."""

from __future__ import annotations

from typing import NamedTuple

from inferpool._units import format_size
from inferpool.profiler._report import Data
from inferpool.profiler._verdicts.finding import MIB


class Section(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]
    numeric: set[int]  # the columns to align right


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
    return Section(title, [], rows, {1, 2})


def blocks(report: Data, most: int) -> Section:
    rows = [
        [
            format_size(block["bytes"]),
            block["runtime"],
            "long-lived" if block["long_lived"] else "activation",
            ("after the mark at " if block["line_is_mark"] else "") + (block["line"] or "-"),
            block["request"] or "-",
        ]
        for block in report["at_peak"]["largest_blocks"][:most]
    ]
    title = f"Largest blocks at peak ({len(rows)} of {report['at_peak']['block_count']:,})"
    return Section(title, ["size", "runtime", "kind", "line", "request"], rows, {0})


def requests(report: Data, most: int) -> Section:
    marked = report["requests"]
    rows = [
        [
            format_size(request["added_bytes"]),
            format_size(request["peak_live_bytes"]),
            f"{request['start_seconds']:.2f} s",
            f"{request['seconds'] * 1000:,.1f} ms" if request["finished"] else "unfinished",
            " > ".join(filter(None, [request["name"], request["inner"]])),
        ]
        for request in marked["largest"][:most]
    ]
    title = "Peak per request: none was marked; use `with inferpool.mark(name)`"
    if rows:
        median = format_size(marked["median_added_bytes"])
        title = f"Peak per request (largest {len(rows)} of {marked['count']:,}; median {median})"
    return Section(title, ["added", "peak live", "at", "took", "request"], rows, {0, 1, 2, 3})


def waits(report: Data, most: int) -> Section:
    waited = report["waits"]
    rows = [
        [f"{wait['seconds'] * 1000:,.1f} ms", f"{wait['start_seconds']:.2f} s", wait["name"]]
        for wait in waited["longest"][:most]
    ]
    title = (
        f"Waits for memory (longest {len(rows)} of {waited['count']:,}; "
        f"{waited['seconds']:,.2f} s in all)"
    )
    return Section(title, ["waited", "from", "request"], rows, {0, 1})


def other_processes(report: Data) -> Section:
    rows = [
        [
            format_size(other["peak_bytes"]),
            other["title"],
            other["started"][:19] + "Z",
            other["file"],
        ]
        for other in report["other_processes"]
    ]
    title = "Other processes (report each file for its details)"
    return Section(title, ["peak", "verdict", "started", "file"], rows, {0})


def settings_to_paste(report: Data) -> list[str]:
    """Comments have lines of their own, since an env file takes the rest of a line as the value."""
    return [
        line
        for setting in report["settings"]
        for line in (f"# {setting['reason']}", f"{setting['name']}={setting['value']}")
    ]


def container_to_paste(report: Data) -> list[str]:
    size = report["container_bytes"] // MIB
    return [f"docker run --memory={size}m", f"resources: {{limits: {{memory: {size}Mi}}}}"]
