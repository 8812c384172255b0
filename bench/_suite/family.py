"""What every family of scenarios has in common: its protocol, and rounds that interleave.

A new way of measuring is a subclass of `Family` in families/, listed in `FAMILIES`. It gives
`name`, `scenarios`, `contenders` and `measure`. `start_child` starts a measured process, server.py
serves a scenario under gunicorn, and clients.py sends requests from several clients.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from inferpool.bench._suite.child import Child
from inferpool.bench._suite.contenders import Contender, environment_with, make_entry
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.job import Job
from inferpool.bench._suite.results import Comparison, Entry, Run
from inferpool.bench._suite.scenario import Scenario


class Step(NamedTuple):
    """Running it adds to a comparison. What goes wrong is noted there, not raised."""

    label: str
    run: Callable[[], None]


@dataclass(frozen=True, kw_only=True)
class Method:
    """How to measure, from the command's options."""

    rounds: int
    timeout: float | None
    peer_folders: Sequence[Path] = ()
    idle_seconds: float = 0
    idle_rounds: int = 0
    requests: int | None = None
    steady: bool = False
    turns: bool = False
    workers: Sequence[int] = ()

    def idle_seconds_in(self, round_: int) -> float:
        return self.idle_seconds if 1 <= round_ <= self.idle_rounds else 0


class Rounds(ABC):
    """Fills one comparison by calling `measure` for each contender in each round."""

    def __init__(
        self,
        comparison: Comparison,
        contenders: Sequence[Contender],
        enable: str,
        method: Method,
        scratch: Path,
    ) -> None:
        self.comparison, self.method, self.scratch = comparison, method, scratch.resolve()
        self.chosen = {contender.name: contender for contender in contenders}
        comparison.baseline = contenders[0].name
        if not comparison.failure:
            comparison.contenders = [make_entry(c, enable, method.peer_folders) for c in contenders]

    @abstractmethod
    def measure(self, entry: Entry, round_: int) -> Run:
        """One run. A BenchError fails this contender and no other."""

    def steps(self) -> Iterator[Step]:
        name = self.comparison.name
        for entry in self.comparison.contenders:
            if self.chosen[entry.name].shares_weights:
                entry.environment["INFERPOOL_SHARE_WEIGHTS"] = str(self.scratch / "weights")
                yield Step(f"{name}: {entry.name}, filling its store", partial(self._run, entry, 0))
        yield from self.rounds()

    def rounds(self) -> Iterator[Step]:
        """Every other round runs backwards, so that a drift of the machine favours nobody."""
        entries = [entry for entry in self.comparison.contenders if not entry.missing]
        for round_ in range(1, self.method.rounds + 1):
            for entry in entries if round_ % 2 else reversed(entries):
                label = f"{self.comparison.name}: {entry.name}, round {round_}"
                yield Step(label, partial(self._run, entry, round_))

    def _run(self, entry: Entry, round_: int) -> None:
        """Round 0 is not recorded."""
        if self.comparison.failure or entry.failure:
            return
        try:
            run = self.measure(entry, round_)
        except BenchError as error:
            entry.failure = str(error)
        else:
            if round_:
                entry.runs.append(run)


class Family(Rounds):
    """Scenarios that are measured in one way. An instance measures one of them."""

    name: ClassVar[str]
    scenarios: ClassVar[Sequence[Scenario]]
    contenders: ClassVar[Sequence[Contender]]  # the first is the baseline
    options: ClassVar[Sequence[str]] = ()  # which of "steady", "turns" and "workers" it takes

    def __init__(
        self, scenario: Scenario, contenders: Sequence[Contender], method: Method, scratch: Path
    ) -> None:
        comparison = Comparison(
            name=scenario.name, description=scenario.description, failure=scenario.missing()
        )
        super().__init__(comparison, contenders, scenario.runtimes_to_hook, method, scratch)
        self.scenario = scenario
        self._prepared: Any = None

    @classmethod
    def plan(
        cls, scenario: Scenario, contenders: Sequence[Contender], method: Method, scratch: Path
    ) -> Sequence[Family]:
        """One instance for each comparison that the scenario gives."""
        return [cls(scenario, contenders, method, scratch)]

    def steps(self) -> Iterator[Step]:
        if not self.comparison.failure:
            yield Step(f"{self.comparison.name}: preparing", self._prepare)
            yield from super().steps()

    def start_child(
        self,
        entry: Entry,
        main: Callable[[Job, Sequence[Connection]], None],
        channels: int = 1,
        number: int = 0,
    ) -> Child:
        """A process of this contender. `number` tells apart those that run at once."""
        job = Job(
            load=self.scenario.load,
            runtime=self.scenario.runtime,
            prepared=self._prepared,
            contender=self.chosen[entry.name],
            requests=self.method.requests,
        )
        log = self.scratch / f"{entry.name}-{number}.log"
        environment = environment_with(entry.environment)
        return Child(partial(main, job), environment, log, self.method.timeout, channels)

    def _prepare(self) -> None:
        try:
            self._prepared = self.scenario.prepare(self.scratch)
        except Exception as error:
            self.comparison.failure = str(error) if isinstance(error, BenchError) else repr(error)
