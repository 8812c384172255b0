"""The `workers` scenarios: what a model costs as gunicorn starts more workers."""

from __future__ import annotations

import json
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from inferpool.bench._suite import kernel
from inferpool.bench._suite.child import call_all
from inferpool.bench._suite.contenders import Contender
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.family import Family, Method
from inferpool.bench._suite.results import BASELINE, Entry, Run
from inferpool.bench._suite.scenario import Scenario, Workload, cut_or_repeat
from inferpool.bench._suite.scenarios.single_threaded import IMPORTS, LENGTHS, SCENARIOS
from inferpool.bench._suite.server import Server, ServerSpec, started_server
from inferpool.bench._suite.traffic import digest

_COUNTS = (1, 2, 4, 8)
_STORE = "INFERPOOL_SHARE_WEIGHTS"


def _make_app(workload: Workload) -> Callable[..., list[bytes]]:
    """Answers /LENGTH with the model's seconds, its page faults and the digest of its outputs."""

    def app(environ: dict[str, Any], respond: Callable[..., Any]) -> list[bytes]:
        inputs = workload.make_input(int(environ["PATH_INFO"][1:]))
        faults, started = kernel.page_faults(), time.perf_counter()
        outputs = workload.serve(inputs)
        seconds, faults = time.perf_counter() - started, kernel.page_faults() - faults
        respond("200 OK", [])
        return [json.dumps([seconds, faults, digest(outputs)]).encode()]

    return app


class Workers(Family):
    name = "workers"
    scenarios = SCENARIOS
    contenders = (
        Contender(BASELINE, "each worker loads the model"),
        Contender("preload", "gunicorn --preload: one load, before the workers are forked"),
        Contender(
            "pool",
            "inferpool, with each worker's own weights",
            {_STORE: ""},
            pooled=True,
            only_if_named=True,
        ),
        Contender(
            "inferpool-shared",
            "inferpool with --share-weights, on a warm store",
            pooled=True,
            shares_weights=True,
        ),
        Contender(
            "inferpool-first",
            "the same on an empty store, as at the first start",
            pooled=True,
            only_if_named=True,
        ),
    )
    options = ("workers",)

    @classmethod
    def plan(
        cls, scenario: Scenario, contenders: Sequence[Contender], method: Method, scratch: Path
    ) -> Sequence[Family]:
        plans = []
        for count in dict.fromkeys(method.workers or _COUNTS):
            about = f"{scenario.description} --workers {count}; memory is their total Pss"
            sized = replace(scenario, name=f"{scenario.name}-{count}", description=about)
            plans.append(cls(sized, contenders, replace(method, workers=[count]), scratch))
        return plans

    def measure(self, entry: Entry, round_: int) -> Run:
        if entry.name == "inferpool-first":
            entry.environment[_STORE] = str(self.scratch / "empty-store")
            shutil.rmtree(entry.environment[_STORE], ignore_errors=True)
        spec = ServerSpec(
            _make_app,
            workers=self.method.workers[0] if round_ else 1,  # one is enough to fill the store
            preload=entry.name == "preload",
            imports=IMPORTS[self.scenario.runtime],
        )
        with started_server(self, entry, spec) as server:
            if store := entry.environment.get(_STORE):
                _confirm_sharing(server, store)
            return self._send_requests(server, round_)

    def _send_requests(self, server: Server, round_: int) -> Run:
        loaded = kernel.total_pss(server.pids)
        lengths = cut_or_repeat(LENGTHS, self.method.requests)
        answers = [server.post(f"/{length}")[1] for length in lengths]
        seconds, faults, digests = zip(*answers, strict=True)
        run = Run(
            round=round_,
            seconds=sum(seconds),
            faults=sum(faults),
            peak_bytes=max(loaded, kernel.total_pss(server.pids)),
            output_digest=f"{digest(digests):08x}",
            request_seconds=[round(each, 9) for each in seconds],
            loaded_bytes=loaded,
            load_seconds=max(call_all(server.workers, "load_seconds")),
            versions=server.workers[0].call("versions"),
        )
        if idle_seconds := self.method.idle_seconds_in(round_):
            time.sleep(idle_seconds)
            run.idle_bytes = kernel.total_pss(server.pids)
        return run


def _confirm_sharing(server: Server, store: str) -> None:
    for pid in server.worker_pids:
        if not any(file.startswith(f"{store}/") for file in kernel.mapped_files(pid)):
            raise BenchError("a worker does not share its weights: run `inferpool doctor`")
