"""The changes that would save memory, and how much each would save by itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._analysis import Analysis
from inferpool.profiler._marking import CALL_MARK
from inferpool.profiler._model import Profile
from inferpool.profiler._records import Ints
from inferpool.profiler._replay.demand import Demand
from inferpool.profiler._replay.traffic import Traffic
from inferpool.profiler._sizing import count_pieces
from inferpool.profiler._startup import Startup
from inferpool.profiler._verdicts.finding import MIB
from inferpool.profiler._verdicts.outside import SHAPE_CACHE_SETTINGS, SHAPES_CACHED
from inferpool.profiler._verdicts.trend import shutdown_time

MALLOC_TAG = "malloc"
PRELOAD, SHARE_WEIGHTS = "gunicorn --preload", "INFERPOOL_SHARE_WEIGHTS=on"

_LEAST_SAVING = 32 * MIB
_PIECE_BYTES = 64 * MIB
# A forked worker copies about this share of what it inherits, by writing reference counts.
_COPIED_AFTER_FORK = 0.05

Saving = dict[str, Any]


class WorkerMemory(NamedTuple):
    """What one process holds that could be saved."""

    startup: Startup
    before_fork: int  # its own memory that a master could have loaded for all workers
    shape_caches: int
    libc_free: int  # what libc still kept when the work was over


def find_worker_memory(analysis: Analysis) -> WorkerMemory:
    profile, startup = analysis.profile, analysis.startup
    samples, before_fork = profile.samples, 0
    if len(samples) and len(profile.import_times):
        row = max(int(np.searchsorted(samples.time, startup.fork_time, side="right")) - 1, 0)
        cache = samples.resident[row] - profile.live[samples.moment[row]]
        before_fork = max(int(samples.private[row] - max(cache, 0)), 0)
    return WorkerMemory(startup, before_fork, _shape_caches(analysis), _libc_free(profile, startup))


def _shape_caches(analysis: Analysis) -> int:
    """How much libraries' heaps grew while PyTorch met more new shapes than a bound would keep."""
    profile, calls, surveys = analysis.profile, analysis.work.calls, analysis.profile.breakdowns
    is_torch = np.array([kind.name.startswith(CALL_MARK) for kind in analysis.work.kinds], bool)
    calls = calls.where(is_torch[calls.kind])
    firsts = np.sort(calls.row[np.unique(calls.kind << 32 | calls.shape, return_index=True)[1]])
    if len(firsts) < 4 * SHAPES_CACHED or not len(surveys):
        return 0
    times = profile.marks.end_time[firsts[[SHAPES_CACHED, -1]]]
    rows = surveys.rows_at(times)
    in_use = max(np.diff((surveys.libc_used + surveys.other)[rows]).item(), 0)
    # Evicted entries leave holes, but far more free memory than entries has another cause.
    return int(in_use + np.diff(surveys.libc_free[rows]).clip(0, in_use).item())


def _libc_free(profile: Profile, startup: Startup) -> int:
    """Leaves out what libc gave back by itself, and what was free before the work began."""
    surveys = profile.breakdowns
    if not len(surveys) or MALLOC_TAG in profile.tags.values():
        return 0
    first, last = surveys.rows_at(np.array([startup.work_begins, shutdown_time(profile)]))
    return max(int(surveys.libc_free[last] - surveys.libc_free[first]), 0)


def find_savings(traffic: Traffic, together: list[WorkerMemory]) -> list[Saving]:
    """The largest saving of the peak first. `together` are the processes that ran at the peak."""
    savings = [
        _preload(together),
        _shared_weights(together),
        _split(traffic),
        _gradients(traffic),
        _bounded_shape_caches(together),
        _malloc(together),
    ]
    worthwhile = (each for each in savings if each["most_bytes"] >= _LEAST_SAVING)
    return sorted(worthwhile, key=lambda each: -each["bytes"])


def _saving(option: str, size: int, summary: str, **bounds: int) -> Saving:
    sizes = {"bytes": size, "least_bytes": size, "most_bytes": size}
    return {"option": option, **sizes, **bounds, "summary": summary}


def _preload(together: list[WorkerMemory]) -> Saving:
    """Processes that loaded about as much as the largest are taken to have loaded the same."""
    most = max((each.before_fork for each in together), default=0)
    workers = [each for each in together if each.before_fork > 0.75 * most]
    total = sum(each.before_fork for each in workers)
    has_sessions = any(each.startup.has_sessions for each in workers)
    summary = (
        f"{len(workers)} workers each load {format_size(most)} that they could share. Fork them "
        f"after the imports{'' if has_sessions else ' and the models'}, but before a runtime "
        "starts threads. docs/preloading.md has recipes for gunicorn and multiprocessing."
    )
    return _saving(PRELOAD, max(int(total * (1 - _COPIED_AFTER_FORK)) - most, 0), summary)


def _shared_weights(together: list[WorkerMemory]) -> Saving:
    """Blocks of one size in several workers are taken for copies of one weight."""
    loaders = [each.startup for each in together if each.startup.weights]
    one_copy: Counter[int] = Counter()
    in_blocks = 0
    for each in loaders:
        sizes = {size: size * count for size, count in each.weights.items()}
        in_blocks += sum(sizes.values())
        one_copy |= Counter({size: int(all_ * each.distinct_share) for size, all_ in sizes.items()})
    total = sum(each.weight_bytes for each in loaders)
    size = int(total * (1 - one_copy.total() / in_blocks)) if in_blocks else 0
    summary = (
        f"What look like the same weights are held {total / max(total - size, 1):.0f} times. "
        "This maps one copy from a folder on the disk."
    )
    return _saving(SHARE_WEIGHTS, size, summary, least_bytes=size and in_blocks - one_copy.total())


def _split(traffic: Traffic) -> Saving:
    def pool_peak(demand: Demand) -> int:
        calls = demand.calls
        needs = calls.need // count_pieces(calls.need, calls.rows, _PIECE_BYTES)
        if (needs == calls.need).all():
            return demand.resident.peak
        return demand.baseline.peak + calls.most_at_once(needs)

    calls = traffic.calls
    count = (count_pieces(calls.need, calls.rows, _PIECE_BYTES) > 1).sum()
    summary = f"Runs {count:,} of the {len(calls):,} calls a few rows at a time."
    option = f"INFERPOOL_SPLIT={_PIECE_BYTES // MIB}MiB"
    return _saving(option, _saved_with(traffic, pool_peak), summary)


def _gradients(traffic: Traffic) -> Saving:
    def pool_peak(demand: Demand) -> int:
        calls = demand.calls
        if (calls.need_without_gradients == calls.need).all():
            return demand.resident.peak
        # Not on top of the baseline, which holds a call's graph for as long as its result lives.
        return demand.long_lived + calls.most_at_once(calls.need_without_gradients)

    summary = (
        "A model in eval mode is called with gradients on, so it keeps every layer's output. "
        "Unless you call backward, put this around the call, in the thread that makes it."
    )
    return _saving("with torch.inference_mode():", _saved_with(traffic, pool_peak), summary)


def _saved_with(traffic: Traffic, pool_peak: Callable[[Demand], int]) -> int:
    """How far the service's peak would fall, if no process's pool went above `pool_peak`."""
    total: Ints = traffic.proportional.copy()
    for each in traffic.demands:
        written = each.resident._replace(value=each.resident.value - each.unwritten.value)
        total -= (written.highest(traffic.grid) - pool_peak(each)).clip(0)
    return int(traffic.proportional.max() - total.max())


def _bounded_shape_caches(together: list[WorkerMemory]) -> Saving:
    summary = (
        "Memory outside the pool grew while PyTorch met new input shapes, which it keeps in two "
        "caches. Both need a bound."
    )
    size = sum(each.shape_caches for each in together)
    return _saving(SHAPE_CACHE_SETTINGS, size, summary, least_bytes=0)


def _malloc(together: list[WorkerMemory]) -> Saving:
    free = sum(each.libc_free for each in together if each.libc_free >= _LEAST_SAVING)
    summary = (
        f"After the work, libc still kept {format_size(free)} that had been freed. The pool would "
        "give back as much of that as was in blocks of 64 KiB or more. The peak may not fall."
    )
    return _saving("inferpool run --malloc", 0, summary, most_bytes=free)
