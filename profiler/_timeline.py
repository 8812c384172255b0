"""Memory over time, thinned to what a browser draws quickly, with every peak kept."""

from __future__ import annotations

import numpy as np

from inferpool.profiler._header import NO_LIMIT
from inferpool.profiler._model import Profile
from inferpool.profiler._records import Ints
from inferpool.profiler._report import Data
from inferpool.profiler._verdicts.finding import MIB, SECOND

_BUCKETS = 10_000


def build_timeline(profile: Profile) -> dict[str, Data]:
    """Each curve as seconds (x) and MiB (y)."""
    samples, end = profile.samples, profile.duration
    # A sample can miss the latest allocations, so raise it to the live bytes, which are resident.
    resident = np.maximum(samples.resident, profile.live[samples.moment])
    earlier = profile.history.where(profile.history.time < profile.time[0])
    swings = np.column_stack([earlier.most_live, earlier.least_live]).ravel()
    curves = {
        "live": _curve(profile.time, profile.live, end, earlier.time.repeat(2), swings),
        "resident": _curve(samples.time, resident, end, earlier.time, earlier.resident),
        "process": _curve(samples.time, samples.process, end, earlier.time, earlier.process),
    }
    if any(limit for _, limit in profile.limits):
        steps = [*profile.limits, (end, profile.limits[-1][1])]
        curves["limit"] = {
            "x": [time / SECOND for time, _ in steps],
            "y": [limit and limit / MIB for _, limit in steps],
        }
    if (container := profile.header.container_limit_bytes) != NO_LIMIT:
        curves["container limit"] = {"x": [0, end / SECOND], "y": [container / MIB] * 2}
    return curves


def thin(values: Ints, buckets: int = _BUCKETS) -> Ints:
    """The rows of the lowest, the highest and the last value in each of so many equal parts."""
    width = -(-len(values) // buckets)
    if width <= 3:
        return np.arange(len(values))
    whole = len(values) // width * width
    parts, starts = values[:whole].reshape(-1, width), np.arange(0, whole, width)
    picks = [starts + parts.argmin(axis=1), starts + parts.argmax(axis=1), starts + width - 1]
    return np.unique(np.concatenate([[0], *picks, np.arange(whole, len(values))]))


def _curve(times: Ints, sizes: Ints, end: int, earlier_times: Ints, earlier_sizes: Ints) -> Data:
    rows = thin(sizes)
    seconds = np.concatenate([earlier_times, times[rows], [end] if len(rows) else []]) / SECOND
    mebibytes = np.concatenate([earlier_sizes, sizes[rows], sizes[-1:]]) / MIB
    return {"x": seconds.round(6).tolist(), "y": mebibytes.round(3).tolist()}
