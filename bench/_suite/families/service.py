"""The `service` scenario: several workers under one limit, with more requests than fit."""

from __future__ import annotations

import fcntl
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from multiprocessing.connection import Connection
from pathlib import Path

import inferpool
from inferpool._units import format_size
from inferpool.bench._suite import kernel
from inferpool.bench._suite.child import Child, answer_calls, answer_calls_in_thread, call_all
from inferpool.bench._suite.clients import (
    Answer,
    count_statuses,
    digest_outputs,
    seconds_of_served,
    send_all,
)
from inferpool.bench._suite.contenders import OWN_GROUP, pool_in_service
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.family import Family
from inferpool.bench._suite.job import Job, LoadedJob
from inferpool.bench._suite.results import Entry, Run, ServiceFigures
from inferpool.bench._suite.scenario import Setup, Workload
from inferpool.bench._suite.scenarios import SCENARIOS
from inferpool.bench._suite.scenarios.inputs import bert_inputs
from inferpool.bench._suite.scenarios.mixed_traffic import LARGEST_ORDINARY, Request, mixed_requests
from inferpool.bench._suite.scenarios.onnx_session import open_session
from inferpool.bench._suite.traffic import digest

_WORKERS = 4
_CLIENTS_PER_WORKER = 2
_REQUESTS = 2000
_ROUNDING_ALLOWANCE = 1.1
_NO_LIMIT = "no-limit"


def _load(setup: Setup) -> Workload:
    session = open_session(setup.prepared["minilm"], "on", threads=1)
    return Workload((), (1, 8), bert_inputs, session)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class _Worker(LoadedJob):
    def __init__(self, job: Job, lock_file: Path) -> None:
        super().__init__(job)
        self._lock_file, self._semaphore = lock_file, threading.Semaphore(1)
        self.warm_up()

    def _guard(self) -> AbstractContextManager[object]:
        if self.job.contender.name == "group-lock":
            return _locked(self._lock_file)
        return self._semaphore if self.job.contender.name == "semaphore" else nullcontext()

    def answer(self, request: Request) -> tuple[int, int | None]:
        """A status, and the digest of the outputs."""
        if request.is_oversized and self.job.contender.name == _NO_LIMIT:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, None
        try:
            with self._guard():
                outputs = self.workload.serve(bert_inputs((request.batch, request.length)))
                return HTTPStatus.OK, None if request.is_oversized else digest(outputs)
        except Exception as error:
            if not inferpool.is_limit_error(error):
                raise
            if inferpool.is_busy_error(error):
                return HTTPStatus.SERVICE_UNAVAILABLE, None
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, None

    def need_of(self, request: Request) -> int:
        """Exact only while nothing else runs."""
        inferpool.reset_peak()
        before = self.live_bytes()
        self.answer(request)
        return inferpool.stats().peak_live_bytes - before

    def live_bytes(self) -> int:
        return inferpool.stats().live_bytes


def _host_worker(lock_file: Path, job: Job, connections: Sequence[Connection]) -> None:
    """The first channel is for measuring, and each of the others is a client's."""
    worker = _Worker(job, lock_file)
    for connection in connections[1:]:
        answer_calls_in_thread(worker, connection)
    answer_calls(worker, connections[0])


# Splitting would serve the oversized requests, which is more work than the run with no limit does.
_limited = partial(pool_in_service, INFERPOOL_GROUP=OWN_GROUP, INFERPOOL_SPLIT="off")


class Service(Family):
    """The first run has no limit. It sets the limit and the right outputs for the others."""

    name = "service"
    scenarios = (
        replace(
            SCENARIOS["minilm"],
            name=name,
            description="ONNX Runtime, MiniLM; four workers under one limit, eight clients,"
            " 1% oversized",
            load=_load,
        ),
    )
    contenders = (
        pool_in_service(_NO_LIMIT, "the pool with no limit"),
        _limited("admission", "a shared limit, with requests that wait for room"),
        _limited(
            "semaphore", "that limit, and one request at a time in a worker", INFERPOOL_WAIT="0"
        ),
        _limited(
            "group-lock",
            "that limit, and one request at a time in all",
            only_if_named=True,
            INFERPOOL_WAIT="0",
        ),
        pool_in_service(
            "serve-all", "no limit, and oversized requests are served", only_if_named=True
        ),
    )

    _limit: int | None = None
    _first_answers: Sequence[Answer] = ()

    def measure(self, entry: Entry, round_: int) -> Run:
        limit = None
        if "INFERPOOL_GROUP" in entry.environment:
            if (limit := self._limit) is None:
                raise BenchError(f"its limit comes from {_NO_LIMIT}, which failed")
            entry.environment["INFERPOOL_SHARED_LIMIT"] = str(limit)
        main = partial(_host_worker, self.scratch / "lock")
        with ExitStack() as stack:
            workers = [
                stack.enter_context(self.start_child(entry, main, 1 + _CLIENTS_PER_WORKER, number))
                for number in range(_WORKERS)
            ]
            return self._send_requests(workers, round_, limit)

    def _send_requests(self, workers: Sequence[Child], round_: int, limit: int | None) -> Run:
        controls = [worker.channels[0] for worker in workers]
        pids = [worker.process.pid for worker in workers]
        pools = call_all(controls, "stats")
        # Pss is too slow to sample, so the peak is this plus the growth of the summed Rss.
        loaded = kernel.total_pss(pids)
        faults = sum(call_all(controls, "page_faults"))
        resident, live = [kernel.total_rss(pids)], [sum(pool.live_bytes for pool in pools)]

        def sample() -> None:
            live.append(sum(call_all(controls, "live_bytes")))
            resident.append(kernel.total_rss(pids))

        requests = mixed_requests(self.method.requests or _REQUESTS)
        clients = [partial(each.call, "answer") for one in workers for each in one.channels[1:]]
        answers, seconds = send_all(clients, requests, sample)
        self._first_answers = self._first_answers or answers
        pairs = list(zip(requests, answers, strict=True))
        weights, requests_peak = sum(pool.capacity_bytes for pool in pools), max(live) - live[0]
        run = Run(
            round=round_,
            seconds=seconds,
            faults=sum(call_all(controls, "page_faults")) - faults,
            peak_bytes=loaded + max(resident) - resident[0],
            output_digest=digest_outputs(answers, self._first_answers),
            request_seconds=seconds_of_served(answers),
            loaded_bytes=loaded,
            service=ServiceFigures(
                ordinary=count_statuses(answer for of, answer in pairs if not of.is_oversized),
                oversized=count_statuses(answer for of, answer in pairs if of.is_oversized),
                shared_limit_bytes=limit,
                standing_bytes=weights,
                requests_peak_bytes=requests_peak,
                reruns=sum(pool.reruns for pool in call_all(controls, "stats")),
            ),
            versions=workers[0].call("versions"),
        )
        if self._limit is None:
            self._limit = weights + _room(workers[0], requests_peak, run.warnings)
        return run


def _room(worker: Child, unlimited_peak: int, warnings: list[str]) -> int:
    """Half of what the requests took with no limit, but enough for the largest ordinary one."""
    least = int(_ROUNDING_ALLOWANCE * worker.call("need_of", LARGEST_ORDINARY))
    if unlimited_peak // 2 < least:
        warnings.append(
            f"the limit leaves {format_size(least)} for the largest ordinary request,"
            " which is more than half of this run's peak"
        )
    return max(unlimited_peak // 2, least)
