"""The measured process: `python -m inferpool.bench._suite.worker JOB_FILE RUN_FILE`."""

from __future__ import annotations

import gc
import json
import os
import sys
import time
from dataclasses import asdict
from itertools import cycle, islice
from pathlib import Path

import inferpool
from inferpool.bench._suite import kernel
from inferpool.bench._suite.contenders import CONTENDERS, Contender
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.job import Job
from inferpool.bench._suite.results import PoolFigures, Run
from inferpool.bench._suite.scenario import Setup, Workload
from inferpool.bench._suite.scenarios import find_scenario
from inferpool.bench._suite.traffic import Clients, digest

_VERSIONED_MODULES = ("numpy", "onnxruntime", "torch", "transformers", "tensorflow", "keras")


def _confirm_preload() -> None:
    """The loader only warns about a library that it cannot preload."""
    library = os.environ["LD_PRELOAD"].partition(":")[0]
    if library not in kernel.mapped_files():
        raise BenchError(f"{library} did not load")


def _warm_up_on_pool(workload: Workload, runtime: str) -> None:
    made = workload.make_input(workload.warm_up)
    before = inferpool.stats().allocations
    workload.serve(made)
    after = inferpool.stats()
    if after.allocations == before or runtime not in after.by_runtime:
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
    imported = (name for name in _VERSIONED_MODULES if name in sys.modules)
    versions = {name: str(sys.modules[name].__version__) for name in imported}
    if contender.peer:
        versions[contender.peer.name] = contender.peer.loaded_version()
    return versions


def measure(job: Job) -> Run:
    scenario, contender = find_scenario(job.scenario), CONTENDERS[job.contender]
    if contender.peer:
        _confirm_preload()
    workload = scenario.load(Setup(job.prepared, contender.pooled, contender.arena))
    gc.collect()
    loaded_bytes, loading_peak_bytes = kernel.resident_and_peak_bytes()

    pool_before = None
    if contender.pooled:
        _warm_up_on_pool(workload, scenario.runtime)
        inferpool.reset_peak()
        pool_before = inferpool.stats()
    else:
        workload.serve(workload.make_input(workload.warm_up))
    requests = list(islice(cycle(workload.requests), job.requests or len(workload.requests)))
    clients = Clients(workload)
    peak_was_reset = kernel.reset_peak()
    served = clients.send(requests)

    run = Run(
        round=job.round,
        seconds=clients.meter.seconds,
        faults=clients.meter.faults,
        peak_bytes=kernel.resident_and_peak_bytes()[1],
        output_digest=f"{digest([each.digest for each in served]):08x}",
        request_seconds=[round(each.seconds, 9) for each in served],
        loading_peak_bytes=loading_peak_bytes,
        loaded_bytes=loaded_bytes,
        pool=_pool_figures_since(pool_before) if pool_before else None,
        versions=_versions(contender),
        warnings=[]
        if peak_was_reset
        else ["the peak includes loading: clear_refs is not writable"],
    )
    if job.idle_seconds:
        time.sleep(job.idle_seconds)
        run.idle_bytes = kernel.resident_and_peak_bytes()[0]
    return run


def main(job_file: str, run_file: str) -> None:
    try:
        run = measure(Job(**json.loads(Path(job_file).read_text())))
    except BenchError as error:
        sys.exit(str(error))
    Path(run_file).write_text(json.dumps(asdict(run)))


if __name__ == "__main__":
    main(*sys.argv[1:])
