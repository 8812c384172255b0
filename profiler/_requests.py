"""What each marked request needed, and which request a block belongs to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from inferpool._mark_notes import FIRST_NOTE_DEPTH
from inferpool.profiler._model import Blocks, Marks, Profile, Waits
from inferpool.profiler._needs import measure_needs, outermost
from inferpool.profiler._records import Ints

# It takes this many requests to show what a usual one needs.
_ENOUGH_REQUESTS = 3
_NAMES_PER_BATCH = 1 << 12


@dataclass(frozen=True)
class Requests:
    marks: Marks
    peak: Ints  # the pool's live bytes, those of requests that overlap included
    added: Ints  # the peak less the live bytes at the request's beginning
    own: Ints  # the most that its own thread held, or -1 where requests share a thread

    @classmethod
    def measure(cls, profile: Profile, marks: Marks) -> Requests:
        peak = profile.peak_live_between(marks.begin, marks.end)
        own, separate = np.full(len(marks), -1), outermost(marks)
        own[separate] = measure_needs(profile, marks.where(separate))[0]
        return cls(marks, peak, peak - profile.live[marks.begin], own)

    def __len__(self) -> int:
        return len(self.marks)

    @property
    def are_comparable(self) -> bool:
        return len(self) >= _ENOUGH_REQUESTS

    def outlast(self, blocks: Blocks) -> NDArray[np.bool_]:
        """For each block, whether it came and went within one request of its thread."""
        if not self.are_comparable:
            return np.zeros(len(blocks), bool)
        marks = self.marks.where(np.argsort(self.marks.thread, kind="stable"))
        keys = blocks.thread.astype(np.int64) << 38 | blocks.born
        rows = np.searchsorted(marks.thread << 38 | marks.begin, keys) - 1
        is_own = (rows >= 0) & (marks.thread[rows] == blocks.thread)
        return np.asarray(is_own & (blocks.died <= marks.end[rows]))


def split_notes(profile: Profile) -> tuple[Profile, Marks]:
    """Separate the program's own marks from those that the hooks add, such as layers."""
    marks = profile.marks
    is_note = marks.depth >= FIRST_NOTE_DEPTH
    return replace(profile, marks=marks.where(~is_note)), marks.where(is_note)


def find_requests(profile: Profile) -> Requests:
    """The outermost level of marks that repeats: one mark around a whole loop is no request."""
    marks = profile.marks.where(profile.marks.depth < FIRST_NOTE_DEPTH)
    repeating = np.flatnonzero(np.bincount(marks.depth) >= _ENOUGH_REQUESTS)
    depth = repeating[0] if len(repeating) else marks.depth.min(initial=255)
    return Requests.measure(profile, marks.where(marks.depth == depth))


def describe_marks(profile: Profile, moment: int, thread: int, time: int) -> str | None:
    """The marks that `thread` was inside, outermost first.

    A runtime's worker threads have none of their own, and take those of the only thread that has.
    """
    marks = profile.marks
    is_open = (marks.begin_time <= time) & (marks.end_time >= time)
    is_open &= (marks.begin <= moment) & (marks.end >= moment)
    if (marks.thread == thread).any():
        is_open &= marks.thread == thread
    marks = marks.where(is_open)
    if len(np.unique(marks.thread)) != 1:
        return None
    # Coroutines share a thread, so several may be open at one depth: take the latest.
    latest = {depth: row for row, depth in enumerate(marks.depth.tolist())}
    return " > ".join(profile.name_of(marks, latest[depth]) for depth in sorted(latest))


def each_name(profile: Profile, table: Marks | Waits) -> Iterator[str]:
    for first in range(0, len(table), _NAMES_PER_BATCH):
        rows = np.arange(first, min(first + _NAMES_PER_BATCH, len(table)))
        yield from profile.names_of(table.where(rows))
