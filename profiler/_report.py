"""The report on a whole service, as plain data. This is what --json prints, so keys are public."""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from inferpool.profiler._analysis import Analysis, analyse, with_siblings
from inferpool.profiler._fit import fit
from inferpool.profiler._header import unreadable_siblings_of
from inferpool.profiler._parts import describe_peak
from inferpool.profiler._process_report import Data, describe_finding, describe_process
from inferpool.profiler._replay.demand import Demand, find_demand
from inferpool.profiler._replay.traffic import Traffic
from inferpool.profiler._savings import MALLOC_TAG, WorkerMemory, find_savings, find_worker_memory
from inferpool.profiler._scaling import describe_scalings
from inferpool.profiler._sizing import Sizing
from inferpool.profiler._trials import run_trials
from inferpool.profiler._verdicts import HEALTHY

__all__ = ["VERDICTS_WORST_FIRST", "Data", "analyse", "build_report", "is_fault", "processes_of"]

# These explain a process's peak, and are equally bad: the larger one comes first.
_ABOUT_THE_PEAK = ("oversized_request", "outside_spike", "loading_peak", "duplicate_model")
VERDICTS_WORST_FIRST = (
    "tensor_leak",
    "outside_growth",
    *_ABOUT_THE_PEAK,
    "retained_cache",
    "healthy",
    "no_data",
)

_VERSION = 1
_TIMELINE_POINTS = 500
# Such a finding is dropped if it is below this share of the whole service's peak.
_LEAST_SHARE_OF_PEAK = 0.1


class _Worker(NamedTuple):
    data: Data
    demand: Demand
    memory: WorkerMemory
    usual_peak: int | None
    has_malloc: bool


def build_report(analysis: Analysis, size: int | None = None) -> Data:
    """The verdict and the advice are for all processes; the other figures are of the first.

    With a `size`, the report also says how the traffic could fit in that.
    """
    workers = list(map(_describe_worker, with_siblings(analysis)))
    traffic = Traffic([worker.demand for worker in workers])
    fullest = int(traffic.proportional.argmax())
    least = _LEAST_SHARE_OF_PEAK * traffic.proportional[fullest]
    processes = [_without_minor_findings(worker.data, least) for worker in workers]
    ranked = sorted(processes, key=_rank)
    findings = _faults(ranked)
    verdicts = {finding["verdict"] for finding in findings}
    together = [each for each in workers if each.demand.process.highest(traffic.grid)[fullest]]
    savings = find_savings(traffic, [worker.memory for worker in together])
    needs_malloc = any(worker.has_malloc for worker in workers)
    sizing = Sizing(traffic)
    usual_peak = max(worker.usual_peak or worker.demand.live.peak for worker in workers)
    usual_peak *= "oversized_request" in verdicts
    trials = run_trials(sizing, usual_peak or None, "retained_cache" in verdicts)
    fitted = None if size is None else fit(traffic, savings, size, needs_malloc)
    if fitted:
        scalings = describe_scalings(traffic.demands, fitted["limit_bytes"], fitted["room_bytes"])
    else:
        scalings = describe_scalings(traffic.demands, *sizing.shares_of(sizing.ample_size))
    return {
        "version": _VERSION,
        **processes[0],
        "verdict": ranked[0]["verdict"],
        "title": ranked[0]["title"],
        "findings": findings or ranked[0]["findings"],
        "service": _service(workers, traffic, ranked, fullest),
        "settings": trials[0]["settings"] if trials else [],
        "container_bytes": sizing.ample_size,
        "needs_malloc": needs_malloc,
        "trials": trials,
        "savings": savings,
        "fit": fitted,
        "scaling": scalings[0] if scalings else None,
        "scalings": scalings,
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
        grades = accumulate(map(_grade, own), max)
        graded += zip(grades, own, strict=True)
    return [finding for _, finding in sorted(graded, key=lambda pair: pair[0])]


def _grade(finding: Data) -> int:
    verdict = finding["verdict"]
    return VERDICTS_WORST_FIRST.index(_ABOUT_THE_PEAK[0] if verdict in _ABOUT_THE_PEAK else verdict)


def _rank(process: Data) -> tuple[int, int]:
    first = process["findings"][0]
    return _grade(first), -(first["bytes"] or process["peak_live_bytes"])


def _without_minor_findings(process: Data, least: float) -> Data:
    """A refusal is never minor."""
    kept = [
        finding
        for finding in process["findings"]
        if finding["verdict"] not in _ABOUT_THE_PEAK
        or finding["bytes"] >= least
        or process["refusals"]
    ] or [describe_finding(HEALTHY, process["pid"], process["file"])]
    return process | {"findings": kept, "verdict": kept[0]["verdict"], "title": kept[0]["title"]}


def _describe_worker(analysis: Analysis) -> _Worker:
    demand = find_demand(analysis)
    return _Worker(
        data=describe_process(analysis) | {"suggested_bytes": Sizing(Traffic([demand])).ample_size},
        demand=demand,
        memory=find_worker_memory(analysis),
        usual_peak=next((f.usual_peak for f in analysis.findings if f.usual_peak), None),
        has_malloc=MALLOC_TAG in analysis.profile.tags.values(),
    )


def _service(workers: list[_Worker], traffic: Traffic, ranked: list[Data], fullest: int) -> Data:
    demands = {worker.data["file"]: worker.demand for worker in workers}
    seconds = traffic.grid - traffic.grid[0]
    starts = np.arange(0, len(seconds), -(-len(seconds) // _TIMELINE_POINTS))
    curves = {"pss": traffic.proportional, "rss": traffic.process, "pool": traffic.resident}
    return {
        "peak_pss_bytes": int(traffic.proportional[fullest]),
        "peak_rss_bytes": int(traffic.process.max()),
        "peak_seconds": float(seconds[fullest]),
        **describe_peak(traffic, fullest),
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
