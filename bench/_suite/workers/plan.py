"""The scenarios' runs: one comparison for each number of workers."""

from __future__ import annotations

import shutil
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from inferpool.bench._suite import kernel
from inferpool.bench._suite.contenders import CONTENDERS, enter
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.results import BASELINE, Comparison, Entry, Run
from inferpool.bench._suite.runner import Method, Step, interleave
from inferpool.bench._suite.traffic import digest
from inferpool.bench._suite.workers.models import MODELS
from inferpool.bench._suite.workers.server import Server, started_server

COUNTS = (1, 2, 4, 8)
_PRELOAD, _SHARED, _FIRST_START = "preload", "inferpool-shared", "inferpool-first"
WAYS = {
    BASELINE: "each worker loads the model",
    _PRELOAD: "gunicorn --preload: one load, before the workers are forked",
    "pool": "inferpool, with each worker's own weights",
    _SHARED: "inferpool with --share-weights, on a warm store",
    _FIRST_START: "the same on an empty store, as at the first start",
}
_STORE = "INFERPOOL_SHARE_WEIGHTS"
_LENGTHS = (16, 32, 24, 64)
_REQUESTS = 40


def missing(name: str) -> str | None:
    source = MODELS[name].source
    return replace(source, needs=(*source.needs, "gunicorn")).missing()


def choose(names: Sequence[str]) -> list[str]:
    if unknown := [name for name in names if name not in (*WAYS, "all")]:
        raise BenchError(
            f"`workers` has no contender called {unknown[0]!r}: choose from {', '.join(WAYS)}"
        )
    wanted = WAYS if "all" in names else names or (_PRELOAD, _SHARED)
    return [name for name in WAYS if name == BASELINE or name in wanted]


def _enter(way: str, runtime: str, scratch: Path) -> Entry:
    like = CONTENDERS[BASELINE if way in (BASELINE, _PRELOAD) else "pool"]
    variables = enter(like, f"numpy,{runtime}", ()).environment
    variables.pop(_STORE, None)
    if way in (_SHARED, _FIRST_START):
        variables[_STORE] = str(scratch.resolve() / way)
    return Entry(name=way, environment=variables)


class _Runs:
    def __init__(self, name: str, count: int, method: Method, scratch: Path) -> None:
        self._name, self._count, self._method, self._scratch = name, count, method, scratch
        self._job: dict[str, Any] = {}

    def prepare(self, comparison: Comparison) -> None:
        try:
            prepared = MODELS[self._name].source.prepare(self._scratch)
            self._job = {"model": self._name, "prepared": prepared}
            for entry in comparison.contenders:
                if entry.name == _SHARED:
                    with self._started(entry, 1):
                        pass
        except BenchError as error:
            comparison.failure = str(error)

    def measure(self, entry: Entry, round_: int) -> Run:
        store = entry.environment.get(_STORE)
        if store and entry.name == _FIRST_START:
            shutil.rmtree(store, ignore_errors=True)
        with self._started(entry, self._count) as server:
            for worker in server.workers if store else ():
                if not any(file.startswith(f"{store}/") for file in kernel.mapped_files(worker)):
                    raise BenchError("a worker does not share its weights: run `inferpool doctor`")
            return self._run(server, round_)

    def _started(self, entry: Entry, count: int) -> AbstractContextManager[Server]:
        preload, timeout = entry.name == _PRELOAD, self._method.timeout
        return started_server(self._job, count, preload, entry.environment, self._scratch, timeout)

    def _run(self, server: Server, round_: int) -> Run:
        method, reports = self._method, list(server.workers.values())
        loaded = server.proportional_bytes()
        lengths = islice(cycle(_LENGTHS), method.requests or _REQUESTS)
        seconds, faults, digests = zip(*map(server.ask, lengths), strict=True)
        run = Run(
            round=round_,
            seconds=sum(seconds),
            faults=sum(faults),
            peak_bytes=max(loaded, server.proportional_bytes()),
            output_digest=f"{digest(digests):08x}",
            request_seconds=[round(each, 9) for each in seconds],
            loaded_bytes=loaded,
            load_seconds=max(report["load_seconds"] for report in reports),
            versions=reports[0]["versions"],
        )
        if method.idle_seconds and round_ <= method.idle_rounds:
            time.sleep(method.idle_seconds)
            run.idle_bytes = server.proportional_bytes()
        return run


def plan_workers(
    name: str, count: int, ways: Sequence[str], method: Method, scratch: Path
) -> tuple[Comparison, list[Step]]:
    model = MODELS[name]
    comparison = Comparison(
        name=f"{name}-{count}",
        description=f"{model.description}; gunicorn --workers {count}; memory is their total Pss",
        failure=missing(name),
    )
    if comparison.failure:
        return comparison, []
    comparison.contenders = [_enter(way, model.source.runtime, scratch) for way in ways]
    runs = _Runs(name, count, method, scratch)
    preparing = Step(f"{comparison.name}: preparing", lambda: runs.prepare(comparison))
    return comparison, [preparing, *interleave(comparison, method.rounds, runs.measure)]
