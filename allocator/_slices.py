"""XLA's dynamic_update_slice, in place."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, SupportsIndex

from inferpool._dtypes import load_numpy

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray


def clamped_window(
    shape: tuple[int, ...], sizes: tuple[int, ...], starts: Sequence[SupportsIndex]
) -> tuple[slice, ...]:
    """The window of `sizes` at `starts`, shifted as little as it takes to lie inside `shape`."""
    try:
        wanted = [operator.index(start) for start in starts]
    except TypeError:
        raise TypeError(f"starts must be a sequence of integers, not {starts!r}") from None
    if len(sizes) != len(shape):
        raise ValueError(f"the update's shape {sizes} and the tensor's {shape} differ in rank")
    if len(wanted) != len(shape):
        raise ValueError(f"shape {shape} needs one start for each dimension, not {starts!r}")
    window = []
    for dim, size, start in zip(shape, sizes, wanted, strict=True):
        if size > dim:
            raise ValueError(f"an update of shape {sizes} does not fit in shape {shape}")
        first = max(0, min(start, dim - size))
        window.append(slice(first, first + size))
    return tuple(window)


def write_window(target: NDArray[Any], window: tuple[slice, ...], update: NDArray[Any]) -> None:
    # NumPy's own handling of overlap misses 1-D views whose strides differ.
    target[window] = update.copy() if load_numpy().may_share_memory(target, update) else update
