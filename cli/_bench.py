"""`inferpool bench`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from inferpool._settings import validate
from inferpool.bench._suite import contenders as all_contenders
from inferpool.bench._suite import scenarios as all_scenarios
from inferpool.bench._suite import storage
from inferpool.bench._suite.conclusion import conclude
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.machine import start_results
from inferpool.bench._suite.results import Comparison, Results
from inferpool.bench._suite.runner import Method, Step, plan_scenario
from inferpool.bench._suite.scenarios.user_model import scenario_for
from inferpool.bench._suite.service import plan as service
from inferpool.bench._suite.service import policies
from inferpool.bench._suite.summary import summarize_measured
from inferpool.bench._suite.workers import plan as workers
from inferpool.bench._suite.workers.models import MODELS as WORKERS_MODELS
from inferpool.cli._measuring import (
    Destinations,
    Seconds,
    anything_failed,
    errors_in_words,
    measuring_options,
    run_and_show,
)

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
# From a scratch folder to a scenario's place in the results, and the steps that fill it.
_Planner = Callable[[Path], tuple[Comparison, list[Step]]]


def _list(peers: Sequence[Path], as_json: bool) -> None:
    listing = {
        "scenarios": [
            {"name": name, "description": scenario.description, "missing": scenario.missing()}
            for name, scenario in all_scenarios.SCENARIOS.items()
        ],
        "contenders": [
            {
                "name": name,
                "description": contender.description,
                "missing": all_contenders.enter(contender, "1", peers).missing,
            }
            for name, contender in all_contenders.CONTENDERS.items()
        ],
    }
    listing["scenarios"].append(
        {
            "name": service.NAME,
            "description": service.DESCRIPTION,
            "missing": service.MODEL.missing(),
        }
    )
    listing["scenarios"] += [
        {
            "name": name,
            "description": f"{model.description}; 1 to 8 gunicorn workers",
            "missing": workers.missing(name),
        }
        for name, model in WORKERS_MODELS.items()
    ]
    listing["workers_contenders"] = [
        {"name": name, "description": description, "missing": None}
        for name, description in workers.WAYS.items()
    ]
    listing["service_contenders"] = [
        {"name": name, "description": policy.description, "missing": None}
        for name, policy in policies.POLICIES.items()
    ]
    if as_json:
        click.echo(json.dumps(listing, indent=1))
        return
    for title, items in listing.items():
        click.echo(f"{title.capitalize().replace('_', ' ')}:")
        for item in items:
            click.echo(f"  {item['name']:<19} {item['description']}")
            if item["missing"]:
                click.echo(f"  {'':<19}   {item['missing']}")


def _measure(planners: Sequence[_Planner], method: Method, destinations: Destinations) -> Results:
    validate({})
    results = start_results(method.idle_seconds)
    results.steady, results.turns = method.steady, method.turns
    with TemporaryDirectory(prefix="inferpool-bench-") as scratch:
        plans = [plan(Path(scratch)) for plan in planners]
        results.scenarios = [comparison for comparison, _ in plans]
        run_and_show([step for _, steps in plans for step in steps], results, destinations)
    return results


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
    With `service`: four workers under one limit, against no limit and against a semaphore.
    With `workers`: shared weights under gunicorn, against the default and against --preload.
    """
    if list_only:
        _list(peers, as_json)
        return
    destinations = Destinations(as_json, output, chart_file)
    with errors_in_words():
        destinations.check()
        if (shape or values) and not model:
            raise BenchError("--shape and --values describe the inputs of --model")
        if steady and turns:
            raise BenchError("--steady keeps its processes and --turns starts new ones: choose one")
        has_workers = not WORKERS_MODELS.keys().isdisjoint(names)
        if counts and not has_workers:
            raise BenchError(f"--workers is for {', '.join(WORKERS_MODELS)}")
        method = Method(
            rounds=rounds,
            timeout=timeout,
            peer_folders=peers,
            idle_seconds=idle,
            idle_rounds=idle_rounds,
            requests=requests,
            steady=steady,
            turns=turns,
        )
        if saved:
            if names or model or contenders:
                raise BenchError("--from runs nothing, so it takes no scenario, model or contender")
            results = storage.load(saved)
            destinations.show(results)
        elif service.NAME in names:
            if len(set(names)) > 1 or model or steady or turns:
                raise BenchError(
                    "`service` takes no other scenario, no --model, --steady or --turns"
                )
            method = Method(rounds=rounds, timeout=timeout, requests=requests)
            planner = partial(service.plan_service, policies.choose(contenders), method)
            results = _measure([planner], method, destinations)
        elif has_workers:
            if not WORKERS_MODELS.keys() >= set(names) or model or steady or turns:
                raise BenchError(
                    "`workers` takes no other scenario, no --model, --steady or --turns"
                )
            planners = [
                partial(workers.plan_workers, name, count, workers.choose(contenders), method)
                for name in dict.fromkeys(names)
                for count in dict.fromkeys(counts or workers.COUNTS)
            ]
            results = _measure(planners, method, destinations)
        else:
            scenarios = all_scenarios.choose(names)
            if model:
                scenarios.append(scenario_for(model, shape, values))
            if not scenarios:
                scenarios = all_scenarios.choose([all_scenarios.DEMO])
                contenders = contenders or ["pool"]
            chosen = all_contenders.choose(contenders)
            planners = [partial(plan_scenario, each, chosen, method) for each in scenarios]
            results = _measure(planners, method, destinations)
    if not as_json and (conclusion := conclude(results)):
        click.echo(f"\n{conclusion}")
    sys.exit(int(anything_failed(results, contenders) or _outputs_differ(results)))
