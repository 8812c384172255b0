"""A process that grows where the pool has no say."""

from __future__ import annotations

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._model import Profile
from inferpool.profiler._records import Ints
from inferpool.profiler._requests import Requests
from inferpool.profiler._verdicts.finding import MIB, SECOND, Finding
from inferpool.profiler._verdicts.trend import (
    END_OF_WORK,
    floor_growth,
    is_steady,
    moments_at,
    spread,
    work_windows,
)

_LEAST_GROWTH = 16 * MIB
_LEAST_SHARE_OF_PROCESS = 0.03

_USUAL_SUSPECTS = [
    "Python objects that pile up (results, logs, caches, NumPy arrays under 64 KiB): "
    "tracemalloc and memray show them.",
    "Libraries with heaps of their own: tokenizers, image and audio decoders, Arrow, gRPC.",
    "Caches that grow with every new input shape: oneDNN's (ONEDNN_PRIMITIVE_CACHE_CAPACITY), "
    "tf.function and torch.compile. Pad inputs to a few shapes.",
    "glibc's heaps, one for each thread: try MALLOC_ARENA_MAX=2.",
    "Sessions or models made for each request, or a runtime that is not on the pool "
    "(`inferpool doctor`).",
]


def find_outside_growth(profile: Profile, requests: Requests) -> Finding | None:
    samples = profile.samples
    if not len(samples):
        return None
    windows = [profile.time[moments] for moments in work_windows(profile, requests)]
    least = max(_LEAST_GROWTH, _LEAST_SHARE_OF_PROCESS * samples.process.max())
    for times in windows + _windows_after_work(profile):
        if np.count_nonzero(np.diff(np.searchsorted(profile.import_times, times[:-1]))) > 1:
            continue  # Python was importing in several stretches: it is still starting up
        rows = np.maximum(np.searchsorted(samples.time, times, side="right") - 1, 0)
        growth = floor_growth(samples.process - samples.resident, rows)
        # The pool counts blocks that were never written to; dropping those is no growth.
        total = int(min(growth.sum(), floor_growth(samples.process, rows).sum()))
        if is_steady(growth) and total >= least:
            return Finding(
                kind="outside_growth",
                title="Growth outside the pool",
                summary=f"The process grew steadily, by {format_size(total)} in "
                f"{(times[-2] - times[0]) / SECOND:.3g} s after warming up, in memory that is "
                "not the pool's: this allocator will not help. The usual suspects follow.",
                advice=_USUAL_SUSPECTS,
                size=total,
            )
    return None


def _windows_after_work(profile: Profile) -> list[Ints]:
    """By the clock, if the pool is idle for much of the time: there is no work to measure by."""
    idle = int(profile.time[moments_at(profile, END_OF_WORK)]) if len(profile.blocks) else 0
    shares = np.append(spread(0.1, 0.8), 0.85)
    return [
        (start + (profile.duration - start) * shares).astype(np.int64)
        for start in (idle, int(profile.import_times.max(initial=idle)))
        if profile.duration - start >= SECOND // 4
    ]
