"""The path of every op: check the buffers, then enter native code once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy

from inferpool._errors import CapacityError
from inferpool._ffi import ffi
from inferpool._native import check_status
from inferpool._pool import Pool, default_pool
from inferpool._tensor import Tensor
from inferpool.integrations.onednn._layouts import Shape
from inferpool.integrations.onednn._library import library
from inferpool.integrations.onednn._primitive import Plan, primitive_for

# Inputs that may be None.
_OPTIONAL = ("bias", "ones")
_UINTPTR, _BYTES = ffi.typeof("uintptr_t"), ffi.typeof("char[]")


class _Call:
    """One op's buffers, held in place."""

    __slots__ = ("dtype", "pins", "pool", "shapes", "spans")

    def __init__(self) -> None:
        self.dtype: Any = None
        self.pool: Pool | None = None
        self.pins: list[object] = []
        self.shapes: list[Shape | None] = []
        self.spans: list[tuple[str, int, int]] = []  # name, address, bytes

    def add_input(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor):
            address = self._pin(value)
            self.pool = self.pool or value._pool
        elif isinstance(value, numpy.ndarray):
            address = _array_address(name, value)
        elif value is None and name in _OPTIONAL:
            self.shapes.append(None)
            self.spans.append((name, 0, 0))
            return
        else:
            raise TypeError(f"{name} must be a Tensor or a NumPy array, not {type(value).__name__}")

        shape, dtype = value.shape, value.dtype
        if self.dtype is None:
            self.dtype = dtype
        elif dtype != self.dtype:
            raise TypeError(f"{name} is {dtype}, but the inputs before it are {self.dtype}")
        size = math.prod(shape) * dtype.itemsize
        self.shapes.append(shape)
        self.spans.append((name, address if size else 0, size))

    def _pin(self, tensor: Tensor) -> int:
        self.pins.append(tensor._pin())
        return tensor.address

    def run(self, plan: Plan, out: Tensor, repeats: int) -> None:
        address = self._pin(out)
        size = math.prod(plan.shape) * plan.dtype.itemsize
        if out.dtype != plan.dtype:
            raise TypeError(f"out is {out.dtype}, but the result is {plan.dtype}")
        if out.capacity < size:
            raise CapacityError(
                f"out has a capacity of {out.capacity} bytes, "
                f"and the result of shape {plan.shape} needs {size}"
            )
        addresses = [0, 0, 0]
        for index, (name, start, length) in enumerate(self.spans):
            addresses[index] = start
            overlaps = size and start < address + size and address < start + length
            if overlaps and not (name == plan.may_overwrite and start == address):
                raise ValueError(f"out overlaps {name}, which would be overwritten while in use")
        if size:
            _execute(plan, out._pool, repeats, address, *addresses)
        out._take_shape(plan.shape)


def _array_address(name: str, array: numpy.ndarray[Any, Any]) -> int:
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned):
        raise ValueError(f"{name} must be C-contiguous and aligned: pass a copy, {name}.copy()")
    if array.dtype.char == "f":  # quicker, but bfloat16 has no buffer protocol
        return int(ffi.cast(_UINTPTR, ffi.from_buffer(_BYTES, array)))
    return array.ctypes.data


def _execute(plan: Plan, pool: Pool, *arguments: int) -> None:
    dnnl = library()
    primitive = primitive_for(plan, dnnl.thread_count())
    status = dnnl.run(primitive.job_address, int(ffi.cast(_UINTPTR, pool._handle)), *arguments)
    if status < 0:
        check_status(-status)
    elif status:
        dnnl.check(status, "primitive")


def run(
    planner: Callable[..., Plan],
    inputs: dict[str, Any],
    options: tuple[object, ...],
    out: Tensor | None,
    repeats: int = 1,
) -> Tensor:
    """Run an op. With `repeats` the bare primitive runs that often, so that it can be timed."""
    if out is not None and not isinstance(out, Tensor):
        raise TypeError(f"out must be a Tensor, not {type(out).__name__}")
    call = _Call()
    try:
        for name, value in inputs.items():
            call.add_input(name, value)
        plan = planner(call.dtype, *call.shapes, *options)
        if out is None:
            out = (call.pool or default_pool()).empty(plan.shape, plan.dtype)
        call.run(plan, out, repeats)
        return out
    finally:
        # A traceback keeps `call`, and the handler of a CapacityError may want to grow `out`.
        call.pins.clear()
