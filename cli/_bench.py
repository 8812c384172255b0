"""`inferpool bench`."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from inferpool.bench._suite import families, storage
from inferpool.bench._suite.conclusion import conclude
from inferpool.bench._suite.contenders import make_entry
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.family import Method
from inferpool.bench._suite.results import Results
from inferpool.bench._suite.scenarios.user_model import scenario_for
from inferpool.bench._suite.summary import summarize_measured
from inferpool.cli._measuring import (
    Destinations,
    Seconds,
    anything_failed,
    measure_and_show,
    measuring_options,
    reporting_errors,
)
from inferpool.profiler._tables import aligned

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _list(peers: Sequence[Path], as_json: bool) -> None:
    listing = {
        "scenarios": [
            {"name": each.name, "description": each.description, "missing": each.missing()}
            for family in families.FAMILIES
            for each in family.scenarios
        ]
    }
    for family in families.FAMILIES:
        listing[f"{family.name}_contenders".lstrip("_")] = [
            {
                "name": each.name,
                "description": each.description,
                "missing": make_entry(each, "1", peers).missing,
            }
            for each in family.contenders
        ]
    if as_json:
        click.echo(json.dumps(listing, indent=1))
        return
    for title, items in listing.items():
        click.echo(f"{title.capitalize().replace('_', ' ')}:")
        rows = [
            [item["name"] or "", "\n  ".join(filter(None, (item["description"], item["missing"])))]
            for item in items
        ]
        click.echo("\n".join(f"  {line}" for line in aligned(rows)))


def _outputs_differ(results: Results) -> bool:
    return any(
        summary.outputs == "different"
        for comparison in results.scenarios
        for summary in summarize_measured(comparison).values()
    )


@click.command("bench")
@click.argument("names", nargs=-1, metavar="[SCENARIO]...")
@click.option("--list", "list_only", is_flag=True, help="List the scenarios and the contenders.")
@click.option("--model", type=_EXISTING_FILE, help="Run your own .onnx file.")
@click.option(
    "--shape",
    multiple=True,
    metavar="DIMENSION=LOW-HIGH",
    help="The sizes of one of the model's dynamic dimensions.",
)
@click.option(
    "--values",
    multiple=True,
    metavar="INPUT=LOW-HIGH",
    help="The contents of one of the model's inputs: a range, a number or a dimension's name.",
)
@click.option(
    "--requests", type=click.IntRange(min=1), help="Cut or repeat the traffic to this many."
)
@click.option(
    "--idle",
    type=Seconds(min=0),
    default=5,
    show_default=True,
    help="The wait before idle memory is read; 0 skips it.",
)
@click.option(
    "--idle-rounds",
    type=click.IntRange(min=0),
    default=1,
    show_default=True,
    help="How many of the rounds read idle memory.",
)
@click.option(
    "--steady",
    is_flag=True,
    help="Keep each contender's process warm, and take turns every few requests.",
)
@click.option("--turns", is_flag=True, help="Take such turns with fresh processes in each round.")
@click.option(
    "--workers",
    "counts",
    multiple=True,
    type=click.IntRange(min=1),
    help="For the `workers` scenarios: this many, in place of 1, 2, 4 and 8. May be repeated.",
)
@click.option("--from", "saved", type=_EXISTING_FILE, help="Show saved results; run nothing.")
@measuring_options
def command(
    names: tuple[str, ...],
    list_only: bool,
    model: Path | None,
    shape: tuple[str, ...],
    values: tuple[str, ...],
    requests: int | None,
    idle: float,
    idle_rounds: int,
    steady: bool,
    turns: bool,
    counts: tuple[int, ...],
    saved: Path | None,
    contenders: list[str],
    rounds: int,
    peers: tuple[Path, ...],
    timeout: float | None,
    as_json: bool,
    output: Path | None,
    chart_file: Path | None,
) -> None:
    """Measure the pool against other allocators on real models.

    With no arguments: the default allocator against the pool, on a model that needs no download.
    With scenarios (or `all`) or --model: every contender that applies and is installed.
    Scenarios of several workers, such as `service`, have contenders of their own: see --list.
    """
    if list_only:
        _list(peers, as_json)
        return
    destinations = Destinations(as_json, output, chart_file)
    with reporting_errors():
        destinations.check()
        if (shape or values) and not model:
            raise BenchError("--shape and --values describe the inputs of --model")
        if steady and turns:
            raise BenchError("--steady keeps its processes and --turns starts new ones: choose one")
        method = Method(
            rounds=rounds,
            timeout=timeout,
            peer_folders=peers,
            idle_seconds=idle,
            idle_rounds=idle_rounds,
            requests=requests,
            steady=steady,
            turns=turns,
            workers=counts,
        )
        if saved:
            if names or model or contenders:
                raise BenchError("--from runs nothing, so it takes no scenario, model or contender")
            results = storage.load(saved)
            destinations.show(results)
        else:
            user_model = scenario_for(model, shape, values) if model else None
            plan = partial(families.plan, names, user_model, contenders, method)
            results = measure_and_show(plan, method, destinations)
    if not as_json and (conclusion := conclude(results)):
        click.echo(f"\n{conclusion}")
    sys.exit(int(anything_failed(results, contenders) or _outputs_differ(results)))
