"""A scenario loaded in the measured process, and the figures of its runs."""

from __future__ import annotations

import gc
import os
import sys
from itertools import cycle, islice

import inferpool
from inferpool._units import format_size
from inferpool.bench._suite import kernel
from inferpool.bench._suite.contenders import CONTENDERS, Contender
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.job import Job
from inferpool.bench._suite.peers import Peer
from inferpool.bench._suite.results import PoolFigures, Run
from inferpool.bench._suite.scenario import MALLOC, Setup, Workload
from inferpool.bench._suite.scenarios import find_scenario
from inferpool.bench._suite.traffic import Clients, Meter, Served, digest

_VERSIONED_MODULES = (
    "numpy",
    "onnxruntime",
    "torch",
    "transformers",
    "tensorflow",
    "keras",
    "ctranslate2",
    "jax",
    "llama_cpp",
)


def _confirm_preload() -> None:
    """The loader only warns about a library that it cannot preload."""
    library = os.environ["LD_PRELOAD"].partition(":")[0]
    if library not in kernel.mapped_files():
        raise BenchError(f"{library} did not load")


def _confirm_peer_served(peer: Peer, growth: int) -> None:
    """A runtime may have an allocator of its own, which no preloaded one replaces."""
    if (taken := peer.taken_bytes()) < growth / 2:
        raise BenchError(
            f"{peer.name} did not serve the requests: the process grew by {format_size(growth)},"
            f" but it has had only {format_size(taken)}"
        )


def _warm_up_on_pool(workload: Workload, runtime: str) -> None:
    made = workload.make_input(workload.warm_up)
    before = inferpool.stats().allocations
    workload.serve(made)
    after = inferpool.stats()
    # A runtime with no hook may have taken all its buffers while it loaded.
    seen = after.by_runtime.get(MALLOC) if runtime == MALLOC else after.allocations > before
    if not seen or runtime not in after.by_runtime:
        raise BenchError(f"the pool saw no allocations from {runtime}: run `inferpool doctor`")


def _pool_figures_since(before: inferpool.Stats) -> PoolFigures:
    now = inferpool.stats()
    return PoolFigures(
        peak_live_bytes=now.peak_live_bytes,
        peak_resident_bytes=now.peak_resident_bytes,
        moved_bytes=now.moved_bytes - before.moved_bytes,
        allocations=now.allocations - before.allocations,
    )


def _versions(contender: Contender) -> dict[str, str]:
    imported = (name for name in _VERSIONED_MODULES if sys.modules.get(name))
    versions = {name: str(sys.modules[name].__version__) for name in imported}
    if contender.peer:
        versions[contender.peer.name] = contender.peer.loaded_version()
    return versions


class Measurement:
    """A run is `start`, then `serve` over all requests in one go or in parts, then `finish`."""

    def __init__(self, job: Job) -> None:
        scenario, contender = find_scenario(job.scenario), CONTENDERS[job.contender]
        if contender.peer or contender.malloc:
            _confirm_preload()
        workload = scenario.load(Setup(job.prepared, contender.pooled, contender.arena))
        gc.collect()
        self._loaded_bytes, self._loading_peak_bytes = kernel.resident_and_peak_bytes()
        if contender.pooled:
            _warm_up_on_pool(workload, scenario.runtime)
        else:
            workload.serve(workload.make_input(workload.warm_up))
        count = job.requests or len(workload.requests)
        self._requests = list(islice(cycle(workload.requests), count))
        self.request_count = count
        self._contender = contender
        self._clients = Clients(workload)
        self.clients_at_once = workload.threads if workload.concurrent else 1

    def start(self) -> None:
        self._pool_before = None
        if self._contender.pooled:
            inferpool.reset_peak()
            self._pool_before = inferpool.stats()
        self._clients.meter = Meter()
        self._served: list[Served] = []
        self._peak_was_reset = kernel.reset_peak()

    def serve(self, first: int = 0, end: int | None = None) -> None:
        self._served += self._clients.send(self._requests[first:end])

    def finish(self, round_: int) -> Run:
        peak_bytes = kernel.resident_and_peak_bytes()[1]
        if self._contender.peer:
            _confirm_peer_served(self._contender.peer, peak_bytes - self._loaded_bytes)
        return Run(
            round=round_,
            seconds=self._clients.meter.seconds,
            faults=self._clients.meter.faults,
            peak_bytes=peak_bytes,
            output_digest=f"{digest([each.digest for each in self._served]):08x}",
            request_seconds=[round(each.seconds, 9) for each in self._served],
            loading_peak_bytes=self._loading_peak_bytes,
            loaded_bytes=self._loaded_bytes,
            pool=_pool_figures_since(self._pool_before) if self._pool_before else None,
            versions=_versions(self._contender),
            warnings=[]
            if self._peak_was_reset
            else ["the peak includes loading: clear_refs is not writable"],
        )

    def time_first_request(self) -> float:
        return self._clients.send(self._requests[:1])[0].seconds
