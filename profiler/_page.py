"""The report as one HTML file that needs no network."""

from __future__ import annotations

import json
from html import escape
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from string import Template

from inferpool.profiler import _advice, _sections
from inferpool.profiler._header import ProfileError
from inferpool.profiler._model import OUTSIDE_PARTS, Profile
from inferpool.profiler._reader import read_profile
from inferpool.profiler._report import Data, processes_of
from inferpool.profiler._text import printable
from inferpool.profiler._timeline import build_timeline, thin
from inferpool.profiler._verdicts.finding import SECOND

_MOST_ROWS = 100
_MOST_BARS = 15
_MOST_PROCESSES = 16
_MOST_SURVEYS = 300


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
    shown = processes_of(report)[:_MOST_PROCESSES]
    is_service = bool(report["other_processes"])
    charts = {
        "service": report["service"]["timeline"] if is_service else None,
        "processes": [_charts(process, profile) for process in shown],
    }
    options = (f"{process['pid']}: {process['title'].lower()}" for process in shown)
    return Template(_asset("page.html")).substitute(
        title=_text(f"{report['title']}: {report['file']}"),
        overview=_text(_sections.overview(report)),
        opening=_section(_advice.opening(report)),
        fit=_section(_advice.fit(report)),
        findings="".join(_finding(*finding) for finding in _sections.findings(report)),
        notes="".join(f'<p class="note">{_text(note)}</p>' for note in _sections.notes(report)),
        settings="\n".join(map(_text, _advice.settings_to_paste(report))),
        container="\n".join(map(_text, _advice.container_to_paste(report))),
        trials=_section(_advice.trials(report)),
        savings=_section(_advice.savings(report)),
        scaling="".join(map(_section, _advice.scalings(report))),
        workers=_section(_sections.workers(report, _MOST_ROWS), chart="service"),
        choice="" if is_service else "hidden",
        options="".join(f"<option>{_text(option)}</option>" for option in options),
        processes="".join(map(_process, shown)),
        # Without a "<", nothing in the data can end its element.
        data=json.dumps(charts, separators=(",", ":")).replace("<", "\\u003c"),
        style=_asset("page.css"),
        library=charting_library,
        script=_asset("page.js"),
    )


def _charts(process: Data, first: Profile) -> Data:
    path = Path(process["file"])
    profile = first if path == first.path else read_profile(path)
    surveys = profile.breakdowns
    surveys = surveys.where(thin(surveys.process - surveys.pool, _MOST_SURVEYS))
    return {
        "timeline": build_timeline(profile),
        "peak_seconds": process["at_peak"]["seconds"],
        "split": [[name, size] for name, size, _ in _sections.split_parts(process)],
        "survey_seconds": (surveys.time / SECOND).tolist(),
        "outside": [[name, getattr(surveys, key).tolist()] for key, name in OUTSIDE_PARTS.items()],
        "blocks": process["at_peak"]["largest_blocks"][:_MOST_BARS],
    }


def _process(process: Data) -> str:
    """One process's tables, as a template that page.js shows when that process is chosen."""
    peaks = "".join(f"<div><b>{size}</b>{name}</div>" for name, size in _sections.peaks(process))
    return (
        f'<template><div class="peaks">{peaks}</div><section><h2>Timeline</h2>'
        '<p class="hint">Drag to zoom, double-click to go back.</p><div id="timeline"></div>'
        f"</section>{_section(_sections.split(process), chart='split')}"
        f"{_section(_sections.outside(process), chart='outside')}"
        f"{_section(_sections.blocks(process, _MOST_ROWS), chart='blocks')}"
        f"{_section(_sections.requests(process, _MOST_ROWS))}"
        f"{_section(_sections.waits(process, _MOST_ROWS))}</template>"
    )


def _asset(name: str) -> str:
    return (files("inferpool.profiler") / name).read_text(encoding="utf-8")


def _text(text: str) -> str:
    return escape(printable(text))


def _finding(finding: Data, place: str) -> str:
    advice = "".join(f"<li>{_text(advice)}</li>" for advice in finding["advice"])
    return (
        f'<section class="finding {finding["verdict"]}">'
        f"<h1>{_text(finding['title'] + place)}</h1>"
        f"<p>{_text(finding['summary'])}</p><ul>{advice}</ul></section>"
    )


def _row(cells: list[str], element: str, numeric: set[int]) -> str:
    kinds = ("number" if column in numeric else "words" for column in range(len(cells)))
    inner = (
        f'<{element} class="{kind}">{_text(cell)}</{element}>'
        for kind, cell in zip(kinds, cells, strict=True)
    )
    return f"<tr>{''.join(inner)}</tr>"


def _section(section: _sections.Section | None, chart: str | None = None) -> str:
    if section is None:
        return ""
    body = ""
    if section.rows:
        rows = [_row(section.headings, "th", section.numeric)]
        rows += [_row(row, "td", section.numeric) for row in section.rows]
        body = f'<div id="{chart}"></div>' if chart else ""
        body += f'<div class="scroll"><table>{"".join(rows)}</table></div>'
    body += "".join(f'<p class="remark">{_text(remark)}</p>' for remark in section.remarks)
    return f"<section><h2>{_text(section.title)}</h2>{body}</section>"
