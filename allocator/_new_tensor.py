"""The arguments of Pool.empty and Pool.zeros, checked on their way to a new tensor."""

from __future__ import annotations

import operator
import sys
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from inferpool._dtypes import resolve_dtype
from inferpool._ffi import ffi
from inferpool._native import tag_named
from inferpool._settings import Size, parse_size
from inferpool._tensor import Tensor
from inferpool._tensor_core import Registry

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from inferpool._pool import Pool
    from inferpool._tensor import Shape

_TAG = tag_named("tensor")
_parse_size_cached = lru_cache(maxsize=128)(parse_size)


def new_registry(handle: Any) -> Registry:
    return Registry(int(ffi.cast("uintptr_t", handle)), _TAG)


def new_tensor(
    pool: Pool,
    shape: Shape,
    dtype: DTypeLike,
    capacity: Size | None,
    consumers: int | None,
    name: str | None,
    zeroed: bool,
) -> Tensor:
    element = resolve_dtype(dtype)
    while element.subdtype:  # as in NumPy, "(2,3)f4" adds two dimensions
        element, inner = element.subdtype
        shape = (*_as_dims(shape), *inner)
    if capacity is not None:
        capacity = _capacity_bytes(capacity)
    if consumers is not None:
        consumers = _consumer_count(consumers)
    if name is not None and not isinstance(name, str):
        raise TypeError(f"name must be a string, not {name!r}")
    return pool._registry.allocate(
        Tensor, pool, shape, element, element.itemsize, capacity, consumers, name, zeroed
    )


def _as_dims(shape: Any) -> tuple[Any, ...]:
    try:
        return tuple(shape)
    except TypeError:
        return (shape,)


def _capacity_bytes(capacity: Size) -> int:
    if type(capacity) is int and 0 <= capacity <= sys.maxsize:
        return capacity
    # A percentage follows the container's limit, which can change.
    if type(capacity) is str and "%" not in capacity:
        return _parse_size_cached("capacity", capacity)
    return parse_size("capacity", capacity)


def _consumer_count(consumers: int) -> int:
    if isinstance(consumers, bool) or not hasattr(consumers, "__index__"):
        raise TypeError(f"consumers must be an integer, not {consumers!r}")
    count = operator.index(consumers)
    if not 1 <= count <= sys.maxsize:
        raise ValueError(f"consumers must be from 1 to {sys.maxsize}, not {count}")
    return count
