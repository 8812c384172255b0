"""A call whose rows are independent: how to cut its inputs, and where its pieces' results go."""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from inferpool._pool import default_pool
from inferpool.integrations._activation import is_hooked


class NotSplitError(Exception):
    """The call must run whole. The message says why."""


class Layout(NamedTuple):
    """Where a result has its rows: `axis` is the three axes (outer, batch, the rest), merged."""

    axis: int = 0
    outer: int = 1


class Batch(NamedTuple):
    rows: int
    inputs_of: Callable[[slice], Any]
    # For a piece's result and its number of rows, the layout of each array in it. None stands for
    # one that is the same in every piece. It raises NotSplitError for an unexpected result.
    layouts_of: Callable[[Any, int], Sequence[Layout | None]]
    row_bytes: int = 0  # a guess at each row's need, if there is one


def is_array(value: object) -> bool:
    """Not a subclass, which may keep more than its elements: a mask, or a scale."""
    torch = sys.modules.get("torch")
    if torch and type(value) is torch.Tensor:
        tensor: Any = value
        is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
        return bool(is_dense and tensor.device.type == "cpu")
    return type(value) in (np.ndarray, np.memmap)


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, MutableMapping | tuple | list):
        for member in tree.values() if isinstance(tree, Mapping) else tree:
            yield from leaves(member)
    else:
        yield tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Containers keep their types, such as transformers' BatchEncoding and ModelOutput."""
    if isinstance(tree, MutableMapping):
        mapped = copy.copy(tree)
        for key, member in tree.items():
            mapped[key] = map_leaves(function, member)
        return mapped
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))([map_leaves(function, each) for each in tree])
    return function(tree)


def by_first_axis(inputs: Any) -> Batch:
    """Every array among the inputs has rows, but for one of a single row, which is broadcast."""
    if "torch" in sys.modules and sys.modules["torch"].jit.is_tracing():
        raise NotSplitError("it is being traced, and the trace would keep the pieces")
    lengths = {len(leaf) for leaf in leaves(inputs) if is_array(leaf) and leaf.ndim} - {1}
    if len(lengths) != 1:
        raise NotSplitError("its arrays differ in length" if lengths else "it has one row at most")
    if (rows := lengths.pop()) == 0:
        raise NotSplitError("it is given no rows")

    def inputs_of(piece: slice) -> Any:
        return map_leaves(lambda leaf: leaf[piece] if _has_rows(leaf, rows) else leaf, inputs)

    return Batch(rows, inputs_of, _first_axes)


def _has_rows(leaf: Any, rows: int) -> bool:
    return is_array(leaf) and leaf.shape[:1] == (rows,)


def _first_axes(result: Any, rows: int) -> list[Layout | None]:
    if not all(leaf is None or _has_rows(leaf, rows) for leaf in leaves(result)):
        raise NotSplitError("its result is not made of arrays with one row for each row given")
    return [None if leaf is None else Layout() for leaf in leaves(result)]


class Output:
    """The whole call's result, made after the pattern of a piece's and filled in piece by piece."""

    def __init__(self, batch: Batch, piece: Any, rows: int) -> None:
        self._batch = batch
        self._pattern = _pattern_of(batch, piece, rows)
        layouts = iter(batch.layouts_of(piece, rows))

        def whole(leaf: Any) -> Any:
            if (layout := next(layouts)) is None:
                return leaf
            shape = list(leaf.shape)
            shape[layout.axis] = shape[layout.axis] // rows * batch.rows
            if isinstance(leaf, np.ndarray):
                return _pooled_array(shape, leaf.dtype)
            return leaf.new_empty(shape)

        self.result = map_leaves(whole, piece)
        self.nbytes = sum(getattr(leaf, "nbytes", 0) for leaf in leaves(self.result))

    def write(self, piece: Any, rows: slice) -> None:
        count = rows.stop - rows.start
        if _pattern_of(self._batch, piece, count) != self._pattern:
            raise NotSplitError("its pieces' results differ in type or shape")
        layouts = self._batch.layouts_of(piece, count)
        for whole, part, layout in zip(leaves(self.result), leaves(piece), layouts, strict=True):
            if layout and 0 not in part.shape:
                before = math.prod(part.shape[: layout.axis]) * layout.outer
                whole.reshape(before, self._batch.rows, -1)[:, rows] = part.reshape(
                    before, count, -1
                )


def _pooled_array(shape: Sequence[int], dtype: Any) -> Any:
    """The whole call's result would have counted against the limit, so this one must too."""
    size = math.prod(shape) * dtype.itemsize
    if is_hooked("numpy") or dtype.hasobject or not size:
        return np.empty(shape, dtype)
    return default_pool().empty(size, "uint8", capacity=size).numpy().view(dtype).reshape(shape)


def _pattern_of(batch: Batch, piece: Any, rows: int) -> object:
    """What all pieces must agree on."""
    layouts = iter(batch.layouts_of(piece, rows))

    def pattern(tree: Any) -> object:
        if isinstance(tree, MutableMapping):
            return [(key, pattern(member)) for key, member in tree.items()]
        if isinstance(tree, tuple | list):
            return [*map(pattern, tree)]
        if (layout := next(layouts)) is None:
            return None
        return tree.dtype, tree.shape[: layout.axis], tree.shape[layout.axis + 1 :]

    return pattern(piece)
