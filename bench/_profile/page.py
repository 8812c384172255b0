"""The report as one HTML file that needs no network."""

from __future__ import annotations

import json
from html import escape
from importlib import import_module
from importlib.resources import files
from string import Template

from inferpool.bench._profile import sections
from inferpool.bench._profile.header import ProfileError
from inferpool.bench._profile.model import Profile
from inferpool.bench._profile.report import Data
from inferpool.bench._profile.text import printable
from inferpool.bench._profile.timeline import build_timeline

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
        "split": [[name, size] for name, size, _ in sections.split_parts(report)],
        "blocks": report["at_peak"]["largest_blocks"][:_MOST_BARS],
    }
    others = sections.other_processes(report)
    return Template(_asset("page.html")).substitute(
        title=_text(f"{report['title']}: {report['file']}"),
        overview=_text(sections.overview(report)),
        findings="".join(map(_finding, report["findings"])),
        notes="".join(f'<p class="note">{_text(note)}</p>' for note in report["notes"]),
        peaks="".join(f"<div><b>{size}</b>{name}</div>" for name, size in sections.peaks(report)),
        split=_section(sections.split(report), chart="split"),
        blocks=_section(sections.blocks(report, _MOST_ROWS), chart="blocks"),
        requests=_section(sections.requests(report, _MOST_ROWS)),
        others=_section(others) if others.rows else "",
        settings="\n".join(map(_text, sections.settings_to_paste(report))),
        container="\n".join(map(_text, sections.container_to_paste(report))),
        # Without a "<", nothing in the data can end its element.
        data=json.dumps(charts, separators=(",", ":")).replace("<", "\\u003c"),
        style=_asset("page.css"),
        library=charting_library,
        script=_asset("page.js"),
    )


def _asset(name: str) -> str:
    return (files("inferpool.bench._profile") / name).read_text(encoding="utf-8")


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


def _section(section: sections.Section, chart: str | None = None) -> str:
    body = ""
    if section.rows:
        rows = [_row(section.headings, "th", section.numeric)]
        rows += [_row(row, "td", section.numeric) for row in section.rows]
        body = f'<div id="{chart}"></div>' if chart else ""
        body += f'<div class="scroll"><table>{"".join(rows)}</table></div>'
    return f"<section><h2>{_text(section.title)}</h2>{body}</section>"
