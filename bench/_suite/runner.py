"""Laying out scenarios times contenders as steps, in interleaved rounds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from inferpool.bench._suite.contenders import CONTENDERS, Contender, enter
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.job import Job, run_job
from inferpool.bench._suite.results import Comparison, Entry, Run
from inferpool.bench._suite.scenario import MALLOC, Scenario
from inferpool.bench._suite.steady import Race
from inferpool.integrations._runtimes import RUNTIMES

Measure = Callable[[Entry, int], Run]


class Step(NamedTuple):
    """Running it adds to a comparison. What goes wrong is noted there, not raised."""

    label: str
    run: Callable[[], None]


@dataclass(frozen=True, kw_only=True)
class Method:
    rounds: int
    timeout: float | None
    peer_folders: Sequence[Path] = ()
    idle_seconds: float = 0
    idle_rounds: int = 0
    requests: int | None = None
    steady: bool = False
    turns: bool = False


def _attempt(comparison: Comparison, entry: Entry, round_: int, measure: Measure) -> None:
    if comparison.failure or entry.failure:
        return
    try:
        entry.runs.append(measure(entry, round_))
    except BenchError as error:
        entry.failure = str(error)


def warm_stores(comparison: Comparison, scratch: Path, measure: Measure) -> Iterator[Step]:
    """Gives whoever shares weights a store, and a run that fills it."""

    def warm(entry: Entry) -> None:
        _attempt(comparison, entry, 0, measure)
        entry.runs.clear()

    for entry in comparison.contenders:
        if CONTENDERS[entry.name].shares_weights:
            entry.environment["INFERPOOL_SHARE_WEIGHTS"] = str(scratch / "weights")
            yield Step(f"{comparison.name}: {entry.name}, filling its store", partial(warm, entry))


def interleave(comparison: Comparison, rounds: int, measure: Measure) -> Iterator[Step]:
    """Every other round runs backwards, so that a drift of the machine favours nobody."""
    entries = [entry for entry in comparison.contenders if not entry.missing]
    for round_ in range(1, rounds + 1):
        for entry in entries if round_ % 2 else reversed(entries):
            label = f"{comparison.name}: {entry.name}, round {round_}"
            yield Step(label, partial(_attempt, comparison, entry, round_, measure))


def _take_turns(
    comparison: Comparison, method: Method, scratch: Path, job_for: Callable[[Entry], Job]
) -> Iterator[Step]:
    """Idle rounds come last here, since a steady round after one would not start warm."""
    race = Race(scratch, method.timeout)

    def load() -> None:
        able = [each for each in comparison.contenders if not (each.missing or each.failure)]
        if not comparison.failure:
            race.load([(entry, job_for(entry)) for entry in able])

    def run_round(round_: int) -> None:
        is_idle = round_ > method.rounds - method.idle_rounds
        race.run_round(round_, method.idle_seconds if is_idle else 0)
        if round_ == method.rounds:
            race.close()

    for round_ in range(1, method.rounds + 1):
        if round_ == 1 or not method.steady:
            yield Step(f"{comparison.name}: loading", load)
        if round_ == 1 and method.steady:
            yield Step(f"{comparison.name}: warming up", race.warm_up)
        yield Step(f"{comparison.name}: round {round_}", partial(run_round, round_))


def _runtimes_to_hook(scenario: Scenario) -> str:
    """Named, unlike with "1", a runtime that cannot be hooked stops the run."""
    return ",".join(name for name in RUNTIMES if name in ("numpy", scenario.runtime))


def _suited_to(scenario: Scenario, contenders: Sequence[Contender]) -> list[Contender]:
    """Where malloc is the only way onto the pool, `pool` takes it and `pool-malloc` is the same."""
    suited = [each for each in contenders if each.only_for in (None, scenario.runtime)]
    if scenario.runtime != MALLOC:
        return suited
    has_pool = CONTENDERS["pool"] in suited
    return [replace(each, malloc=each.pooled) for each in suited if not (each.malloc and has_pool)]


def plan_scenario(
    scenario: Scenario, contenders: Sequence[Contender], method: Method, scratch: Path
) -> tuple[Comparison, list[Step]]:
    comparison = Comparison(
        name=scenario.name, description=scenario.description, failure=scenario.missing()
    )
    if comparison.failure:
        return comparison, []
    comparison.contenders = [
        enter(contender, _runtimes_to_hook(scenario), method.peer_folders)
        for contender in _suited_to(scenario, contenders)
    ]
    prepared: Any = None

    def prepare() -> None:
        nonlocal prepared
        try:
            prepared = scenario.prepare(scratch)
        except Exception as error:
            comparison.failure = str(error) if isinstance(error, BenchError) else repr(error)

    def job_for(entry: Entry, round_: int = 0) -> Job:
        return Job(
            scenario=scenario.name,
            contender=entry.name,
            prepared=prepared,
            round=round_,
            requests=method.requests,
            idle_seconds=method.idle_seconds if round_ <= method.idle_rounds else 0,
        )

    def measure(entry: Entry, round_: int) -> Run:
        return run_job(job_for(entry, round_), entry.environment, scratch, method.timeout)

    first = [
        Step(f"{scenario.name}: preparing", prepare),
        *warm_stores(comparison, scratch, measure),
    ]
    if method.steady or method.turns:
        return comparison, [*first, *_take_turns(comparison, method, scratch, job_for)]
    return comparison, [*first, *interleave(comparison, method.rounds, measure)]
