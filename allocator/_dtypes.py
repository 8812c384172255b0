"""The dtypes that a tensor can have, and values on their way into one."""

from __future__ import annotations

import sys
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from inferpool._dlpack import borrow

if TYPE_CHECKING:
    import numpy
    from numpy.typing import ArrayLike, NDArray

_WITHOUT_DTYPE = (list, tuple, bool, int, float, complex)


@cache
def load_numpy() -> Any:
    """NumPy, imported for the first tensor and kept: imports fail once shutdown has begun."""
    import numpy

    return numpy


def resolve_dtype(spec: Any) -> numpy.dtype[Any]:
    """The dtype that `spec` names, if pool memory can hold it."""
    # Dtype objects that compare equal can still differ, so only names and classes are cached.
    if type(spec) is str or type(spec) is type:
        return _resolve_cached(spec)
    return _resolve(spec)


def _resolve(spec: Any) -> numpy.dtype[Any]:
    if isinstance(spec, str) and spec == "bfloat16":
        spec = _bfloat16()
    dtype: numpy.dtype[Any] = load_numpy().dtype(spec)
    if dtype.hasobject:
        raise TypeError(f"a tensor holds plain bytes, but dtype {dtype} refers to Python objects")
    if not dtype.itemsize:
        raise TypeError(f"dtype {dtype} has no size; give one, as in 'U16'")
    return dtype


_resolve_cached = lru_cache(maxsize=128)(_resolve)


def _bfloat16() -> Any:
    try:
        import ml_dtypes
    except ImportError as error:
        raise ImportError("bfloat16 needs `pip install ml-dtypes`") from error
    return ml_dtypes.bfloat16


def as_array_of(dtype: numpy.dtype[Any], values: ArrayLike, label: str) -> NDArray[Any]:
    """`values` as an array. Lists and numbers are converted; an array must have `dtype` already."""
    if type(values) in _WITHOUT_DTYPE:
        return _converted(dtype, values, label)
    array: NDArray[Any] = _as_array(values)
    if array.dtype != dtype:
        found = array.dtype
        del array  # it may be a view of a tensor, which a traceback would keep from growing
        raise TypeError(f"{label}: expected dtype {dtype}, got {found}")
    return array


def _as_array(values: Any) -> Any:
    numpy = load_numpy()
    is_pytorchs = hasattr(values, "resolve_neg")
    if is_pytorchs and values.dtype is not sys.modules["torch"].bfloat16:
        return values.detach().resolve_neg().numpy()  # several times quicker than its DLPack
    if is_pytorchs or (hasattr(values, "__dlpack__") and not hasattr(values, "__array__")):
        borrowed = borrow(values)
        return numpy.asarray(borrowed).view(resolve_dtype(borrowed.dtype))
    return numpy.asarray(values)


def _converted(dtype: numpy.dtype[Any], values: ArrayLike, label: str) -> NDArray[Any]:
    array: NDArray[Any] = load_numpy().array(values, dtype)
    if dtype.kind in "biu" and not load_numpy().array_equal(array, values):
        raise ValueError(f"{label}: dtype {dtype} cannot hold these values")
    return array
