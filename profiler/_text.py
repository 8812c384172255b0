"""The report for a terminal."""

from __future__ import annotations

import textwrap

from inferpool.profiler import _advice, _sections
from inferpool.profiler._report import Data, processes_of
from inferpool.profiler._tables import aligned

_WIDTH = 100
_MOST_ROWS = 10


def render_text(report: Data) -> str:
    worst = processes_of(report)[0]
    findings = _sections.findings(report)
    parts = [
        table(_advice.opening(report)),
        table(_advice.fit(report)),
        *(_finding(*finding, first=not row) for row, finding in enumerate(findings)),
        [line for note in _sections.notes(report) for line in _wrap(note, "Note: ")],
        table(_advice.savings(report)),
        table(_sections.workers(report, 2 * _MOST_ROWS)),
        [f"In process {worst['pid']}:"] if report["other_processes"] else [],
        table(_sections.split(worst)),
        table(_sections.outside(worst)),
        table(_sections.blocks(worst, _MOST_ROWS)),
        table(_sections.requests(worst, _MOST_ROWS)),
        table(_sections.waits(worst, _MOST_ROWS)),
        *map(table, _advice.scalings(report)),
        table(_advice.trials(report)),
        _titled("Settings", _advice.settings_to_paste(report)),
        _titled("Container size", _advice.container_to_paste(report)),
        [
            printable(_sections.overview(worst)),
            ", ".join(f"{name.lower()} {size}" for name, size in _sections.peaks(worst)),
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


def _finding(finding: Data, place: str, first: bool) -> list[str]:
    lines = [f"{'Verdict' if first else 'Also'}: {finding['title'].lower()}{place}"]
    lines += _wrap(finding["summary"], "  ")
    return lines + [line for advice in finding["advice"] for line in _wrap(advice, "  - ")]


def _titled(title: str, lines: list[str]) -> list[str]:
    return [title, *(f"  {line}" for line in lines)] if lines else []


def table(section: _sections.Section | None) -> list[str]:
    if section is None:
        return []
    rows = [list(map(printable, row)) for row in (section.headings, *section.rows) if row]
    lines = aligned(rows, section.numeric) if section.rows else []
    remarks = [line for remark in section.remarks for line in _wrap(remark, "")]
    return [printable(section.title), *(f"  {line}" for line in lines + remarks)]
