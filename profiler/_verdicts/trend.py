"""Telling steady growth from warming up.

Growth is steady if the floor, the level below which memory never falls again, rises in each of
four successive stretches. Stretches hold equal work, not equal time, so that neither a slow
start nor an idle hour hides or feigns a trend.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from inferpool.profiler._columns import zeros
from inferpool.profiler._model import Profile
from inferpool.profiler._records import Ints
from inferpool.profiler._requests import Requests
from inferpool.profiler._verdicts.finding import MIB, SECOND

STRETCHES = 4
# The share of the work at which the first stretch begins: after warm-up, or late to catch growth
# that sets in late.
_WARM, _LATE = 0.3, 0.7
# Frees after this share of the work may be the program shutting down.
END_OF_WORK = 0.97
# A stretch's growth is capped at this multiple of the median, and must reach this part of it.
_MOST_OF_MEDIAN, _LEAST_OF_MEDIAN = 3, 1 / 5
# Growth whose last stretch is below this part of its first is levelling off.
_LEAST_OF_FIRST = 1 / 3
# A function's locals go when it returns, so what is freed this close to the end was kept to it.
_SHUTDOWN = SECOND // 4
_SHUTDOWN_OF_UNKNOWN_START = SECOND
_LEAST_DIGESTS = 10
# Work counts as loading if it keeps this share of what it allocates, and this many bytes a second.
_LEAST_KEPT_BY_LOADING, _SLOWEST_LOADING = 1 / 5, 10 * MIB


class Window(NamedTuple):
    """The stretches over which growth is judged, as moments, times or rows."""

    warm: int  # the end of warm-up, at or before the first edge
    edges: Ints
    end: int  # floors are taken up to here

    def mapped(self, convert: Callable[[Ints], ArrayLike]) -> Window:
        places = np.asarray(convert(np.array([self.warm, *self.edges, self.end])))
        return Window(int(places[0]), places[1:-1], int(places[-1]))

    def rows_in(self, places: Ints) -> Window:
        """This window as rows of `places`: for each position, the last row that is not after it."""
        return self.mapped(lambda own: (np.searchsorted(places, own, side="right") - 1).clip(0))


def steady_growth(values: Ints, window: Window) -> int:
    """How far the floor of `values` rose, or 0 if it did not do so steadily."""
    floors = floors_of(values, window)
    growth = np.diff(floors)
    median = np.median(growth)
    # A leak in a few requests, which come at random, may leave one stretch nearly empty.
    if growth.min() <= 0 or min(np.sort(growth)[1], growth[-1]) <= _LEAST_OF_MEDIAN * median:
        return 0
    growth = np.minimum(growth, _MOST_OF_MEDIAN * median)
    if growth[-1] < _LEAST_OF_FIRST * growth[0]:
        return 0
    # A rise to a level that memory has reached before, and come down from, is a cycle, not growth.
    earlier = values[window.warm : window.edges[0]]
    return 0 if len(earlier) and earlier.max() >= floors[-2] else int(growth.sum())


def floors_of(values: Ints, window: Window) -> Ints:
    return np.array([values[edge : window.end + 1].min() for edge in window.edges])


def work_windows(profile: Profile, requests: Requests) -> list[Window]:
    """Windows in moments, divided by requests where those are most of the work, else by bytes."""
    blocks = profile.blocks
    if not len(blocks) or loading_ends(profile, requests):
        return []
    allocated = int(blocks.size.sum())
    ends = np.sort(requests.marks.end)
    if len(ends) > STRETCHES:
        unmarked = blocks.size[np.searchsorted(blocks.born, ends[-1], side="right") :]
        if 2 * unmarked.sum() < allocated:
            return _windows(lambda shares: ends[(shares * (len(ends) - 1)).astype(int)], 1, 1)
    windows = _windows(lambda shares: moments_at(profile, shares), 0.92, END_OF_WORK)
    # In a short program the late window would lie inside one request, which may well only grow.
    return windows if allocated >= 20 * int(profile.live.max()) else windows[:1]


def loading_ends(profile: Profile, requests: Requests) -> int:
    """When loading ended, for a process that has been idle since, or else 0.

    Examples are a server's master, and a worker that no request has reached.
    """
    blocks = profile.blocks
    if requests.are_comparable or not len(blocks):
        return 0
    first, last = moments_at(profile, [_WARM, END_OF_WORK])
    seconds, closing = (profile.time[last] - profile.time[first]) / SECOND, shutdown_time(profile)
    if (closing - profile.time[last]) / SECOND < max(seconds, 1):
        return 0
    kept = int(blocks.live_at(moment_of(profile, closing)).size.sum())
    least = max(_LEAST_KEPT_BY_LOADING * int(blocks.size.sum()), _SLOWEST_LOADING * seconds)
    return int(profile.time[last]) if kept >= least else 0


def is_start_overwritten(profile: Profile) -> bool:
    """Whether a flight recording's digests go well back beyond its events."""
    return bool(np.searchsorted(profile.history.time, profile.time[0]) >= _LEAST_DIGESTS)


def history_windows(profile: Profile, requests: Requests) -> list[Window]:
    """Windows in rows of a flight recording's digests."""
    history = profile.history
    if len(history) < _LEAST_DIGESTS:
        return []
    work = np.maximum.accumulate(history.allocated - history.allocated[0])
    by_work = _windows(lambda shares: np.searchsorted(work, shares * work[-1] - 0.5), 1, 1)
    by_time = _windows(lambda shares: (shares * (len(history) - 1)).astype(int), 1, 1)
    last = int(np.searchsorted(history.time, shutdown_time(profile), side="right")) - 1
    loaded = loading_ends(profile, requests)
    windows = [each for each in by_work + by_time if history.time[each.edges[-2]] > loaded]
    return [window._replace(end=max(window.end, last)) for window in windows]


def _windows(
    place_at: Callable[[NDArray[np.float64]], Ints], last: float, end: float
) -> list[Window]:
    places = place_at(np.array([_WARM, end, *spread(_WARM, last), *spread(_LATE, last)]))
    return [Window(int(places[0]), edges, int(places[1])) for edges in np.split(places[2:], 2)]


def spread(start: float, end: float) -> NDArray[np.float64]:
    return np.linspace(start, end, STRETCHES + 1)


def moments_at(profile: Profile, shares: ArrayLike) -> Ints:
    """The moments by which these shares of all bytes had been allocated."""
    allocated = np.cumsum(profile.blocks.size, out=zeros(len(profile.blocks)))
    rows = np.searchsorted(allocated, np.multiply(shares, allocated[-1]).astype(np.int64))
    return np.asarray(profile.blocks.born[rows.clip(max=len(allocated) - 1)])


def shutdown_time(profile: Profile) -> int:
    """When the program began to shut down. Frees after that do not disprove a leak."""
    if profile.exit_time is not None:
        time = profile.exit_time - _SHUTDOWN
    else:
        time = profile.duration - _SHUTDOWN_OF_UNKNOWN_START * (profile.ending == "complete")
    marks = profile.marks
    return max(time, int(marks.end_time[marks.finished].max(initial=0)))


def moment_of(profile: Profile, time: int) -> int:
    return max(int(np.searchsorted(profile.time, time, side="right")) - 1, 0)
