"""The report for a terminal."""

from __future__ import annotations

import textwrap

from inferpool.profiler import _sections
from inferpool.profiler._report import Data

_WIDTH = 100
_MOST_ROWS = 10


def render_text(report: Data) -> str:
    parts = [
        *(_finding(finding, first=not row) for row, finding in enumerate(report["findings"])),
        _concerns_elsewhere(report),
        [line for note in report["notes"] for line in _wrap(note, "Note: ")],
        _table(_sections.split(report)),
        _table(_sections.blocks(report, _MOST_ROWS)),
        _table(_sections.requests(report, _MOST_ROWS)),
        _table(_sections.waits(report, _MOST_ROWS)) if report["waits"]["count"] else [],
        _titled("Settings", _sections.settings_to_paste(report)),
        _titled("Container size", _sections.container_to_paste(report)),
        _table(_sections.other_processes(report)) if report["other_processes"] else [],
        [
            printable(_sections.overview(report)),
            ", ".join(f"{name.lower()} {size}" for name, size in _sections.peaks(report)),
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def printable(text: str) -> str:
    """A name from the user's program must not move the cursor or forge a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _wrap(text: str, lead: str) -> list[str]:
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _finding(finding: Data, first: bool) -> list[str]:
    lines = [f"{'Verdict' if first else 'Also'}: {finding['title'].lower()}"]
    lines += _wrap(finding["summary"], "  ")
    return lines + [line for advice in finding["advice"] for line in _wrap(advice, "  - ")]


def _concerns_elsewhere(report: Data) -> list[str]:
    return [
        printable(f"In process {other['pid']}: {other['title'].lower()} ({other['file']})")
        for other in report["other_processes"]
        if other["verdict"] not in ("healthy", "no_data")
    ]


def _titled(title: str, lines: list[str]) -> list[str]:
    return [title, *(f"  {line}" for line in lines)] if lines else []


def _table(section: _sections.Section) -> list[str]:
    if not section.rows:
        return [section.title]
    rows = [list(map(printable, row)) for row in (section.headings, *section.rows) if row]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(width) if column in section.numeric else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
    return _titled(section.title, lines)
