"""Matching frees to allocations by address, a chunk of events at a time."""

from __future__ import annotations

import numpy as np

from inferpool.profiler._columns import zeros
from inferpool.profiler._model import NEVER, Blocks
from inferpool.profiler._records import Ints, Kind, Records, kinds_of


class Pairing:
    """Builds the blocks and the curve of live bytes. Only live blocks carry over between chunks."""

    def __init__(self, max_events: int, prior_live: int, start: int = 0) -> None:
        # Sized for the worst case: pages that are never written cost nothing.
        self._time = zeros(max_events + 1, np.int64)
        self._live = zeros(max_events + 1, np.int64)
        self._blocks = Blocks(
            born=zeros(max_events, np.int64),
            died=zeros(max_events, np.int64),
            size=zeros(max_events, np.int64),
            thread=zeros(max_events, np.uint32),
            label=zeros(max_events, np.uint32),
        )
        self._time[0] = start
        self._live[0] = self._prior_live = prior_live
        self._live_addresses = self._live_rows = np.empty(0, np.int64)
        self._block_count = 0
        self.moment = 0

    def add(self, events: Records) -> None:
        allocates = kinds_of(events) == Kind.ALLOCATE
        rows = np.full(len(events), -1)
        rows[allocates] = self._add_blocks(events[allocates], np.flatnonzero(allocates))
        ended_rows, enders = self._match(events["a"], rows)
        self._blocks.died[ended_rows] = self.moment + 1 + enders

        change = np.where(allocates, events["b"], 0)
        change[enders] -= self._blocks.size[ended_rows]
        frees_prior = ~allocates
        frees_prior[enders] = False
        change[frees_prior] = -self._take_from_prior(events["b"][frees_prior])

        moments = slice(self.moment + 1, self.moment + 1 + len(events))
        self._time[moments] = events["time"]
        self._live[moments] = self._live[self.moment] + np.cumsum(change)
        self.moment += len(events)

    def result(self) -> tuple[Ints, Ints, Blocks]:
        """The time and the live bytes of each moment, and the blocks."""
        columns = (column[: self._block_count] for column in vars(self._blocks).values())
        return self._time[: self.moment + 1], self._live[: self.moment + 1], Blocks(*columns)

    def _add_blocks(self, allocations: Records, positions: Ints) -> Ints:
        rows = slice(self._block_count, self._block_count + len(allocations))
        self._blocks.born[rows] = self.moment + 1 + positions
        self._blocks.died[rows] = NEVER
        self._blocks.size[rows] = allocations["b"]
        self._blocks.thread[rows] = allocations["head"] >> 8
        self._blocks.label[rows] = allocations["label"]
        self._block_count = rows.stop
        return np.arange(rows.start, rows.stop)

    def _match(self, addresses: Ints, rows: Ints) -> tuple[Ints, Ints]:
        """The blocks that this chunk ends, and the position of the event that ends each.

        A block is ended by the next event at its address.
        """
        carried = len(self._live_rows)
        addresses = np.concatenate([self._live_addresses, addresses])
        order = np.argsort(addresses, kind="stable")
        addresses, rows = addresses[order], np.concatenate([self._live_rows, rows])[order]
        followed = np.zeros(len(rows), bool)
        followed[:-1] = addresses[1:] == addresses[:-1]
        stays = (rows >= 0) & ~followed
        self._live_addresses, self._live_rows = addresses[stays], rows[stays]
        ended = np.flatnonzero((rows >= 0) & followed)
        return rows[ended], order[ended + 1] - carried

    def _take_from_prior(self, capacities: Ints) -> Ints:
        """The bytes that each free of a block older than the recording takes off the live count.

        Only such a block's capacity is known, which may exceed its size, so the total is capped.
        """
        taken = np.minimum(np.cumsum(capacities), self._prior_live)
        self._prior_live -= int(taken[-1]) if len(taken) else 0
        return np.diff(taken, prepend=0)
