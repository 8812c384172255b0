"""The calls that could wait for room under a limit, and what the hooks have noted about them."""

from __future__ import annotations

import math
from array import array
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from inferpool._mark_notes import CALL_DEPTH, MODEL_DEPTH, REQUEST_DEPTH
from inferpool.profiler._marking import CALL_MARK, GRADIENTS, SPLITTABLE
from inferpool.profiler._model import Marks, Profile, Table
from inferpool.profiler._needs import outermost
from inferpool.profiler._recording import RUN_MARK
from inferpool.profiler._records import Ints
from inferpool.profiler._requests import each_name

_MOST_DROPPED_AT_ONCE = 64


class CallKind(NamedTuple):
    """A model, or the name of an explicit request."""

    name: str  # without sizes
    is_explicit: bool
    model_bytes: int  # tells models of one name apart; 0 if it is not known
    has_gradients: bool


@dataclass(frozen=True)
class Calls(Table):
    """Marks that are requests: explicit ones, ONNX Runtime's runs and calls of PyTorch models."""

    row: Ints  # among the profile's marks
    kind: Ints
    shape: Ints
    rows: Ints  # those of its batch if that can be split, or else 1

    def outermost(self, marks: Marks) -> Calls:
        return self.where(outermost(marks.where(self.row)))


@dataclass(frozen=True)
class Work:
    calls: Calls
    kinds: list[CallKind]
    shapes: list[tuple[float, ...]]  # of the largest input, or (size,), or () if there is none


def find_work(profile: Profile, notes: Marks) -> Work:
    sizes = _notes_by_row(profile, notes.where(notes.depth == REQUEST_DEPTH))
    traits = _notes_by_row(profile, notes.where(notes.depth == CALL_DEPTH))
    kinds: dict[CallKind, int] = {}
    shapes: dict[tuple[float, ...], int] = {}
    found = array("q")
    for row, name in enumerate(each_name(profile, profile.marks)):
        if row in sizes:
            shape = _read_size(sizes[row])
        elif name.startswith((RUN_MARK, CALL_MARK)):
            name, shape = _read_shapes(name)
        else:
            continue
        size, *words = traits.get(row, "").split(" ")
        kind = CallKind(name, row in sizes, _read_count(size), GRADIENTS in words)
        rows = int(shape[0]) if shape and SPLITTABLE in words else 1
        found.extend(
            (row, kinds.setdefault(kind, len(kinds)), shapes.setdefault(shape, len(shapes)), rows)
        )
    return Work(Calls(*np.array(found, np.int64).reshape(-1, 4).T), list(kinds), list(shapes))


def models_at(profile: Profile, notes: Marks, moment: int) -> list[tuple[int, int]]:
    """For each model that has been called and is still there, its size and its number of copies."""
    copies: Counter[str] = Counter()
    notes = notes.where((notes.depth == MODEL_DEPTH) & (notes.begin <= moment))
    for text in each_name(profile, notes):
        copies[text[1:]] += 1 if text.startswith("+") else -1
    return [(_read_count(name.partition(" ")[0]), count) for name, count in (+copies).items()]


def size_of_model_loading(profile: Profile, notes: Marks, time: int) -> int:
    """Its size if the next call after `time` is a model's first, and otherwise 0."""
    later = notes.where((notes.depth <= CALL_DEPTH) & (notes.begin_time >= time))
    texts = profile.names_of(later.where(slice(_MOST_DROPPED_AT_ONCE)))
    text = next((each for each in texts if not each.startswith("-")), "")
    return _read_count(text[1:].partition(" ")[0]) if text.startswith("+") else 0


def _notes_by_row(profile: Profile, notes: Marks) -> dict[int, str]:
    """A note is about the next mark of its thread."""
    marks = profile.marks
    keys = marks.thread << 38 | marks.record
    order = np.argsort(keys)
    places = np.searchsorted(keys[order], notes.thread << 38 | notes.record)
    notes, rows = notes.where(places < len(order)), order[places[places < len(order)]]
    is_followed = marks.thread[rows] == notes.thread
    texts = profile.names_of(notes.where(is_followed))
    return dict(zip(rows[is_followed].tolist(), texts, strict=True))


def _read_count(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 16 else 0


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
