"""Measuring a scenario from inside the one process that runs it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from multiprocessing.connection import Connection

import inferpool
from inferpool._units import format_size
from inferpool.bench._suite import kernel
from inferpool.bench._suite.child import answer_calls
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.job import Job, LoadedJob
from inferpool.bench._suite.peers import Peer
from inferpool.bench._suite.results import PoolFigures, Run
from inferpool.bench._suite.scenario import cut_or_repeat
from inferpool.bench._suite.traffic import Clients, Meter, Served, digest


def _confirm_peer_served(peer: Peer, growth: int) -> None:
    """A runtime may have an allocator of its own, which no preloaded one replaces."""
    if (taken := peer.taken_bytes()) < growth / 2:
        raise BenchError(
            f"{peer.name} did not serve the requests: the process grew by {format_size(growth)},"
            f" but it has had only {format_size(taken)}"
        )


def _pool_figures_since(before: inferpool.Stats) -> PoolFigures:
    now = inferpool.stats()
    return PoolFigures(
        peak_live_bytes=now.peak_live_bytes,
        peak_resident_bytes=now.peak_resident_bytes,
        moved_bytes=now.moved_bytes - before.moved_bytes,
        allocations=now.allocations - before.allocations,
    )


class Measurement(LoadedJob):
    """A run is `start`, then `serve` over all requests in one go or in parts, then `finish`."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._loaded_bytes, self._loading_peak_bytes = kernel.resident_and_peak_bytes()
        self.warm_up()
        self._requests = cut_or_repeat(self.workload.requests, job.requests)
        self._clients = Clients(self.workload)

    def traffic_size(self) -> tuple[int, int]:
        """How many requests there are, and how many of them run at once."""
        return len(self._requests), self.workload.threads if self.workload.concurrent else 1

    def start(self) -> None:
        self._pool_before = None
        if self.job.contender.pooled:
            inferpool.reset_peak()
            self._pool_before = inferpool.stats()
        self._clients.meter = Meter()
        self._served: list[Served] = []
        self._peak_was_reset = kernel.reset_peak()

    def serve(self, first: int = 0, end: int | None = None) -> None:
        self._served += self._clients.send(self._requests[first:end])

    def finish(self, round_: int) -> Run:
        peak_bytes = kernel.resident_and_peak_bytes()[1]
        if peer := self.job.contender.peer:
            _confirm_peer_served(peer, peak_bytes - self._loaded_bytes)
        return Run(
            round=round_,
            seconds=self._clients.meter.seconds,
            faults=self._clients.meter.faults,
            peak_bytes=peak_bytes,
            output_digest=f"{digest([each.digest for each in self._served]):08x}",
            request_seconds=[round(each.seconds, 9) for each in self._served],
            loading_peak_bytes=self._loading_peak_bytes,
            loaded_bytes=self._loaded_bytes,
            splits=inferpool.stats().splits - self._pool_before.splits if self._pool_before else 0,
            pool=_pool_figures_since(self._pool_before) if self._pool_before else None,
            versions=self.versions(),
            warnings=[]
            if self._peak_was_reset
            else ["the peak includes loading: clear_refs is not writable"],
        )

    def run_round(self, round_: int, idle_seconds: float) -> Run:
        self.start()
        self.serve()
        run = self.finish(round_)
        if idle_seconds:
            time.sleep(idle_seconds)
            run.idle_bytes = kernel.resident_and_peak_bytes()[0]
            run.after_idle_seconds = self.time_first_request()
        return run

    def time_first_request(self) -> float:
        return self._clients.send(self._requests[:1])[0].seconds


def host_measurement(job: Job, connections: Sequence[Connection]) -> None:
    answer_calls(Measurement(job), connections[0])
