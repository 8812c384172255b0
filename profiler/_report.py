"""The report on a whole service, as plain data. This is what --json prints, so keys are public."""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from inferpool.profiler._analysis import Analysis, analyse, with_siblings
from inferpool.profiler._header import unreadable_siblings_of
from inferpool.profiler._process_report import Data, describe_process
from inferpool.profiler._replay.demand import Demand, find_demand
from inferpool.profiler._replay.traffic import Traffic
from inferpool.profiler._replay.turns import find_work
from inferpool.profiler._savings import MALLOC_TAG, WorkerMemory, find_savings, find_worker_memory
from inferpool.profiler._scaling import Sizes, describe_scaling, measure_sizes
from inferpool.profiler._suggestions import Hints, run_trials, size_alone

__all__ = ["VERDICTS_WORST_FIRST", "Data", "analyse", "build_report", "is_fault", "processes_of"]

VERDICTS_WORST_FIRST = (
    "tensor_leak",
    "outside_growth",
    "oversized_request",
    "retained_cache",
    "healthy",
    "no_data",
)

_VERSION = 1
_TIMELINE_POINTS = 500
# The report explains how a request's need grows only if it is this share of the pool's peak.
_LEAST_SHARE_OF_PEAK = 0.25


class _Worker(NamedTuple):
    data: Data
    demand: Demand
    memory: WorkerMemory
    sizes: list[Sizes]
    usual_peak: int | None
    has_malloc: bool


def build_report(analysis: Analysis) -> Data:
    """The verdict and the advice are for all processes; the other figures are of the first."""
    workers = list(map(_describe_worker, with_siblings(analysis)))
    processes = [worker.data for worker in workers]
    traffic = Traffic([worker.demand for worker in workers])
    ranked = sorted(processes, key=_rank)
    findings = _faults(ranked)
    trials = run_trials(traffic, _hints(workers, findings))
    fullest = int(traffic.proportional.argmax())
    together = [each for each in workers if each.demand.process.highest(traffic.grid)[fullest]]
    return {
        "version": _VERSION,
        **processes[0],
        "verdict": ranked[0]["verdict"],
        "title": ranked[0]["title"],
        "findings": findings or ranked[0]["findings"],
        "service": _service(workers, traffic, ranked, fullest),
        "settings": trials[0]["settings"] if trials else [],
        "container_bytes": (
            trials[0]["container_bytes"] if trials else sum(map(_alone, together or workers))
        ),
        "needs_malloc": any(worker.has_malloc for worker in workers),
        "trials": trials,
        "savings": find_savings([worker.memory for worker in together]),
        "scaling": _scaling(workers, trials[0]["limit_bytes"]) if trials else None,
        "other_processes": processes[1:],
        "unreadable_files": list(map(str, unreadable_siblings_of(analysis.profile.path))),
    }


def processes_of(report: Data) -> list[Data]:
    """The report's processes, each with its own verdict, worst first."""
    by_file = {each["file"]: each for each in (report, *report["other_processes"])}
    return [by_file[each["file"]] | each for each in report["service"]["processes"]]


def is_fault(finding: Data) -> bool:
    return finding["verdict"] not in ("healthy", "no_data")


def _faults(processes: list[Data]) -> list[Data]:
    """The faults of all processes, worst first. Those of one process keep the order of `judge`."""
    graded: list[tuple[int, Data]] = []
    for process in processes:
        own = list(filter(is_fault, process["findings"]))
        grades = accumulate(
            (VERDICTS_WORST_FIRST.index(finding["verdict"]) for finding in own), max
        )
        graded += zip(grades, own, strict=True)
    return [finding for _, finding in sorted(graded, key=lambda pair: pair[0])]


def _rank(process: Data) -> tuple[int, int]:
    size = process["findings"][0]["bytes"] or process["peak_live_bytes"]
    return VERDICTS_WORST_FIRST.index(process["verdict"]), -size


def _alone(worker: _Worker) -> int:
    return int(worker.data["suggested_bytes"])


def _describe_worker(analysis: Analysis) -> _Worker:
    profile = analysis.profile
    work = find_work(profile, analysis.notes)
    demand = find_demand(profile, analysis.requests, work)
    firsts = work.calls.row[np.unique(work.calls.kind, return_index=True)[1]]
    work_begins = int(profile.marks.begin[firsts].max()) if len(firsts) else None
    return _Worker(
        data=describe_process(analysis) | {"suggested_bytes": size_alone(demand)},
        demand=demand,
        memory=find_worker_memory(profile, analysis.peak, work_begins),
        sizes=measure_sizes(profile, work),
        usual_peak=next((f.usual_peak for f in analysis.findings if f.usual_peak), None),
        has_malloc=MALLOC_TAG in profile.tags.values(),
    )


def _hints(workers: list[_Worker], findings: list[Data]) -> Hints:
    usual = max(worker.usual_peak or worker.demand.live.peak for worker in workers)
    return Hints(
        retains_cache=any(finding["verdict"] == "retained_cache" for finding in findings),
        usual_peak=usual if usual < max(each.demand.live.peak for each in workers) else None,
        group=f"service-{workers[0].data['pid']}",
    )


def _scaling(workers: list[_Worker], limit: int) -> Data | None:
    measured = [sizes for worker in workers for sizes in worker.sizes]
    need = max((max(sizes.needs.values()) for sizes in measured), default=0)
    if need < _LEAST_SHARE_OF_PEAK * max(worker.demand.live.peak for worker in workers):
        return None
    calls = [worker.demand.calls for worker in workers]
    baseline = max(int(np.median(each.baseline)) if len(each) else 0 for each in calls)
    return describe_scaling(measured, limit, baseline)


def _service(workers: list[_Worker], traffic: Traffic, ranked: list[Data], fullest: int) -> Data:
    demands = {worker.data["file"]: worker.demand for worker in workers}
    seconds = traffic.grid - traffic.grid[0]
    starts = np.arange(0, len(seconds), -(-len(seconds) // _TIMELINE_POINTS))
    curves = {"pss": traffic.proportional, "rss": traffic.process, "pool": traffic.resident}
    return {
        "peak_pss_bytes": int(traffic.proportional[fullest]),
        "peak_rss_bytes": int(traffic.process.max()),
        "peak_seconds": float(seconds[fullest]),
        "processes": [
            {
                **{key: each[key] for key in ("pid", "file", "verdict", "title")},
                "pss_bytes": int(demands[each["file"]].proportional.highest(traffic.grid)[fullest]),
                "peak_private_bytes": demands[each["file"]].private.peak,
            }
            for each in ranked
        ],
        "timeline": {
            "seconds": seconds[starts].round(4).tolist(),
            **{f"{n}_bytes": np.maximum.reduceat(c, starts).tolist() for n, c in curves.items()},
        },
    }
