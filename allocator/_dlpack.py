"""What a DLPack consumer may ask of a tensor. The capsules are made in native/dlpack.c."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy

CPU = (1, 0)

_INT, _UINT, _FLOAT, _BFLOAT, _COMPLEX, _BOOL = 0, 1, 2, 4, 5, 6
# By NumPy's type character. Long doubles are left out: they are not IEEE formats of their width.
_TYPE_CODES = {
    **dict.fromkeys("bhilq", _INT),
    **dict.fromkeys("BHILQ", _UINT),
    **dict.fromkeys("efd", _FLOAT),
    **dict.fromkeys("FD", _COMPLEX),
    "?": _BOOL,
}


def type_code(dtype: numpy.dtype[Any]) -> int:
    if dtype.isnative:
        # Other packages' dtypes reuse NumPy's characters.
        if dtype.type.__module__ == "numpy" and dtype.char in _TYPE_CODES:
            return _TYPE_CODES[dtype.char]
        if dtype.name == "bfloat16":
            return _BFLOAT
    raise BufferError(f"DLPack has no dtype {dtype}; use numpy() instead")


def check_destination(stream: object, device: tuple[int, int] | None) -> None:
    if stream is not None:
        raise ValueError(f"a tensor is on the CPU, where stream must be None, not {stream!r}")
    if device is not None and tuple(device) != CPU:
        raise BufferError(f"a tensor is on the CPU, device {CPU}, and cannot go to {device}")
