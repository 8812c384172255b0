"""Curves of several processes on one clock, at a size that does not grow with the recording."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferpool.profiler._model import Profile
from inferpool.profiler._records import Ints
from inferpool.profiler._verdicts.finding import SECOND

Floats = NDArray[np.float64]

_MOST_STEPS = 20_000
_SHORTEST_LIFE = 1e-3


class Steps(NamedTuple):
    """Each value holds from its time until the next. Before and after the process there is 0."""

    time: Floats  # seconds since 1970
    value: Ints

    @property
    def peak(self) -> int:
        return int(self.value.max())

    def at(self, times: Floats) -> Ints:
        rows = np.searchsorted(self.time, times, side="right") - 1
        return np.where(rows >= 0, self.value[rows], 0)

    def highest(self, grid: Floats) -> Ints:
        """The most in each cell, which lasts from one time of `grid` to the next."""
        values = self.at(grid)
        np.maximum.at(values, np.searchsorted(grid, self.time, side="right") - 1, self.value)
        return values


def clock_of(profile: Profile, times: Ints) -> Floats:
    return profile.header.started_unix_ns / SECOND + times / SECOND


def steps_of(profile: Profile, times: Ints, values: Ints) -> Steps:
    """A long curve is cut into equal parts, and each keeps its highest value."""
    starts = np.arange(0, len(values), max(-(-len(values) // _MOST_STEPS), 1))
    end = clock_of(profile, np.array([profile.duration])) + _SHORTEST_LIFE
    return Steps(
        np.append(clock_of(profile, times[starts]), end),
        np.append(np.maximum.reduceat(values, starts), 0),
    )


def grid_of(curves: Iterable[Steps]) -> Floats:
    """Times that divide the curves into cells. Cells are shortest where the curves change most."""
    times = np.unique(np.concatenate([curve.time for curve in curves]))
    return times[:: -(-len(times) // _MOST_STEPS)]
