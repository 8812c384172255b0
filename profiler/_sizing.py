"""What the recorded traffic would do in a container of a given size, under `--memory`."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from inferpool.profiler._records import Ints
from inferpool.profiler._replay.demand import Demand
from inferpool.profiler._replay.queue import (
    DEFAULT_TIMEOUT_SECONDS,
    LONG_TIMEOUT_SECONDS,
    Outcome,
    replay_calls,
)
from inferpool.profiler._replay.traffic import Traffic
from inferpool.profiler._verdicts.finding import MIB

STEP = 16 * MIB
# A size is this far above what is predicted. That covers the core's own margin, which is a
# twentieth and at least 16 MiB, and the differences between one run and the next.
_HEADROOM, _LEAST_HEADROOM = 1.1, 24 * MIB
_CORE_MARGIN_SHARE, _LEAST_CORE_MARGIN = 20, 16 * MIB
_PIECES_IN_ROOM = 4
_FEWEST_ROWS = 2
# A server's master that imports no runtime writes no profile, but `--memory` counts it.
_MASTER_BYTES = 32 * MIB
_ROOM_BESIDE_SPILLING = 32 * MIB  # so that small blocks do not each cost a file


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
    pool_limit: int  # what is safely left to all pools
    room: int  # what is safely left to requests
    settings: dict[str, str]  # those whose defaults will not do
    pieces: Ints  # of each call
    outcome: Outcome


class Sizing:
    """Figures are bytes of all processes together. `saved` comes off what is outside requests."""

    def __init__(self, traffic: Traffic, saved: int = 0) -> None:
        self.traffic, calls, demands = traffic, traffic.calls, traffic.demands
        charged = traffic.charged() + _MASTER_BYTES * traffic.has_unrecorded_master()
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
        self.least_needs = calls.need_in(count_pieces(calls.need, calls.rows, 0))
        unspillable = int((self.outside + traffic.long_lived()).max()) + unseen - saved
        self.least_size_with_spilling = size_for(unspillable + _ROOM_BESIDE_SPILLING)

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
        pieces, settings = np.ones_like(calls.rows), {}
        if size < self.ample_size:
            # With `auto`, a little more room would let a call run whole, and hold up the others.
            piece_mib = max(room // _PIECES_IN_ROOM // MIB, 1)
            pieces = count_pieces(calls.need, calls.rows, piece_mib * MIB)
            if (pieces > 1).any():
                settings["split"] = f"{piece_mib}MiB"
        for timeout in DEFAULT_TIMEOUT_SECONDS, LONG_TIMEOUT_SECONDS:
            if (outcome := replay_calls(calls, pieces, room, timeout)).is_served:
                break
        if not outcome.is_served and size >= self.ample_size:
            timeout = 0  # there is room to run as recorded, with no waiting
            outcome = Outcome(True, np.zeros(len(calls)), calls.most_at_once(calls.need))
        if timeout != DEFAULT_TIMEOUT_SECONDS:
            settings["wait"] = f"{timeout}s"
        return Plan(size, *self.shares_of(size), settings, pieces, outcome)

    def shares_of(self, size: int) -> tuple[int, int]:
        """What `size` safely leaves to all pools, and to requests."""
        room = usable(size) - self.fixed_at_work
        return max(room + self._baseline, 0), max(room, 0)

    def fits(self, size: int) -> bool:
        is_possible = size >= self.least_size
        return size >= self.ample_size or (is_possible and self.plan(size).outcome.is_served)

    def smallest_size(self) -> int:
        """By bisection. Waits mostly shorten as the size grows, and the answer always fits."""
        low, high = self.least_size, self.ample_size
        size = low
        while low < high:
            low, high = (low, size) if self.fits(size) else (size + STEP, high)
            size = (low + high) // 2 // STEP * STEP
        return high


def _pinned(demand: Demand) -> int:
    """How far the resident peak exceeded the live peak, as where small blocks pin their pages."""
    return 0 if demand.prealloc else max(demand.resident.peak - demand.live.peak, 0)
