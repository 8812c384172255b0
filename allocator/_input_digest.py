"""What else than their shapes may decide how much memory a model's inputs take."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

# An input this small may be a length, a shape or a scale.
_FEW_ELEMENTS = 16
_MOST_DEPTH = 4


def digest_of(inputs: object) -> int | None:
    """Equal for inputs that differ only in size, or in the values of large arrays.

    None if they hold an object whose state cannot be seen.
    """
    try:
        return hash(_essence(inputs, 0))
    except Exception:
        return None


def _essence(value: Any, depth: int) -> Hashable:
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    if depth > _MOST_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return tuple((key, _essence(member, depth + 1)) for key, member in value.items())
    if isinstance(value, tuple | list):
        if len(value) > _FEW_ELEMENTS and isinstance(value[0], int | float):
            return type(value[0]).__name__
        return tuple(_essence(member, depth + 1) for member in value)
    if callable(value.shape):  # an OrtValue
        few = math.prod(value.shape()) <= _FEW_ELEMENTS
        return value.data_type(), repr(value.numpy().tolist()) if few else None
    device = str(getattr(value, "device", "cpu"))
    if math.prod(value.shape) > _FEW_ELEMENTS:
        return str(value.dtype), device, len(value.shape)
    # Reading a device's tensor would wait for that device.
    return str(value.dtype), repr(value.tolist()) if device == "cpu" else device
