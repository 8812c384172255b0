"""What `bench` and `compare` share: their options, the progress bar and the output."""

from __future__ import annotations

import math
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import click

from inferpool._settings import validate
from inferpool.bench._suite import chart, storage, table
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.family import Method, Rounds, Step
from inferpool.bench._suite.machine import start_results
from inferpool.bench._suite.results import Results

_Command = TypeVar("_Command", bound=Callable[..., Any])
_INTERRUPTED = 130
_FILE = click.Path(dir_okay=False, path_type=Path)


class Seconds(click.FloatRange):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        if not math.isfinite(seconds):
            self.fail(f"{value} is not a number of seconds.", param, ctx)
        return seconds


def _split_names(ctx: click.Context, param: click.Parameter, lists: Sequence[str]) -> list[str]:
    return [name for names in lists for name in names.replace(",", " ").split()]


_OPTIONS = (
    click.option(
        "-c",
        "--contenders",
        multiple=True,
        callback=_split_names,
        metavar="NAME,...",
        help="Whom to compare with the default, or `all`. See `inferpool bench --list`.",
    ),
    click.option(
        "--rounds",
        type=click.IntRange(min=1),
        default=3,
        show_default=True,
        help="Runs of each contender.",
    ),
    click.option(
        "--peers",
        multiple=True,
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Look here first for tcmalloc, mimalloc and jemalloc.",
    ),
    click.option("--timeout", type=Seconds(min=0, min_open=True), help="Fail a longer run."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table."),
    click.option("-o", "--output", type=_FILE, help="Also save the JSON here, after every run."),
    click.option("--chart", "chart_file", type=_FILE, help="Draw a .png, .svg or .pdf chart."),
)


def measuring_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except BenchError as error:
        click.echo(f"inferpool: {error}", err=True)
        sys.exit(2)


@dataclass(frozen=True)
class Destinations:
    as_json: bool
    output: Path | None
    chart_file: Path | None

    def check(self) -> None:
        """Refuse a path that cannot be written, before minutes of measuring and not after."""
        for path in filter(None, (self.output, self.chart_file)):
            if not os.access(path if path.exists() else path.parent, os.W_OK):
                raise BenchError(f"cannot write {path}: its folder is missing or read-only")
        if self.chart_file:
            chart.check_can_draw(self.chart_file)

    def save(self, results: Results) -> None:
        if self.output:
            storage.save(results, self.output)

    def show(self, results: Results) -> None:
        click.echo(storage.to_json(results) if self.as_json else table.render(results))
        self.save(results)
        if self.chart_file:
            chart.draw(results, self.chart_file)


def _with_progress(steps: Sequence[Step]) -> Iterator[Step]:
    if not sys.stderr.isatty():
        for number, step in enumerate(steps, start=1):
            click.echo(f"[{number}/{len(steps)}] {step.label}", err=True)
            yield step
        return
    with click.progressbar(
        steps, file=sys.stderr, width=24, item_show_func=lambda step: step.label if step else None
    ) as bar:
        yield from bar


def measure_and_show(
    plan: Callable[[Path], Sequence[Rounds]], method: Method, destinations: Destinations
) -> Results:
    """`plan` is given a scratch folder. An interruption still shows what has been measured."""
    validate({})
    results = start_results(method.idle_seconds)
    results.steady, results.turns = method.steady, method.turns
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="inferpool-bench-") as scratch:
        planned = plan(Path(scratch))
        results.scenarios = [each.comparison for each in planned]
        steps = [step for each in planned for step in each.steps()]
        try:
            for step in _with_progress(steps):
                step.run()
                destinations.save(results)
        except KeyboardInterrupt:
            click.echo("\ninferpool: interrupted; these results are partial", err=True)
            sys.exit(_INTERRUPTED)
        finally:
            destinations.show(results)
    return results


def anything_failed(results: Results, named_contenders: Sequence[str]) -> bool:
    """A peer that is not installed is a failure only if it was asked for by name."""
    return any(
        comparison.failure
        or any(
            entry.failure or (entry.missing and entry.name in named_contenders)
            for entry in comparison.contenders
        )
        for comparison in results.scenarios
    )
