"""The work that could wait for its turn under a limit, and what each piece of it needed."""

from __future__ import annotations

import math
from array import array
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inferpool._mark_notes import REQUEST_DEPTH
from inferpool.profiler._marking import CALL_MARK
from inferpool.profiler._model import Marks, Profile, Table
from inferpool.profiler._recording import RUN_MARK
from inferpool.profiler._records import Ints
from inferpool.profiler._requests import each_name

_BLOCKS_PER_BATCH = 1 << 18


@dataclass(frozen=True)
class Calls(Table):
    """Marks that are requests: explicit ones, ONNX Runtime's runs and calls of PyTorch models."""

    row: Ints  # among the profile's marks
    kind: Ints
    shape: Ints

    def outermost(self, marks: Marks) -> Calls:
        return self.where(outermost(marks.where(self.row)))


@dataclass(frozen=True)
class Work:
    calls: Calls
    kinds: list[str]  # names without sizes
    shapes: list[tuple[float, ...]]  # of the largest input, or (size,), or () if there is none
    is_explicit: NDArray[np.bool_]  # for each kind


def find_work(profile: Profile, notes: Marks) -> Work:
    marks, sizes = profile.marks, _sizes_by_row(profile, notes)
    kinds: dict[tuple[str, bool], int] = {}
    shapes: dict[tuple[float, ...], int] = {}
    found = array("q")
    for row, name in enumerate(each_name(profile, marks)):
        if row in sizes:
            kind, shape = name, sizes[row]
        elif name.startswith((RUN_MARK, CALL_MARK)):
            kind, shape = _read_shapes(name)
        else:
            continue
        number = kinds.setdefault((kind, row in sizes), len(kinds))
        found.extend((row, number, shapes.setdefault(shape, len(shapes))))
    return Work(
        Calls(*np.array(found, np.int64).reshape(-1, 3).T),
        [name for name, _ in kinds],
        list(shapes),
        np.array([is_explicit for _, is_explicit in kinds], bool),
    )


def _sizes_by_row(profile: Profile, notes: Marks) -> dict[int, tuple[float, ...]]:
    """A note is about the next mark of its thread."""
    marks, notes = profile.marks, notes.where(notes.depth == REQUEST_DEPTH)
    keys = marks.thread << 38 | marks.record
    order = np.argsort(keys)
    places = np.searchsorted(keys[order], notes.thread << 38 | notes.record)
    notes, rows = notes.where(places < len(order)), order[places[places < len(order)]]
    is_followed = marks.thread[rows] == notes.thread
    texts = profile.names_of(notes.where(is_followed))
    return dict(zip(rows[is_followed].tolist(), map(_read_size, texts), strict=True))


def _read_size(text: str) -> tuple[float, ...]:
    try:
        size = float(text)
    except ValueError:
        return ()
    return (size,) if 0 < size < 2**63 else ()


def _read_shapes(name: str) -> tuple[str, tuple[float, ...]]:
    """From "torch call Bert ids=8x128 mask=8x128": "torch call Bert (ids, mask)" and (8, 128)."""
    largest: tuple[float, ...] = ()
    words, inputs, most = [], [], 0.0
    for word in name.split(" "):
        label, is_input, lengths = word.rpartition("=")
        if not is_input:
            words.append(word)
            continue
        inputs.append(label)
        axes = lengths.split("x")
        if len(axes) <= 8 and all(axis.isdecimal() and len(axis) < 13 for axis in axes):
            shape = tuple(map(float, axes))
            if (elements := math.prod(shape)) > most:
                largest, most = shape, elements
    named = [label for label in dict.fromkeys(inputs) if not label.isdecimal()]
    return " ".join(words) + (f" ({', '.join(named)})" if named else ""), largest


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


def measure_needs(profile: Profile, marks: Marks, standing: Ints | None = None) -> Ints:
    """The most that each mark's own thread had allocated in it and not yet freed.

    `marks` are as `outermost` gives them. What they hold is taken off the changes in `standing`.
    """
    needs = np.zeros(len(marks), np.int64)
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
        if standing is not None:
            standing[born[is_owned]] -= size
            np.add.at(standing, ends, size)
        # Blocks that outlive a batch begin again in the next.
        starts = np.append(np.full(carried.shape[1], born[0] - 1), born[is_owned])
        held = np.concatenate([carried, [owner, size, ends]], axis=1)
        owners, changes = np.tile(held[0], 2), np.append(held[1], -held[1])
        order = np.lexsort((np.append(starts, held[2]), owners))
        np.maximum.at(needs, owners[order], np.cumsum(changes[order]))
        carried = held[:, held[2] > born[-1]]
    return needs
