from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeVar

import numpy

from inferpool._pool import Pool

_Shape = SupportsIndex | Sequence[SupportsIndex]
_T = TypeVar("_T", bound=TensorCore)

def read_dlpack(
    capsule: object, /
) -> tuple[int, tuple[int, ...], tuple[int, ...] | None, int, int]: ...

class Pin:
    """An export while it lives: the block stays where it is. `numpy.asarray` views it."""

    @property
    def address(self) -> int: ...
    @property
    def capacity(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> numpy.dtype[Any]: ...
    @property
    def strides(self) -> tuple[int, ...] | None:
        """In elements, or None for C order."""

    @property
    def __array_struct__(self) -> object: ...
    def to_dlpack(self, type_code: int, versioned: bool, copied: bool, /) -> Any: ...

class TensorCore:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> numpy.dtype[Any]: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def capacity(self) -> int: ...
    @property
    def address(self) -> int: ...
    @property
    def name(self) -> str | None: ...
    @property
    def _pool(self) -> Pool: ...
    def release(self) -> None: ...
    def consumed(self) -> None: ...
    def _pin(self) -> Pin: ...
    def _resize(self, shape: _Shape, /) -> None: ...
    def _take_shape(self, shape: _Shape, /) -> None:
        """Set the shape without touching a byte, or raise CapacityError."""

    def _append(self, array_struct: object, axis: int, /) -> bool:
        """Append an array's rows; False if they are strided, in the way or of another shape."""

    def _truncate(self, length: int, axis: int, /) -> bool:
        """False if the axis is missing or shorter."""

class Registry:
    def __init__(self, pool_address: int, tag: int, /) -> None: ...
    def allocate(
        self,
        cls: type[_T],
        pool: Pool,
        shape: _Shape,
        dtype: numpy.dtype[Any],
        itemsize: int,
        capacity: int | None,
        consumers: int | None,
        name: str | None,
        zeroed: bool,
        /,
    ) -> _T: ...
    def tensors(self) -> list[Any]: ...
