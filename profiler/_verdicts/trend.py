"""Telling steady growth from warming up.

Growth is steady if the floor, the level below which memory never falls again, rises in each of
four successive stretches. Stretches hold equal work, not equal time, so that neither a slow
start nor an idle hour hides or feigns a trend.
"""

from __future__ import annotations

import numpy as np

from inferpool.profiler._model import Profile
from inferpool.profiler._records import Ints
from inferpool.profiler._requests import Requests

STRETCHES = 4
# Each stretch must hold this much of the whole growth; an even share is a quarter.
_LEAST_SHARE = 1 / 20
# Where the first stretch begins: after warming up, and late for growth that sets in late.
_STARTS = (0.3, 0.7)
# Frees after this share of the work are the program shutting down.
END_OF_WORK = 0.97


def spread(start: float, end: float) -> np.typing.NDArray[np.float64]:
    return np.linspace(start, end, STRETCHES + 1)


def moments_at(profile: Profile, shares: np.typing.ArrayLike) -> Ints:
    """The moments by which these shares of all bytes had been allocated."""
    allocated = np.cumsum(profile.blocks.size)
    rows = np.searchsorted(allocated, np.multiply(shares, allocated[-1]))
    return np.asarray(profile.blocks.born[rows])


def work_windows(profile: Profile, requests: Requests) -> list[Ints]:
    """For each window to try, the edges of its stretches and then the moment it is judged at."""
    blocks = profile.blocks
    if not len(blocks):
        return []
    allocated = int(blocks.size.sum())
    ends = np.sort(requests.marks.end)
    if len(ends) > STRETCHES and 2 * blocks.size[blocks.born > ends[-1]].sum() < allocated:
        picks = (spread(start, 1) * (len(ends) - 1) for start in _STARTS)
        return [np.append(ends[pick.astype(int)], ends[-1]) for pick in picks]
    # In a short program the late window would lie inside one request, which may well only grow.
    starts = _STARTS if allocated >= 20 * int(profile.live.max()) else _STARTS[:1]
    return [moments_at(profile, [*spread(start, 0.92), END_OF_WORK]) for start in starts]


def floor_growth(values: Ints, window: Ints) -> Ints:
    """How far the floor of `values` rose in each stretch of `window`, which indexes them."""
    return np.diff([values[edge : window[-1] + 1].min() for edge in window[:-1]])


def is_steady(growth: Ints) -> bool:
    return bool(growth.min() > 0 and growth.min() >= _LEAST_SHARE * growth.sum())
