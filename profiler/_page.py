"""The report as one HTML file that needs no network."""

from __future__ import annotations

import json
from html import escape
from importlib import import_module
from importlib.resources import files
from string import Template

from inferpool.profiler import _sections
from inferpool.profiler._header import ProfileError
from inferpool.profiler._model import Profile
from inferpool.profiler._report import Data
from inferpool.profiler._text import printable
from inferpool.profiler._timeline import build_timeline

_MOST_ROWS = 100
_MOST_BARS = 15


def load_charting_library() -> str:
    try:
        offline = import_module("plotly.offline")
    except ImportError as error:
        raise ProfileError(
            "--html draws with plotly, which is not installed: pip install plotly "
            "(the `html` extra of inferpool)"
        ) from error
    return str(offline.get_plotlyjs())


def render_page(report: Data, profile: Profile, charting_library: str) -> str:
    charts = {
        "timeline": build_timeline(profile),
        "peak_seconds": report["at_peak"]["seconds"],
        "split": [[name, size] for name, size, _ in _sections.split_parts(report)],
        "blocks": report["at_peak"]["largest_blocks"][:_MOST_BARS],
    }
    others = _sections.other_processes(report)
    waits = _sections.waits(report, _MOST_ROWS)
    return Template(_asset("page.html")).substitute(
        title=_text(f"{report['title']}: {report['file']}"),
        overview=_text(_sections.overview(report)),
        findings="".join(map(_finding, report["findings"])),
        notes="".join(f'<p class="note">{_text(note)}</p>' for note in report["notes"]),
        peaks="".join(f"<div><b>{size}</b>{name}</div>" for name, size in _sections.peaks(report)),
        split=_section(_sections.split(report), chart="split"),
        blocks=_section(_sections.blocks(report, _MOST_ROWS), chart="blocks"),
        requests=_section(_sections.requests(report, _MOST_ROWS)),
        waits=_section(waits) if waits.rows else "",
        others=_section(others) if others.rows else "",
        settings="\n".join(map(_text, _sections.settings_to_paste(report))),
        container="\n".join(map(_text, _sections.container_to_paste(report))),
        # Without a "<", nothing in the data can end its element.
        data=json.dumps(charts, separators=(",", ":")).replace("<", "\\u003c"),
        style=_asset("page.css"),
        library=charting_library,
        script=_asset("page.js"),
    )


def _asset(name: str) -> str:
    return (files("inferpool.profiler") / name).read_text(encoding="utf-8")


def _text(text: str) -> str:
    return escape(printable(text))


def _finding(finding: Data) -> str:
    advice = "".join(f"<li>{_text(advice)}</li>" for advice in finding["advice"])
    return (
        f'<section class="finding {finding["verdict"]}"><h1>{_text(finding["title"])}</h1>'
        f"<p>{_text(finding['summary'])}</p><ul>{advice}</ul></section>"
    )


def _row(cells: list[str], element: str, numeric: set[int]) -> str:
    kinds = ("number" if column in numeric else "words" for column in range(len(cells)))
    inner = (
        f'<{element} class="{kind}">{_text(cell)}</{element}>'
        for kind, cell in zip(kinds, cells, strict=True)
    )
    return f"<tr>{''.join(inner)}</tr>"


def _section(section: _sections.Section, chart: str | None = None) -> str:
    body = ""
    if section.rows:
        rows = [_row(section.headings, "th", section.numeric)]
        rows += [_row(row, "td", section.numeric) for row in section.rows]
        body = f'<div id="{chart}"></div>' if chart else ""
        body += f'<div class="scroll"><table>{"".join(rows)}</table></div>'
    return f"<section><h2>{_text(section.title)}</h2>{body}</section>"
