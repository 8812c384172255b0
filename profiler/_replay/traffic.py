"""The demand of all a service's processes, added up on one clock."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np

from inferpool.profiler._records import Ints
from inferpool.profiler._replay.demand import Demand, TimedCalls
from inferpool.profiler._replay.steps import Floats, Steps, grid_of


class Traffic:
    """Each curve gives the highest total in each cell of `grid`."""

    def __init__(self, demands: list[Demand]) -> None:
        self.demands = demands
        self.grid = grid_of(curve for each in demands for curve in (each.live, each.process))
        self.live = self._pools(lambda each: each.live)
        self.baseline = self._pools(lambda each: each.baseline)
        self.resident = self._pools(lambda each: each.resident)
        self.proportional = self.sum_of(lambda each: each.proportional)
        self.process = self.sum_of(lambda each: each.process)
        self.most_pools = int(self.while_alive(lambda each: each.live.peak > 0).max())
        self.owner = np.repeat(np.arange(len(demands)), [len(each.calls) for each in demands])
        calls = TimedCalls(
            *(np.concatenate([vars(d.calls)[f.name] for d in demands]) for f in fields(TimedCalls))
        )
        self.calls = replace(calls, thread=self.owner << 32 | calls.thread)

    def name_of_call(self, row: int) -> str:
        demand = self.demands[self.owner[row]]
        size = "x".join(f"{axis:.12g}" for axis in demand.shapes[self.calls.shape[row]])
        return f"{demand.kinds[self.calls.kind[row]].name} {size}".strip()

    def has_unrecorded_master(self) -> bool:
        pids = {each.pid for each in self.demands}
        parents = [each.parent_pid for each in self.demands if each.parent_pid not in pids]
        return len(set(parents)) < len(parents)

    def cells_at(self, times: Floats) -> Ints:
        return np.searchsorted(self.grid, times, side="right") - 1

    def live_up_to(self, most: int) -> Ints:
        """As `live`, had no pool gone above `most`."""
        return self._pools(lambda each: Steps(each.live.time, each.live.value.clip(max=most)))

    def long_lived(self) -> Ints:
        return self._pools(
            lambda each: Steps(each.live.time, each.live.value.clip(max=each.long_lived))
        )

    def anonymous(self) -> Ints:
        """Memory in no file. What forks share counts once."""
        shared = [each.shared_by_forks.highest(self.grid) for each in self.demands]
        return np.asarray(self.sum_of(lambda each: each.private) + np.max(shared, axis=0))

    def while_alive(self, value: Callable[[Demand], int]) -> Ints:
        """The sum of one figure over the processes that run in each cell."""
        return self.sum_of(lambda each: Steps(each.live.time[[0, -1]], np.array([value(each), 0])))

    def charged(self) -> Ints:
        """What a container would be charged, once all of the pools' blocks had been written.

        PSS alone is too low where processes outside the recording map the same pages.
        """
        shared = np.zeros(len(self.grid), np.int64)
        for each in self.demands:
            beyond_private = Steps(each.process.time, each.process.value - each.private.value)
            np.maximum(shared, beyond_private.highest(self.grid), out=shared)
        in_full = np.minimum(self.sum_of(lambda each: each.private) + shared, self.process)
        unwritten = self.sum_of(lambda each: each.unwritten)
        return np.asarray(np.maximum(self.proportional, in_full) + unwritten)

    def sum_of(self, curve: Callable[[Demand], Steps]) -> Ints:
        total = np.zeros(len(self.grid), np.int64)
        for each in self.demands:
            total += curve(each).highest(self.grid)
        return total

    def _pools(self, curve: Callable[[Demand], Steps]) -> Ints:
        """Blocks that a fork shares count once, also when the parent has gone."""
        forks, parents, inherited = np.zeros((3, len(self.grid)), np.int64)
        for each in self.demands:
            held = curve(each).highest(self.grid)
            if each.inherited.peak:
                shared = each.inherited.highest(self.grid)
                forks += (held - shared).clip(0)
                np.maximum(inherited, shared, out=inherited)
            else:
                parents += held
        return np.asarray(forks + np.maximum(parents, inherited))
