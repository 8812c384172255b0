"""What the recorded traffic would do in a container of a given size, under `--memory`."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from inferpool.profiler._records import Ints
from inferpool.profiler._replay.demand import Demand
from inferpool.profiler._replay.queue import Outcome, replay_calls
from inferpool.profiler._replay.traffic import Traffic
from inferpool.profiler._verdicts.finding import MIB

STEP = 16 * MIB
# A size is this far above what is predicted. That covers the core's own margin, which is a
# twentieth and at least 16 MiB, and the differences between one run and the next.
_HEADROOM, _LEAST_HEADROOM = 1.1, 24 * MIB
_CORE_MARGIN_SHARE, _LEAST_CORE_MARGIN = 20, 16 * MIB
_FEWEST_ROWS = 2


def size_for(predicted: float) -> int:
    return math.ceil(max(predicted * _HEADROOM, predicted + _LEAST_HEADROOM) / STEP) * STEP


def usable(size: int) -> int:
    return max(int(min(size / _HEADROOM, size - _LEAST_HEADROOM)), 0)


def count_pieces(need: Ints, rows: Ints, piece_bytes: int) -> Ints:
    """Into how many pieces the hooks split each call, so that a piece needs `piece_bytes`."""
    fitting = np.maximum(piece_bytes // np.maximum(need // rows, 1), _FEWEST_ROWS)
    return np.asarray(np.minimum(-(-rows // fitting), rows // _FEWEST_ROWS).clip(1))


class Plan(NamedTuple):
    size: int
    room: int  # what is safely left to requests
    pool_limit: int  # what is safely left to all pools
    pieces: Ints  # of each call
    outcome: Outcome


class Sizing:
    """Figures are bytes of all processes together. `saved` comes off what is outside requests."""

    def __init__(self, traffic: Traffic, saved: int = 0) -> None:
        self.traffic, calls, demands = traffic, traffic.calls, traffic.demands
        charged = traffic.charged()
        self.outside = (charged - traffic.resident).clip(0)
        unseen = max(each.unsampled + each.most_live - each.live.peak for each in demands)
        with_live = int((self.outside + traffic.live).max())
        pinned = int(traffic.while_alive(_pinned).max())
        # The peak as recorded, without the cache, which a limit would drop.
        self.peak = min(with_live + pinned, max(with_live, int(charged.max()))) + unseen - saved
        fixed = self.outside + traffic.baseline - saved
        # The most that was in use outside requests, which cannot be made to wait.
        self.fixed_peak = min(int(fixed.max()) + unseen, self.peak)
        first, last = 0, len(fixed)
        if len(calls):
            first, last = traffic.cells_at(np.array([calls.begin.min(), calls.end.max()]))
        at_work = int(fixed[first : last + 1].max())
        self.fixed_at_work = min(at_work, self.peak - int(calls.need.max(initial=0)))
        self._baseline = int(traffic.baseline[first : last + 1].max())
        self.least_needs = calls.need // count_pieces(calls.need, calls.rows, 0)

    @property
    def ample_size(self) -> int:
        return size_for(self.peak)

    @property
    def least_size(self) -> int:
        """For one request at a time, however long the others wait."""
        largest = int(self.least_needs.max(initial=0))
        return size_for(max(self.fixed_peak, self.fixed_at_work + largest))

    def plan(self, size: int) -> Plan:
        calls = self.traffic.calls
        margin = max(size // _CORE_MARGIN_SHARE, _LEAST_CORE_MARGIN)
        room = max(size - margin - self.fixed_at_work, MIB)
        # Only a call that is too large is split, and its pieces leave half of the room free.
        pieces = np.where(calls.need > room, count_pieces(calls.need, calls.rows, room // 2), 1)
        pool_limit, safe_room = self.shares_of(size)
        return Plan(size, safe_room, pool_limit, pieces, replay_calls(calls, pieces, room))

    def shares_of(self, size: int) -> tuple[int, int]:
        """What `size` safely leaves to all pools, and to requests."""
        room = usable(size) - self.fixed_at_work
        return max(room + self._baseline, 0), max(room, 0)

    def fits(self, size: int) -> bool:
        is_possible = size >= self.least_size
        return size >= self.ample_size or (is_possible and self.plan(size).outcome.is_served)

    def smallest_size(self) -> int:
        """By bisection, since waits shorten as the size grows."""
        low, high = self.least_size, self.ample_size
        size = low
        while low < high:
            low, high = (low, size) if self.fits(size) else (size + STEP, high)
            size = (low + high) // 2 // STEP * STEP
        return high


def _pinned(demand: Demand) -> int:
    """How far the resident peak exceeded the live peak, as where small blocks pin their pages."""
    return 0 if demand.prealloc else max(demand.resident.peak - demand.live.peak, 0)
