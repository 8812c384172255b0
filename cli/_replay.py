"""`inferpool replay`: run recorded allocations through a pool."""

from __future__ import annotations

import json
import math
from pathlib import Path

import click

from inferpool._errors import ConfigError
from inferpool._units import format_size
from inferpool.profiler._header import ProfileError
from inferpool.profiler._replay.player import replay
from inferpool.profiler._replay.schedule import ReplayError, load_schedule
from inferpool.profiler._text import printable


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--scale", type=float, default=1.0, metavar="FACTOR", help="Multiply every size.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as data.")
def command(file: Path, scale: float, as_json: bool) -> None:
    """Replay a profile, or a CSV with the columns id,lower,upper,size.

    Every block is written to. The pool takes the INFERPOOL_* variables.
    """
    if not 0 < scale < math.inf:
        raise click.BadParameter("give a number above 0, such as 1000", param_hint="--scale")
    try:
        result = replay(load_schedule(file), scale)
    except (ProfileError, ReplayError) as error:
        raise ConfigError(f"inferpool: {printable(str(error))}") from error
    if as_json:
        click.echo(json.dumps({"version": 1, **result._asdict()}, indent=2))
        return
    click.echo(f"peak resident / peak live  {result.resident_over_live:.3f}")
    click.echo(f"peak live                  {format_size(result.peak_live_bytes)}")
    click.echo(f"peak resident              {format_size(result.peak_resident_bytes)}")
    click.echo(f"process grew by            {format_size(result.process_growth_bytes)}")
    click.echo(f"moved                      {format_size(result.moved_bytes)}")
    click.echo(f"blocks                     {result.blocks:,}")
