"""Where an input lies and how, whichever library's array it is."""

from __future__ import annotations

import math
import sys
from functools import lru_cache
from typing import Any, NamedTuple

import numpy

from inferpool._dlpack import Borrowed, borrow
from inferpool._ffi import ffi
from inferpool._tensor import Tensor
from inferpool.integrations.onednn._layouts import Shape
from inferpool.integrations.onednn._packed import PackedWeights, Packing

ITEM_SIZES = {"float32": 4, "float16": 2, "bfloat16": 2, "int32": 4, "int8": 1, "uint8": 1}
_UINTPTR, _BYTES = ffi.typeof("uintptr_t"), ffi.typeof("char[]")


# An input as its library describes it: dtype, shape, strides, and its address modulo 4.
# Packed weights have their Packing in place of a dtype.
View = tuple[object, Shape, Shape | None, int]


class Form(NamedTuple):
    """An input without its address, which is all that a plan depends on."""

    dtype: str
    shape: Shape
    strides: Shape | None = None  # in elements; None is C order
    span: int = 0  # the bytes from its first element to the end of its last
    packing: Packing | None = None


def type_name(value: object) -> str:
    """In full, since several libraries have a class named Tensor."""
    kind = type(value)
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


@lru_cache(64)
def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


@lru_cache(1024)
def form_of(dtype: object, shape: Shape, strides: Shape | None) -> Form | None:
    """None where oneDNN cannot describe it: elements are repeated, interleaved or in reverse."""
    name, shape = dtype_name(dtype), tuple(shape)
    itemsize, count = ITEM_SIZES.get(name, 0), math.prod(shape)
    axes = [(step, n) for step, n in zip(strides or (), shape, strict=False) if n > 1]
    extent = last = 1
    for step, length in sorted(axes):
        if step < extent:
            return None if count and itemsize else Form(name, shape)
        extent, last = step * length, last + step * (length - 1)
    if not (strides and axes and count) or (extent == count and axes == sorted(axes)[::-1]):
        return Form(name, shape, None, count * itemsize)
    # Libraries give an axis of length 1 any stride at all, and oneDNN picks kernels by it.
    steps = tuple(step if n > 1 else extent for step, n in zip(strides, shape, strict=True))
    return Form(name, shape, steps, last * itemsize)


@lru_cache(1024)
def form_to_read(view: View, may_stride: bool) -> tuple[Form, bool]:
    """The form in which oneDNN gets the input, and whether that takes `copy_in_c_order`."""
    dtype, shape, strides, misalignment = view
    if isinstance(dtype, Packing):
        return Form(dtype.dtype, shape, None, dtype.nbytes, dtype), False
    form = form_of(dtype, shape, strides)
    itemsize = ITEM_SIZES.get(dtype_name(dtype), 0)
    if form and (
        not itemsize or not (misalignment % itemsize or (form.strides and not may_stride))
    ):
        return form, False
    return Form(dtype_name(dtype), tuple(shape), None, math.prod(shape) * itemsize), True


def copy_in_c_order(view: View, address: int, held: list[object]) -> int:
    dtype, shape, strides, _ = view
    name = dtype_name(dtype)
    scattered = Borrowed(address, tuple(shape), strides, name, ITEM_SIZES[name], None)
    held.append(copy := numpy.array(scattered, order="C"))
    return int(copy.ctypes.data)


def describe(name: str, value: Any, held: list[object]) -> tuple[View, int]:
    """The input's view and address, which is valid for as long as `held` keeps its members."""
    if isinstance(value, PackedWeights) and name in ("b", "weights"):
        return (value._bytes.dtype, value.shape, None, 0), value._bytes.address
    # Its __dlpack__ would take longer than a small op.
    if type(value) in torch_types() and value.is_cpu and not value.is_neg():
        try:
            address = value.data_ptr()
            if not value.is_quantized:
                return (value.dtype, value.shape, value.stride(), address % 4), address
        except RuntimeError:  # it is sparse, nested or the like
            pass
    address, shape, strides, dtype = _describe_other(name, value, held)
    return (dtype, shape, strides, address % 4), address


def _describe_other(
    name: str, value: Any, held: list[object]
) -> tuple[int, Shape, Shape | None, object]:
    if isinstance(value, Tensor):
        pin = value._pin()
        held.append(pin)
        return pin.address, pin.shape, pin.strides, value.dtype
    if isinstance(value, numpy.ndarray):
        return _describe_array(value, held)
    if getattr(value, "is_quantized", False):
        raise TypeError(f"{name} is a quantized tensor: pass its int_repr(), scale and zero point")
    if not hasattr(value, "__dlpack__"):
        raise TypeError(
            f"{name} must be an inferpool.Tensor, a NumPy array, a PyTorch tensor or another array "
            f"with __dlpack__, not {type_name(value)}"
        )
    held.append(borrowed := borrow(value))
    return borrowed.address, borrowed.shape, borrowed.strides, borrowed.dtype


def _describe_array(array: Any, held: list[object]) -> tuple[int, Shape, Shape | None, object]:
    if array.flags.c_contiguous:
        is_buffer = array.dtype.char in "fbB"  # quicker, but bfloat16 is none
        start = ffi.cast(_UINTPTR, ffi.from_buffer(_BYTES, array)) if is_buffer else None
        return array.ctypes.data if start is None else int(start), array.shape, None, array.dtype
    if any(step % array.itemsize for step in array.strides):  # a field of packed records
        held.append(copy := array.copy())
        return _describe_array(copy, held)
    strides = tuple(step // array.itemsize for step in array.strides)
    return array.ctypes.data, array.shape, strides, array.dtype


def torch_types() -> tuple[type, ...]:
    torch = sys.modules.get("torch")
    return (torch.Tensor, torch.nn.Parameter) if torch else ()
