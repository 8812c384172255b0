"""Scenarios that run in one process, under each allocator."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from inferpool.bench._suite.contenders import CONTENDERS, Contender
from inferpool.bench._suite.family import Family, Method, Step
from inferpool.bench._suite.measurement import host_measurement
from inferpool.bench._suite.results import Entry, Run
from inferpool.bench._suite.scenario import MALLOC, Scenario
from inferpool.bench._suite.scenarios import SCENARIOS
from inferpool.bench._suite.steady import TimeSlicer


def _suited_to(scenario: Scenario, contenders: Sequence[Contender]) -> list[Contender]:
    """Where malloc is the only way onto the pool, `pool` takes it and `pool-malloc` is the same."""
    suited = [each for each in contenders if each.only_for in (None, scenario.runtime)]
    if scenario.runtime != MALLOC:
        return suited
    has_pool = CONTENDERS["pool"] in suited
    return [replace(each, malloc=each.pooled) for each in suited if not (each.malloc and has_pool)]


class OneProcess(Family):
    name = ""
    scenarios = tuple(SCENARIOS.values())
    contenders = tuple(CONTENDERS.values())
    options = ("steady", "turns")

    def __init__(
        self, scenario: Scenario, contenders: Sequence[Contender], method: Method, scratch: Path
    ) -> None:
        super().__init__(scenario, _suited_to(scenario, contenders), method, scratch)

    def measure(self, entry: Entry, round_: int) -> Run:
        with self.start_child(entry, host_measurement) as child:
            run: Run = child.call("run_round", round_, self.method.idle_seconds_in(round_))
            return run

    def rounds(self) -> Iterator[Step]:
        return self._in_turns() if self.method.steady or self.method.turns else super().rounds()

    def _in_turns(self) -> Iterator[Step]:
        name, method = self.comparison.name, self.method
        slicer = TimeSlicer(lambda entry: self.start_child(entry, host_measurement))

        def load() -> None:
            if not self.comparison.failure:
                slicer.load([e for e in self.comparison.contenders if not (e.missing or e.failure)])

        def run_round(round_: int) -> None:
            # Idle rounds come last here, since a steady round after one would not start warm.
            slicer.run_round(round_, method.idle_seconds_in(method.rounds + 1 - round_))
            if round_ == method.rounds:
                slicer.close()

        for round_ in range(1, method.rounds + 1):
            if round_ == 1 or not method.steady:
                yield Step(f"{name}: loading", load)
            if round_ == 1 and method.steady:
                yield Step(f"{name}: warming up", slicer.warm_up)
            yield Step(f"{name}: round {round_}", partial(run_round, round_))
