"""`inferpool report`: the verdict on a profile."""

from __future__ import annotations

import json
from pathlib import Path

import click

from inferpool._errors import ConfigError
from inferpool._settings import parse_size
from inferpool._units import format_size
from inferpool.profiler._header import MAGIC, ProfileError
from inferpool.profiler._page import load_charting_library, render_page
from inferpool.profiler._report import Data, analyse, build_report
from inferpool.profiler._text import printable, render_text


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print the report as data.")
@click.option(
    "--html",
    type=click.Path(path_type=Path),
    metavar="PAGE",
    help="Also write the report as one offline page.",
)
@click.option("--max-peak", metavar="SIZE", help="Exit with 1 if any process peaked above SIZE.")
def command(file: Path, as_json: bool, html: Path | None, max_peak: str | None) -> None:
    """Say what a recorded program's memory was, and what to do about it."""
    allowed = None if max_peak is None else parse_size("--max-peak", max_peak)
    try:
        charting_library = load_charting_library() if html else ""
        analysis = analyse(file)
        report = build_report(analysis)
        if html:
            _write_page(html, render_page(report, analysis.profile, charting_library))
    except ProfileError as error:
        raise ConfigError(f"inferpool: {printable(str(error))}") from error
    click.echo(json.dumps(report, indent=2) if as_json else render_text(report))
    if allowed is not None:
        _enforce(report, allowed)


def _write_page(path: Path, page: str) -> None:
    try:
        if path.is_file():
            with path.open("rb") as existing:
                if existing.read(len(MAGIC)) == MAGIC:
                    raise ProfileError(f"{path} is a profile; give --html another name")
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise ProfileError(f"cannot write {path}: {error.strerror}") from error


def _enforce(report: Data, allowed: int) -> None:
    highest = max([report, *report["other_processes"]], key=lambda process: process["peak_bytes"])
    if highest["peak_bytes"] > allowed:
        click.echo(
            f"inferpool: process {highest['pid']} peaked at {format_size(highest['peak_bytes'])}, "
            f"above --max-peak {format_size(allowed)}",
            err=True,
        )
        raise SystemExit(1)
