"""Replaying recorded traffic under a limit: who waits, who is refused, and the pools' peak.

It follows the rules of docs/requests.md, in simulated time. Each request takes as long as it did.
"""

from __future__ import annotations

import heapq
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferpool.profiler._replay.demand import NOBODY, OTHER_WORKERS, Demand
from inferpool.profiler._replay.steps import Floats
from inferpool.profiler._replay.traffic import Traffic

# What admission adds to a need that it has measured.
_MARGIN = 1.05
_LEAST_WAIT = 1e-3


class Limits(NamedTuple):
    own: int
    shared: int | None

    @property
    def total(self) -> int:
        return self.shared or self.own


class Outcome(NamedTuple):
    peak_live: int  # of all pools together
    waits: int
    longest_wait: float
    refusals: int


def try_limits(traffic: Traffic, limits: Limits) -> Outcome:
    calls = traffic.calls
    together = traffic.baseline[traffic.cells_at(calls.begin)] if limits.shared else calls.baseline
    is_refused = calls.baseline + calls.need > limits.own
    is_refused |= together + calls.need > limits.total
    waits, promised = _simulate_waits(traffic, limits, together)
    waits = waits[waits >= _LEAST_WAIT]
    peak = int(traffic.live_up_to(limits.own).max())
    if len(waits):
        # Requests seldom peak at the same instant, so their sum is an upper bound.
        peak = min(peak, int(max((together + promised).max(), traffic.baseline.max())))
    refusals = sum(
        _count_refused(demand, limits, demand.calls.begin[is_refused[traffic.owner == number]])
        for number, demand in enumerate(traffic.demands)
    )
    refusals = max(refusals, int(_crossings(traffic.baseline > limits.total).sum()))
    return Outcome(min(peak, limits.total), len(waits), float(waits.max(initial=0)), refusals)


def _crossings(is_over: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(is_over & np.diff(is_over, prepend=False))


def _count_refused(demand: Demand, limits: Limits, refused_begins: Floats) -> int:
    """Requests where there are marks, and otherwise each climb past the limit."""
    climbs = demand.baseline.time[_crossings(demand.baseline.value > limits.own)]
    again = demand.refused_at[demand.refused_need > limits.own]
    times = np.concatenate([refused_begins, climbs, again])
    if len(demand.request_begins):
        return len(np.unique(np.searchsorted(demand.request_begins, times, side="right")))
    return len(times)


def _simulate_waits(traffic: Traffic, limits: Limits, together: NDArray[np.int64]) -> Floats:
    """For each request, how long it waits, and the summed needs of those running once it starts."""
    calls, owners = traffic.calls, traffic.owner
    results = np.array([np.zeros(len(calls)), calls.need])
    order = np.argsort(calls.arrival)
    if (calls.arrival[order][1:] >= (calls.begin + calls.seconds)[order][:-1]).all():
        return results
    has_next = np.append((np.diff(calls.thread) == 0) & (np.diff(owners) == 0), False)
    coming = [(float(calls.arrival[row]), row) for row in np.flatnonzero(~np.roll(has_next, 1))]
    heapq.heapify(coming)
    queue = _Queue()
    while coming:
        arrival, row = heapq.heappop(coming)
        request = _RunningRequest(
            int(owners[row]), int(calls.need[row]), int(calls.may_overlap[row])
        )
        own_room = (limits.own - int(calls.baseline[row])) / _MARGIN
        total_room = (limits.total - int(together[row])) / _MARGIN
        start = queue.admit(request, arrival, float(calls.seconds[row]), own_room, total_room)
        results[:, row] = start - arrival, sum(each.need for _, each in queue.running)
        if has_next[row]:
            next_arrival = max(calls.arrival[row + 1], start + calls.seconds[row])
            heapq.heappush(coming, (float(next_arrival), row + 1))
    return results


class _RunningRequest(NamedTuple):
    owner: int
    need: int
    may_overlap: int


class _Queue:
    """First come, first served."""

    def __init__(self) -> None:
        self.running: list[tuple[float, _RunningRequest]] = []  # a heap, by when each ends
        self._now = 0.0

    def admit(
        self,
        request: _RunningRequest,
        arrival: float,
        seconds: float,
        own_room: float,
        total_room: float,
    ) -> float:
        """The time at which the request starts."""
        running, now = self.running, max(self._now, arrival)
        while running and (running[0][0] <= now or not self._fits(request, own_room, total_room)):
            now = max(now, heapq.heappop(running)[0])
        heapq.heappush(running, (now + seconds, request))
        self._now = now
        return now

    def _fits(self, request: _RunningRequest, own_room: float, total_room: float) -> bool:
        own = total = request.need
        for _, other in self.running:
            is_own = other.owner == request.owner
            may_overlap = max(other.may_overlap, request.may_overlap)
            if may_overlap == NOBODY or (is_own and may_overlap == OTHER_WORKERS):
                return False
            own, total = own + other.need * is_own, total + other.need
        return own <= own_room and total <= total_room
