"""Scales and zero points. A stored integer `q` stands for `(q - zero_point) * scale`."""

from __future__ import annotations

import ctypes
import math
import operator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy

from inferpool.integrations.onednn._inputs import copy_in_c_order, describe, form_to_read
from inferpool.integrations.onednn._layouts import Shape

_FLOAT32 = numpy.finfo("float32")


class Quantization(NamedTuple):
    """Which of the two an operand has. Their values are no part of a plan."""

    scale: Shape | None = None  # () for one in all
    has_zero_point: bool = False


NONE = Quantization()
# The operand's name, its scale and its zero point.
Given = tuple[str, Any, Any]


def locate_all(
    given: tuple[Given, ...], held: list[object]
) -> tuple[tuple[Quantization, ...], list[int], list[object]]:
    """What each operand has, the addresses of its scale and zero point or 0, and their cells."""
    for _, scale, zero_point in given:
        if scale is not None or type(zero_point) is not int or zero_point:
            break
    else:
        return (), [], []
    kinds: list[Quantization] = []
    addresses: list[int] = []
    all_cells: list[object] = []
    for name, scale, zero_point in given:
        shape = getattr(scale, "shape", ())
        if isinstance(scale, list | tuple) or (shape and math.prod(shape) != 1):
            shape, address = _locate_scales(f"{name}_scale", scale, held)
            scale = None
        else:
            shape, address = None, 0
        if type(scale) is not float and scale is not None:
            scale = _number(f"{name}_scale", scale, float, "a number")
        if type(zero_point) is not int:
            zero_point = _number(f"{name}_zero_point", zero_point, operator.index, "one integer")
        kind, scale_address, zero_address, cells = _store(name, shape, scale, zero_point)
        all_cells.append(cells)
        kinds.append(kind)
        addresses += (address or scale_address, zero_address)
    return tuple(kinds), addresses, all_cells


def _number(name: str, value: Any, convert: Any, wanted: str) -> Any:
    try:
        if not isinstance(value, str | bytes):
            return convert(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise TypeError(f"{name} must be {wanted}, not {value!r:.80}")


def _locate_scales(name: str, scales: Any, held: list[object]) -> tuple[Shape, int]:
    if not isinstance(scales, list | tuple):
        view, address = describe(name, scales, held)
        form, is_copied = form_to_read(view, False)
        if form.dtype == "float32":
            return form.shape, copy_in_c_order(view, address, held) if is_copied else address
        scales = scales.tolist()  # PyTorch keeps them in float64
    held.append(array := numpy.array(scales, "float32"))
    return array.shape, array.ctypes.data


@lru_cache(1024)
def _store(
    name: str, shape: Shape | None, scale: float | None, zero_point: int
) -> tuple[Quantization, int, int, object]:
    if scale is not None and not float(_FLOAT32.tiny) <= scale <= float(_FLOAT32.max):
        raise ValueError(f"{name}_scale must be a positive number that fits float32, not {scale}")
    if not -128 <= zero_point <= 255:
        raise ValueError(f"{name}_zero_point must fit int8 or uint8, and {zero_point} does not")
    cells = ctypes.c_float(scale or 0), ctypes.c_int32(zero_point)
    kind = Quantization(shape if scale is None else (), bool(zero_point))
    return kind, ctypes.addressof(cells[0]), ctypes.addressof(cells[1]), cells
