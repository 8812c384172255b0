"""DLPack, for tensors that leave and arrays that come in. Capsules are in native/dlpack.c."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from inferpool._tensor_core import read_dlpack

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
_KINDS = {_INT: "int", _UINT: "uint", _FLOAT: "float", _BFLOAT: "bfloat", _COMPLEX: "complex"}


@dataclass(slots=True)
class Borrowed:
    """Another library's array. `numpy.asarray` views its elements as opaque bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in elements; None is C order
    dtype: str
    itemsize: int
    owner: object

    @property
    def __array_interface__(self) -> dict[str, object]:
        return {
            "version": 3,
            "data": (self.address, True),
            "shape": self.shape,
            "strides": tuple(step * self.itemsize for step in self.strides or ()) or None,
            "typestr": f"|V{self.itemsize}",
        }


def borrow(producer: Any) -> Borrowed:
    if hasattr(producer, "resolve_neg"):  # PyTorch exports no parameter, and loses a lazy sign
        producer = producer.detach().resolve_neg()
    try:
        capsule = producer.__dlpack__(max_version=(1, 0))
    except TypeError:  # it is older than that version
        capsule = producer.__dlpack__()
    address, shape, strides, code, bits = read_dlpack(capsule)
    dtype = f"{_KINDS[code]}{bits}" if code in _KINDS else f"DLPack's type {code}"
    return Borrowed(address, shape, strides, "bool" if code == _BOOL else dtype, bits // 8, capsule)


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
