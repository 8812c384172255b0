"""The `retrieval` scenario: whether small queries stay fast beside large requests."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy

import inferpool
from inferpool._settings import parse_size
from inferpool.bench._suite import kernel
from inferpool.bench._suite.child import call_all
from inferpool.bench._suite.clients import (
    Answer,
    count_statuses,
    digest_outputs,
    seconds_of_served,
    send_all,
)
from inferpool.bench._suite.contenders import CONTENDERS, OWN_GROUP, Contender, pool_in_service
from inferpool.bench._suite.family import Family
from inferpool.bench._suite.results import BASELINE, Entry, Run, ServiceFigures
from inferpool.bench._suite.scenario import Workload, cut_or_repeat
from inferpool.bench._suite.scenarios.retrieval_service import SCENARIO, Request, traffic
from inferpool.bench._suite.server import Server, ServerSpec, started_server
from inferpool.integrations.asgi import RefusalMiddleware

_CLIENTS = 8
# A split call promises no more than a result that is equal to within rounding.
_ROUNDING = 1e-4
_PSS_GAP_SECONDS = 2


def _make_app(workload: Workload) -> Any:
    from fastapi import FastAPI

    def handle(route: str, body: dict[str, Any]) -> Any:
        return workload.serve(Request(route, body))

    app = FastAPI()
    app.post("/{route}")(handle)
    app.add_middleware(RefusalMiddleware)
    return app


_SERVER = ServerSpec(_make_app, 3, preload=True, worker_class="uvicorn_worker.UvicornWorker")


class _PssPeak:
    """The highest summed Rss, less what that counts several times.

    Pss itself would not do: a brief peak is over before it has been read, and reading it often
    takes a tenth of the processor from the service.
    """

    def __init__(self, pids: Sequence[int]) -> None:
        self._pids, self._highest_rss, self._settled_rss, self._bytes = pids, 0, 0, 0
        self._due = time.monotonic() + _PSS_GAP_SECONDS

    def sample(self) -> None:
        self._highest_rss = max(self._highest_rss, kernel.total_rss(self._pids))
        if time.monotonic() >= self._due:
            self.settle()

    def settle(self) -> int:
        if self._highest_rss > self._settled_rss:
            self._settled_rss, self._due = self._highest_rss, time.monotonic() + _PSS_GAP_SECONDS
            self._bytes = max(self._bytes, self._highest_rss - kernel.total_overcount(self._pids))
        return self._bytes


def _gap(ours: Any, theirs: Any) -> float:
    """The largest difference between two outputs. Infinite for transcripts that differ."""
    if not (ours and theirs) or ours == theirs:
        return 0.0
    is_text = isinstance(ours[0], str)
    return math.inf if is_text else float(numpy.abs(numpy.subtract(ours, theirs)).max())


def _describe_gap(gap: float) -> list[str]:
    if gap == math.inf:
        return ["a transcript differs from the first run's"]
    return [f"outputs differ from the first run's by {gap:.1e} at most"] if gap else []


class Retrieval(Family):
    name = "retrieval"
    scenarios = (SCENARIO,)
    contenders = (
        pool_in_service("no-limit", "the pool with no limit"),
        Contender(BASELINE, "no pool"),
        Contender(
            "glibc-mmap", CONTENDERS["glibc-mmap"].description, CONTENDERS["glibc-mmap"].variables
        ),
        pool_in_service("auto", "--limit auto", INFERPOOL_LIMIT="auto", INFERPOOL_GROUP=OWN_GROUP),
        pool_in_service(
            "shared-limit",
            "--shared-limit 400MiB",
            INFERPOOL_SHARED_LIMIT="400MiB",
            INFERPOOL_GROUP=OWN_GROUP,
        ),
        pool_in_service(
            "memory", "--memory 1150MiB", INFERPOOL_MEMORY="1150MiB", INFERPOOL_GROUP=OWN_GROUP
        ),
        pool_in_service("split", "--split 64MiB, and no limit", INFERPOOL_SPLIT="64MiB"),
    )

    _first_answers: Sequence[Answer] = ()

    def measure(self, entry: Entry, round_: int) -> Run:
        with started_server(self, entry, _SERVER) as server:
            run = self._send_requests(server, entry, round_)
            if idle_seconds := self.method.idle_seconds_in(round_):
                time.sleep(idle_seconds)
                run.idle_bytes = kernel.total_pss(server.pids)
            return run

    def _send_requests(self, server: Server, entry: Entry, round_: int) -> Run:
        def read_pools() -> list[inferpool.Stats]:
            return call_all(server.workers, "stats") if self.chosen[entry.name].pooled else []

        requests = cut_or_repeat(traffic(), self.method.requests)
        posts = [(f"/{route}", json.dumps(body).encode()) for route, body in requests]
        pools, faults = read_pools(), sum(call_all(server.workers, "page_faults"))
        loaded, peak = kernel.total_pss(server.pids), _PssPeak(server.pids)

        answers, seconds = send_all(
            [lambda post: server.post(*post)] * _CLIENTS, posts, peak.sample
        )

        self._first_answers = self._first_answers or answers
        queries = [a for a, sent in zip(answers, requests, strict=True) if sent.route == "query"]
        pools_after = read_pools()
        splits = sum(pool.splits for pool in pools_after)
        pairs = zip(answers, self._first_answers, strict=True)
        gap = max(_gap(ours.output, theirs.output) for ours, theirs in pairs)
        compared = self._first_answers if splits and gap <= _ROUNDING else answers
        limit = entry.environment.get("INFERPOOL_SHARED_LIMIT")
        return Run(
            round=round_,
            seconds=seconds,
            faults=sum(call_all(server.workers, "page_faults")) - faults,
            peak_bytes=max(peak.settle(), kernel.total_pss(server.pids)),
            output_digest=digest_outputs(compared, self._first_answers),
            request_seconds=seconds_of_served(answers),
            splits=splits,
            query_seconds=seconds_of_served(queries),
            loaded_bytes=loaded,
            service=ServiceFigures(
                ordinary=count_statuses(answers),
                oversized={},
                shared_limit_bytes=parse_size("the limit", limit) if limit else None,
                # The workers share what the master loaded, so one worker's figure counts it once.
                standing_bytes=pools[0].capacity_bytes if pools else 0,
                requests_peak_bytes=None,
                reruns=sum(pool.reruns for pool in pools_after),
            ),
            versions=server.workers[0].call("versions"),
            warnings=_describe_gap(gap),
        )
