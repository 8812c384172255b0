"""`inferpool report`: the verdict on a profile."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from inferpool._core_settings import tidy
from inferpool._errors import ConfigError
from inferpool._settings import parse_size
from inferpool._units import format_size
from inferpool.profiler._diff import compare, load_summary, render_diff, summarize
from inferpool.profiler._export import export_lines
from inferpool.profiler._header import MAGIC, ProfileError
from inferpool.profiler._page import load_charting_library, render_page
from inferpool.profiler._records import MAX_BYTES
from inferpool.profiler._report import VERDICTS_WORST_FIRST, Data, analyse, build_report
from inferpool.profiler._text import printable, render_text

_FAILURES = [verdict for verdict in VERDICTS_WORST_FIRST if verdict != "healthy"]
_AS_PRINTED = {
    "growth_outside_the_pool": "outside_growth",
    "one_oversized_request": "oversized_request",
    "several_large_requests_at_once": "oversized_request",
    "spike_outside_the_pool": "outside_spike",
    "peak_while_loading": "loading_peak",
    "one_model_loaded_many_times": "duplicate_model",
    "nothing_to_judge": "no_data",
}
_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("file", type=_PATH)
@click.option("--fit", metavar="SIZE", help="Say how this traffic can run in a container of SIZE.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as data.")
@click.option("--html", type=_PATH, metavar="PAGE", help="Also write it as one offline page.")
@click.option("--perfetto", type=_PATH, metavar="TRACE", help="Also write a trace for Perfetto.")
@click.option(
    "--diff",
    "old",
    type=_PATH,
    metavar="OLD",
    help="Print what changed since OLD, a profile or a report saved from --json.",
)
@click.option("--max-peak", metavar="SIZE", help="Exit with 1 if any process peaked above SIZE.")
@click.option(
    "--fail-on",
    metavar="VERDICT",
    multiple=True,
    help=f"Exit with 1 on one of these, given as a list: {', '.join(_FAILURES)}, any.",
)
def command(
    file: Path,
    fit: str | None,
    as_json: bool,
    html: Path | None,
    perfetto: Path | None,
    old: Path | None,
    max_peak: str | None,
    fail_on: tuple[str, ...],
) -> None:
    """Say what a recorded program's memory was, and what to do about it."""
    allowed = None if max_peak is None else parse_size("--max-peak", max_peak)
    size = None if fit is None else parse_size("--fit", fit)
    if size is not None and not 1 << 20 <= size <= MAX_BYTES:
        raise ConfigError(f"inferpool: --fit={fit!r}: give a container's size, such as 2GiB")
    if fit and old:
        raise ConfigError("inferpool: give --fit or --diff, not both")
    forbidden = {verdict for text in fail_on for verdict in _parse_verdicts(text)}
    try:
        charting_library = load_charting_library() if html else ""
        before = load_summary(old) if old else None
        analysis = analyse(file)
        report = build_report(analysis, size)
        if html:
            _write("--html", html, [render_page(report, analysis.profile, charting_library)])
        if perfetto:
            _write("--perfetto", perfetto, export_lines(analysis))
    except ProfileError as error:
        raise ConfigError(f"inferpool: {printable(str(error))}") from error
    shown = compare(before, summarize(report)) if before else report
    render = render_diff if before else render_text
    click.echo(json.dumps(shown, indent=2) if as_json else render(shown))
    if failures := list(_failures(report, allowed, forbidden)):
        click.echo("\n".join(f"inferpool: {failure}" for failure in failures), err=True)
        raise SystemExit(1)


def _parse_verdicts(text: str) -> Iterator[str]:
    """As --json names them, or as the report prints them."""
    for part in tidy(text).strip(",").split(","):
        name = re.sub(r"[\s-]+", "_", tidy(part).lower())
        name = _AS_PRINTED.get(name, name)
        if name not in (*_FAILURES, "any"):
            raise ConfigError(
                f"inferpool: --fail-on={text!r}: give any of {', '.join(_FAILURES)}, "
                "separated by commas, or `any`"
            )
        yield from _FAILURES if name == "any" else [name]


def _write(option: str, path: Path, pieces: Iterable[str]) -> None:
    try:
        if path.is_file():
            with path.open("rb") as existing:
                if existing.read(len(MAGIC)) == MAGIC:
                    raise ProfileError(f"{path} is a profile; give {option} another name")
        with path.open("w", encoding="utf-8") as file:
            file.writelines(pieces)
    except OSError as error:
        raise ProfileError(f"cannot write {path}: {error.strerror}") from error


def _failures(report: Data, allowed: int | None, forbidden: set[str]) -> Iterator[str]:
    highest = max([report, *report["other_processes"]], key=lambda process: process["peak_bytes"])
    if allowed is not None and highest["peak_bytes"] > allowed:
        yield (
            f"process {highest['pid']} peaked at {format_size(highest['peak_bytes'])}, "
            f"above --max-peak {format_size(allowed)}"
        )
    for finding in report["findings"]:
        if finding["verdict"] in forbidden:
            yield f"process {finding['pid']} has {finding['verdict']}, which --fail-on forbids"
