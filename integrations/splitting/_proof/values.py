"""What the proof knows of a tensor.

A tensor is one of four kinds:

    rows   step   kind
    no     no     fixed: the same in the whole call and in every piece
    yes    no     each row's part is computed from that row's inputs alone
    no     yes    holds the batch size n, as base + step * n. It may only shape other tensors
    yes    yes    holds the row's number r, as base + step * r. It may only pick from that row

So a result of the first two kinds is the same, however the batch is cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
Array = Any  # NumPy's operations give scalars as well as arrays

MOST_AXES = 32
MOST_ELEMENTS = 1 << 16  # of a tensor whose contents are followed


class BlockedError(Exception):
    """An operator stands in the proof's way. The message follows the operator's name."""

    def __init__(self, message: str, layout: Value | None = None) -> None:
        super().__init__(message)
        self.layout = layout  # the result, if its shape is sound and only its contents are not


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise BlockedError(otherwise)


MIXES = "mixes the rows of the batch"
USES_BATCH_SIZE = "computes with the size of the batch, or with a row's place in it"
UNKNOWN_SHAPE = "has a shape or an axis that depends on the data"
UNSUPPORTED = "is used in a form that has no rule"


class Rows(NamedTuple):
    """The axis that grows with the batch. It is three axes merged: (outer, batch, the rest)."""

    axis: int
    outer: int = 1

    def at(self, axis: int) -> Rows:
        return Rows(axis, self.outer)


class Terms(NamedTuple):
    """The contents: base + step * (n or r), plus anything from 0 to spread. None is zero."""

    base: Array
    step: Array | None = None
    spread: Array | None = None

    def map(self, function: Callable[[Array], Array]) -> Terms:
        base, step, spread = (None if each is None else function(each) for each in self)
        return terms_of(base, step, spread)

    def filled(self) -> tuple[Array, Array, Array]:
        base, step, spread = (np.zeros_like(self.base) if each is None else each for each in self)
        return base, step, spread


def terms_of(base: Array, step: Array | None = None, spread: Array | None = None) -> Terms:
    step, spread = (each if each is not None and each.any() else None for each in (step, spread))
    return Terms(base, step, spread)


class Value(NamedTuple):
    shape: Shape  # for a batch of one row
    rows: Rows | None = None
    terms: Terms | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_step(self) -> bool:
        return self.terms is not None and self.terms.step is not None

    @property
    def known(self) -> Array | None:
        """The contents, if they are certain and do not depend on the batch."""
        terms = self.terms
        return terms.base if terms and terms.step is None and terms.spread is None else None

    def axis(self, axis: int) -> int:
        return axis_in(self.rank, axis)

    def has_rows_on(self, *axes: int) -> bool:
        return self.rows is not None and self.rows.axis in axes

    def shape_for(self, batch: int) -> Shape:
        return tuple(d * batch if self.has_rows_on(at) else d for at, d in enumerate(self.shape))

    def resized(self, axis: int, size: int) -> Value:
        return Value((*self.shape[:axis], size, *self.shape[axis + 1 :]), self.rows)

    def unknown(self) -> Value:
        return Value(self.shape, self.rows)

    def filled_from(self, source: Value, move: Callable[[Array], Array]) -> Value:
        """This tensor, holding the elements of `source` as `move` rearranges them."""
        if source.terms is None or self.size > MOST_ELEMENTS:
            require(not source.has_step, USES_BATCH_SIZE)
            return self
        if not self.size:  # on the way to an empty array, NumPy may make a huge one
            return self._replace(terms=Terms(np.empty(self.shape, source.terms.base.dtype)))
        # A step would change its meaning, from the batch size to a row's number.
        require(not source.has_step or bool(source.rows) == bool(self.rows), USES_BATCH_SIZE)
        return Value(self.shape, self.rows, source.terms.map(move))


def constant(contents: object, dtype: Any = None) -> Value:
    array = np.asarray(contents, dtype)
    return Value(array.shape, None, Terms(array))


def axis_in(rank: int, axis: int) -> int:
    require(-rank <= axis < rank, UNSUPPORTED)
    return axis % rank
