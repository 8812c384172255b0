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
    turns = traffic.turns
    together = traffic.standing[traffic.cells_at(turns.begin)] if limits.shared else turns.standing
    is_refused = turns.standing + turns.need > limits.own
    is_refused |= together + turns.need > limits.total
    waits, promised = _take_turns(traffic, limits, together)
    waits = waits[waits >= _LEAST_WAIT]
    peak = int(traffic.live_up_to(limits.own).max())
    if len(waits):
        # Requests seldom peak at the same instant, so their sum is an upper bound.
        peak = min(peak, int(max((together + promised).max(), traffic.standing.max())))
    refusals = sum(
        _count_refused(demand, limits, demand.turns.begin[is_refused[traffic.owner == number]])
        for number, demand in enumerate(traffic.demands)
    )
    refusals = max(refusals, int(_crossings(traffic.standing > limits.total).sum()))
    return Outcome(min(peak, limits.total), len(waits), float(waits.max(initial=0)), refusals)


def _crossings(is_over: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(is_over & np.diff(is_over, prepend=False))


def _count_refused(demand: Demand, limits: Limits, refused_turns: Floats) -> int:
    """Requests where there are marks, and otherwise each climb past the limit."""
    climbs = demand.standing.time[_crossings(demand.standing.value > limits.own)]
    again = demand.refused_at[demand.refused_need > limits.own]
    times = np.concatenate([refused_turns, climbs, again])
    if len(demand.request_begins):
        return len(np.unique(np.searchsorted(demand.request_begins, times, side="right")))
    return len(times)


def _take_turns(traffic: Traffic, limits: Limits, together: NDArray[np.int64]) -> Floats:
    """For each turn, how long it waits, and the needs under way once it has started."""
    turns, owners = traffic.turns, traffic.owner
    results = np.array([np.zeros(len(turns)), turns.need])
    order = np.argsort(turns.arrival)
    if (turns.arrival[order][1:] >= (turns.begin + turns.seconds)[order][:-1]).all():
        return results
    has_next = np.append((np.diff(turns.thread) == 0) & (np.diff(owners) == 0), False)
    coming = [(float(turns.arrival[row]), row) for row in np.flatnonzero(~np.roll(has_next, 1))]
    heapq.heapify(coming)
    gate = _Gate()
    while coming:
        arrival, row = heapq.heappop(coming)
        seat = _Seat(int(owners[row]), int(turns.need[row]), int(turns.company[row]))
        own_room = (limits.own - int(turns.standing[row])) / _MARGIN
        total_room = (limits.total - int(together[row])) / _MARGIN
        start = gate.admit(seat, arrival, float(turns.seconds[row]), own_room, total_room)
        results[:, row] = start - arrival, sum(each.need for _, each in gate.running)
        if has_next[row]:
            next_arrival = max(turns.arrival[row + 1], start + turns.seconds[row])
            heapq.heappush(coming, (float(next_arrival), row + 1))
    return results


class _Seat(NamedTuple):
    owner: int
    need: int
    company: int


class _Gate:
    """First come, first served."""

    def __init__(self) -> None:
        self.running: list[tuple[float, _Seat]] = []  # a heap, by when each ends
        self._now = 0.0

    def admit(
        self, seat: _Seat, arrival: float, seconds: float, own_room: float, total_room: float
    ) -> float:
        """Returns when it starts."""
        running, now = self.running, max(self._now, arrival)
        while running and (running[0][0] <= now or not self._fits(seat, own_room, total_room)):
            now = max(now, heapq.heappop(running)[0])
        heapq.heappush(running, (now + seconds, seat))
        self._now = now
        return now

    def _fits(self, seat: _Seat, own_room: float, total_room: float) -> bool:
        own = total = seat.need
        for _, other in self.running:
            is_own, company = other.owner == seat.owner, max(other.company, seat.company)
            if company == NOBODY or (is_own and company == OTHER_WORKERS):
                return False
            own, total = own + other.need * is_own, total + other.need
        return own <= own_room and total <= total_room
