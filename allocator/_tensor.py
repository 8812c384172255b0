"""A block of the pool with a shape and a dtype."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from inferpool._ffi import ffi, lib
from inferpool._native import check_status, tag_named

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import DTypeLike, NDArray

_TAG = tag_named("tensor")


class Tensor:
    """Pool memory with a shape and a dtype, freed with its last reference or view."""

    __module__ = "inferpool"

    def __init__(self, pool: Any, shape: int | Sequence[int], dtype: DTypeLike) -> None:
        import numpy

        self.shape = (shape,) if isinstance(shape, int) else tuple(shape)
        self.dtype = numpy.dtype(dtype)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        block, capacity = ffi.new("void **"), ffi.new("size_t *")
        check_status(lib.inferpool_allocate_at_least(pool, self.nbytes, 0, _TAG, block, capacity))
        lib.inferpool_retain(pool)

        def free(address: Any) -> None:
            lib.inferpool_free(pool, address)
            lib.inferpool_release(pool)

        self._block = ffi.gc(block[0], free)
        self.capacity = int(capacity[0])
        self.address = int(ffi.cast("uintptr_t", block[0]))

    def numpy(self) -> NDArray[Any]:
        """A view of exactly this shape, without a copy."""
        import numpy

        flat = numpy.frombuffer(ffi.buffer(self._block, self.nbytes), self.dtype)
        return flat.reshape(self.shape)
