"""A block of the pool with a shape and a dtype. Its state lives in native/tensor.c."""

from __future__ import annotations

import operator
import sys
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex

from inferpool import _dlpack
from inferpool._dtypes import as_array_of, load_numpy
from inferpool._slices import clamped_window, write_window
from inferpool._tensor_core import TensorCore
from inferpool._units import format_size

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, DTypeLike, NDArray

    Shape = SupportsIndex | Sequence[SupportsIndex]


class Tensor(TensorCore):
    """Pool memory with a shape, a dtype and room to grow, freed with its last reference or view."""

    __module__ = "inferpool"
    __slots__ = ("__weakref__",)

    def __new__(cls, *args: object, **kwargs: object) -> Tensor:
        raise TypeError("a Tensor is made by Pool.empty or Pool.zeros")

    def numpy(self) -> NDArray[Any]:
        """A view of exactly this shape, without a copy."""
        view: NDArray[Any] = load_numpy().asarray(self._pin())
        return view

    def resize(self, shape: Shape) -> None:
        """Take another shape and keep the leading bytes; any further bytes are uninitialized.

        Past the capacity the tensor grows, which raises BufferError while an export lives.
        """
        self._resize(shape)

    def append(self, rows: ArrayLike, axis: SupportsIndex = 0) -> None:
        """Add `rows` at the end of `axis`. The tensor grows as in `resize`.

        An inner axis keeps room to grow into, so exports are then strided.
        """
        if type(axis) is not int or axis:
            axis = self._checked_axis(axis)
        # A decoder appends a few hundred bytes at a time, so the usual case takes a short cut.
        if getattr(rows, "dtype", None) is self.dtype:
            described = getattr(rows, "__array_struct__", None)
            if described is not None and self._append(described, axis):
                return
        self._convert_and_append(rows, axis)

    def _convert_and_append(self, rows: ArrayLike, axis: int) -> None:
        # A view of the tensor itself would keep it from growing.
        array = self.numpy().copy() if rows is self else as_array_of(self.dtype, rows, "append")
        try:
            if self._append(array.__array_struct__, axis):
                return
            array = array.copy()
            if not self._append(array.__array_struct__, axis):
                raise ValueError(
                    f"cannot append shape {array.shape} to shape {self.shape}: "
                    f"both need an axis {axis}, and all their other dimensions equal"
                )
        finally:
            del array  # a view left in a traceback would keep its tensor from growing

    def truncate(self, length: SupportsIndex, axis: SupportsIndex = 0) -> None:
        """Keep the first `length` entries along `axis`. The capacity stays."""
        length, axis = operator.index(length), self._checked_axis(axis)
        if not (0 <= length <= sys.maxsize and self._truncate(length, axis)):
            raise ValueError(f"cannot truncate axis {axis} of shape {self.shape} to {length}")

    def _checked_axis(self, axis: SupportsIndex) -> int:
        try:
            index, rank = operator.index(axis), len(self.shape)
        except TypeError:
            raise TypeError(f"axis must be an integer, not {axis!r}") from None
        if not -rank <= index < rank:
            raise ValueError(f"shape {self.shape} has no axis {index}")
        return index % rank

    def update_slice(self, update: ArrayLike, starts: Sequence[SupportsIndex]) -> None:
        """Overwrite the window at `starts`, which are clamped so that it lies inside the shape."""
        array = as_array_of(self.dtype, update, "update_slice")
        target = self.numpy()
        try:
            write_window(target, clamped_window(target.shape, array.shape, starts), array)
        finally:
            del target, array  # out of any traceback

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if dtype is None or self.dtype == dtype:
            return self.numpy().copy() if copy else self.numpy()
        if copy is False:
            raise ValueError(f"a tensor of dtype {self.dtype} cannot become {dtype} without a copy")
        return self.numpy().astype(dtype)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        _dlpack.check_destination(stream, dl_device)
        type_code = _dlpack.type_code(self.dtype)
        versioned = max_version is not None and max_version[0] >= 1
        source = self.__copy__() if copy else self
        return source._pin().to_dlpack(type_code, versioned, bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CPU

    def __copy__(self) -> Tensor:
        source = self.numpy()
        try:
            duplicate = self._pool.empty(source.shape, self.dtype, name=self.name)
            duplicate.numpy()[...] = source
        finally:
            del source  # out of any traceback
        return duplicate

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Tensor belongs to its pool and cannot be pickled; pickle its numpy()")

    def __repr__(self) -> str:
        try:
            state = f"capacity {format_size(self.capacity)}"
        except ValueError:
            state = "released"
        name = "" if self.name is None else f" {self.name!r}"
        return f"<inferpool.Tensor{name} {self.shape} {self.dtype}, {state}>"
