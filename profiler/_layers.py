"""The PyTorch layer or ONNX Runtime operator in which a block was allocated."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from inferpool._mark_notes import LAYER_DEPTH, OPERATOR_DEPTH
from inferpool.profiler._model import Blocks, Marks, Profile
from inferpool.profiler._recording import RUN_MARK
from inferpool.profiler._records import Ints

# Identifies an ONNX Runtime session: its inputs' names, and how many blocks a run allocates.
_Session = tuple[tuple[str, ...], int]


class Layers:
    def __init__(self, profile: Profile, notes: Marks) -> None:
        self._profile = profile
        self._layers = notes.where(notes.depth == LAYER_DEPTH)
        self._operators = dict(self._read_operators(notes.where(notes.depth == OPERATOR_DEPTH)))
        self._runs: dict[int, tuple[Ints, list[str] | None]] = {}

    def name_at_peak(self, blocks: Blocks) -> str | None:
        """The layer that allocated the last of the blocks that are live at a peak."""
        return self.name_at(int(blocks.born[-1]), int(blocks.thread[-1])) if len(blocks) else None

    def name_at(self, born: int, thread: int) -> str | None:
        """The layer in which `thread` allocated the block at the moment `born`."""
        profile = self._profile
        if (row := _innermost(self._layers, born, thread)) is not None:
            return profile.name_of(self._layers, row)
        if not self._operators or (row := _innermost(profile.marks, born, thread)) is None:
            return None
        if row not in self._runs:
            births, session = self._describe_run(row)
            self._runs[row] = births, self._operators.get(session) if session else None
        births, names = self._runs[row]
        return names[int(np.searchsorted(births, born))] if names else None

    def _describe_run(self, row: int) -> tuple[Ints, _Session | None]:
        marks, blocks = self._profile.marks, self._profile.blocks
        name = self._profile.name_of(marks, row)
        if not name.startswith(RUN_MARK):
            return np.empty(0, np.int64), None
        rows = slice(*np.searchsorted(blocks.born, [marks.begin[row], marks.end[row]], "right"))
        births = blocks.born[rows][blocks.thread[rows] == marks.thread[row]]
        return births, (tuple(word.partition("=")[0] for word in name.split()), len(births))

    def _read_operators(self, notes: Marks) -> Iterator[tuple[_Session, list[str]]]:
        """For each session, the operator behind each allocation of a run, in order.

        Only a session's first run has its operators recorded. Later runs allocate in the same
        order.
        """
        profile, marks = self._profile, self._profile.marks
        starts: dict[int, list[tuple[int, str]]] = {}
        latest: dict[int, int] = {}
        for place, text in enumerate(profile.names_of(notes)):
            time, _, name = text.partition(" ")
            thread, record = int(notes.thread[place]), notes.record[place]
            row = latest.get(thread)
            if row is None or marks.end_time[row] < notes.begin_time[place]:
                earlier = np.flatnonzero((marks.thread == thread) & (marks.record < record))
                if not len(earlier):
                    continue
                row = latest[thread] = int(earlier[-1])
            if time.isdecimal() and len(time) < 20:
                start = int(time) - profile.header.started_unix_ns
                starts.setdefault(row, []).append((start, name))
        for row, operators in starts.items():
            births, session = self._describe_run(row)
            operators.sort()
            times = np.array([time for time, _ in operators], float)
            places = (np.searchsorted(times, profile.time[births], side="right") - 1).clip(0)
            if session:
                yield session, [operators[place][1] for place in places]


def _innermost(marks: Marks, born: int, thread: int) -> int | None:
    last = int(np.searchsorted(marks.begin, born))
    rows = np.flatnonzero((marks.end[:last] >= born) & (marks.thread[:last] == thread))
    return int(rows[-1]) if len(rows) else None
