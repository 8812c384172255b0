"""What the thread of each mark allocated inside it."""

from __future__ import annotations

import numpy as np

from inferpool.profiler._model import Marks, Profile
from inferpool.profiler._records import Ints

_BLOCKS_PER_BATCH = 1 << 18


def outermost(marks: Marks) -> Ints:
    """The rows of those inside no other of their thread, by thread and then by time.

    Coroutines that overlap on one thread cannot be told apart, and are left out.
    """
    rows = np.argsort(marks.thread, kind="stable")
    own = marks.where(rows)
    times = np.unique(np.concatenate([own.begin_time, own.end_time]), return_inverse=True)[1]
    begin, end = own.thread << 38 | times.reshape(2, -1)
    is_first = np.ones(len(rows), bool)
    is_first[1:] = begin[1:] >= np.maximum.accumulate(end)[:-1]
    firsts, group = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    is_beside = ~is_first & (own.depth <= own.depth[firsts][group])
    return rows[np.delete(firsts, group[is_beside])]


def measure_needs(
    profile: Profile, marks: Marks, baseline: Ints | None = None
) -> tuple[Ints, Ints, Ints]:
    """For each mark, the most that its own thread held, its largest block, and what outlived it.

    `marks` are as `outermost` gives them. What they hold is taken off the changes in `baseline`.
    """
    needs, largest, results = np.zeros((3, len(marks)), np.int64)
    blocks = profile.blocks
    keys = marks.thread << 38 | marks.begin
    carried = np.empty((3, 0), np.int64)
    for first in range(0, len(blocks) if len(marks) else 0, _BLOCKS_PER_BATCH):
        rows = slice(first, first + _BLOCKS_PER_BATCH)
        born, thread = blocks.born[rows], blocks.thread[rows].astype(np.int64)
        owner = np.searchsorted(keys, thread << 38 | born) - 1
        is_owned = (owner >= 0) & (marks.thread[owner] == thread) & (born <= marks.end[owner])
        owner, size = owner[is_owned], blocks.size[rows][is_owned]
        ends = np.minimum(blocks.died[rows][is_owned], marks.end[owner] + 1)
        np.maximum.at(largest, owner, size)
        np.add.at(results, owner, size * (ends > marks.end[owner]))
        if baseline is not None:
            baseline[born[is_owned]] -= size
            np.add.at(baseline, ends, size)
        # Blocks that outlive a batch begin again in the next.
        starts = np.append(np.full(carried.shape[1], born[0] - 1), born[is_owned])
        held = np.concatenate([carried, [owner, size, ends]], axis=1)
        owners, changes = np.tile(held[0], 2), np.append(held[1], -held[1])
        order = np.lexsort((np.append(starts, held[2]), owners))
        np.maximum.at(needs, owners[order], np.cumsum(changes[order]))
        carried = held[:, held[2] > born[-1]]
    return needs, largest, results
