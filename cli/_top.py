"""`inferpool top`: a live view of the user's processes that have a pool."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict

import click
from rich.console import Console
from rich.live import Live

from inferpool._core_settings import tidy
from inferpool.cli._top_view import view
from inferpool.cli._workers import Snapshot, take_snapshot

_JSON_VERSION = 1
_LONGEST_INTERVAL = 86400


def _snapshots(interval: float, group: str | None) -> Iterator[Snapshot]:
    while True:
        yield take_snapshot(group)
        time.sleep(interval)


def _not_nan(context: click.Context, option: click.Parameter, seconds: float) -> float:
    if math.isnan(seconds):
        raise click.BadParameter("give a number of seconds")
    return seconds


@click.command()
@click.option("--once", is_flag=True, help="Print one view and exit.")
@click.option("--json", "as_json", is_flag=True, help="Print each view as one line of JSON.")
@click.option(
    "--interval",
    type=click.FloatRange(0.1, _LONGEST_INTERVAL),
    callback=_not_nan,
    default=2.0,
    show_default=True,
    metavar="SECONDS",
    help="The time between two views.",
)
@click.option("--group", metavar="NAME", help="Show only the processes of this group.")
def command(once: bool, as_json: bool, interval: float, group: str | None) -> None:
    """Watch the memory of your running workers.

    It shows each process of yours that has the pool on, and needs no restart and no setting.
    Ctrl-C ends it.
    """
    console = Console()
    group = tidy(group or "") or None
    snapshots = [take_snapshot(group)] if once else _snapshots(interval, group)
    with suppress(KeyboardInterrupt):
        if as_json:
            for found in snapshots:
                click.echo(
                    json.dumps({"version": _JSON_VERSION, "time": time.time(), **asdict(found)})
                )
        elif once or not console.is_interactive:
            for found in snapshots:
                console.print(view(found, console.width, group))
        else:
            # Not on the alternate screen, so that the last view stays and a kill cannot strand the
            # terminal there.
            with Live(console=console, auto_refresh=False) as live:
                console.show_cursor()
                for found in snapshots:
                    live.update(view(found, console.width, group), refresh=True)
