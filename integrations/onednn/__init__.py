"""oneDNN on pool tensors: a few ops, and hooks for primitives and graphs of your own.

An op takes pool tensors, NumPy arrays, PyTorch tensors or any DLPack array, and returns a pool
tensor. `out` may be any pool tensor with enough capacity; it takes the result's shape.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from inferpool._dtypes import resolve_dtype as _resolve_dtype
from inferpool._pool import default_pool as _default_pool
from inferpool.integrations.onednn import _packing, _plans
from inferpool.integrations.onednn._call import check as _check
from inferpool.integrations.onednn._call import run as _run
from inferpool.integrations.onednn._hooks import graph_allocator, memory, scratchpad
from inferpool.integrations.onednn._inputs import dtype_name as _dtype_name
from inferpool.integrations.onednn._packed import PackedWeights
from inferpool.integrations.onednn._repeats import repeat as _repeat

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, Literal, Protocol, SupportsFloat, SupportsIndex

    from numpy.typing import DTypeLike

    from inferpool._pool import Pool
    from inferpool._tensor import Tensor

    class _Input(Protocol):
        def __dlpack__(self) -> Any: ...

    _Shape = tuple[int, ...]
    _Activation = Literal["gelu", "relu"] | None

__all__ = [
    "PackedWeights",
    "bias_gradient",
    "convolution",
    "gelu_backward",
    "graph_allocator",
    "matmul",
    "memory",
    "pack",
    "reorder",
    "scratchpad",
]


def matmul(
    a: _Input,
    b: _Input | PackedWeights,
    bias: _Input | None = None,
    activation: _Activation = None,
    out: Tensor | None = None,
    *,
    dtype: DTypeLike | None = None,
    a_scale: SupportsFloat | None = None,
    a_zero_point: SupportsIndex = 0,
    b_scale: SupportsFloat | Sequence[float] | _Input | None = None,
    b_zero_point: SupportsIndex = 0,
    out_scale: SupportsFloat | None = None,
    out_zero_point: SupportsIndex = 0,
) -> Tensor:
    """`activation(a @ b + bias)`. Leading axes broadcast; `bias` has one value a column.

    Inputs are float32, bfloat16 or 8-bit integers, where `q` stands for `(q - zero_point) * scale`.
    `b_scale` may have one value a column. The result has `dtype`, or else that of `out`.
    """
    array = b._bytes if isinstance(b, PackedWeights) else b
    arguments: list[object] = [
        out, a, array, bias, out_scale, out_zero_point, a_scale, a_zero_point, b_scale,
        b_zero_point, activation, dtype,
    ]  # fmt: skip
    if out is not None and (status := _repeat(*arguments)) is not None:
        if status:
            _check(status)
        return out
    quantized = (
        ("out", out_scale, out_zero_point),
        ("a", a_scale, a_zero_point),
        ("b", b_scale, b_zero_point),
    )
    inputs = {"a": a, "b": b, "bias": bias}
    options = (_plans.epilogue_of(activation), _wanted(dtype, out))
    return _run(
        _plans.matmul,
        inputs,
        options,
        out,
        # Packed weights have two axes, so the leading axes of `a` must merge into one.
        may_stride=array is b or getattr(a, "ndim", None) == 2,
        quantized=quantized,
        remember_as=None if out is None else arguments,
    )


def convolution(
    x: _Input,
    weights: _Input | PackedWeights,
    bias: _Input | None = None,
    activation: _Activation = None,
    out: Tensor | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    dtype: DTypeLike | None = None,
    x_scale: SupportsFloat | None = None,
    x_zero_point: SupportsIndex = 0,
    weights_scale: SupportsFloat | Sequence[float] | _Input | None = None,
    weights_zero_point: SupportsIndex = 0,
    out_scale: SupportsFloat | None = None,
    out_zero_point: SupportsIndex = 0,
) -> Tensor:
    """A convolution over one to three axes, with the shapes and options of torch's `conv2d`.

    Dtypes, scales and zero points are as in `matmul`. `weights_scale` may have one value a filter.
    """
    window = _window(stride, padding, dilation)
    quantized = (
        ("out", out_scale, out_zero_point),
        ("x", x_scale, x_zero_point),
        ("weights", weights_scale, weights_zero_point),
    )
    inputs = {"x": x, "weights": weights, "bias": bias}
    options = (_plans.epilogue_of(activation), window, operator.index(groups), _wanted(dtype, out))
    return _run(_plans.convolution, inputs, options, out, may_stride=True, quantized=quantized)


def pack(
    weights: _Input,
    x_shape: Sequence[int],
    *,
    x_dtype: DTypeLike | None = None,
    x_zero_point: SupportsIndex = 0,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    pool: Pool | None = None,
) -> PackedWeights:
    """A copy of `weights` in the layout that their op reads, so that no call has to make one.

    Weights with two axes are the `b` of a `matmul`, and others are those of a `convolution`. The
    other arguments describe a typical call. `x_dtype` defaults to uint8 for 8-bit weights.
    """
    return _packing.pack(
        weights,
        _integers("x_shape", x_shape),
        _wanted(x_dtype, None),
        bool(operator.index(x_zero_point)),
        _window(stride, padding, dilation),
        operator.index(groups),
        pool or _default_pool(),
    )


def reorder(
    x: _Input,
    from_layout: str,
    to_layout: str,
    out: Tensor | None = None,
    *,
    shape: Sequence[int] | None = None,
) -> Tensor:
    """Copy `x` from one oneDNN format tag to another: "ab" to "ba", "nchw" to "nChw8c".

    Arrays are shaped as they lie in memory, padding included. So a blocked `from_layout` needs the
    logical `shape`.
    """
    if not (isinstance(from_layout, str) and isinstance(to_layout, str)):
        raise TypeError("from_layout and to_layout must be strings such as 'nchw'")
    logical = None if shape is None else _integers("shape", shape)
    return _run(_plans.reorder, {"x": x}, (from_layout, to_layout, logical), out)


def gelu_backward(x: _Input, gradient: _Input, out: Tensor | None = None) -> Tensor:
    """The gradient at GELU's input `x`, from that at its output. `out` may be `gradient`."""
    return _run(_plans.gelu_backward, {"x": x, "gradient": gradient}, (), out)


def bias_gradient(gradient: _Input, out: Tensor | None = None) -> Tensor:
    """The gradient of `matmul`'s bias: `gradient` summed over every axis but the last."""
    return _run(_plans.bias_gradient, {"ones": None, "gradient": gradient}, (), out)


def _wanted(dtype: Any, out: object) -> str | None:
    if dtype is None:
        return _dtype_name(out.dtype) if hasattr(out, "dtype") else None
    is_pytorchs = type(dtype).__module__ == "torch"
    return _dtype_name(dtype if is_pytorchs else _resolve_dtype(dtype))


def _window(stride: Any, padding: Any, dilation: Any) -> tuple[_Shape, _Shape, _Shape]:
    return (
        _integers("stride", stride),
        _integers("padding", padding),
        _integers("dilation", dilation),
    )


def _integers(name: str, value: Any) -> tuple[int, ...]:
    try:
        if hasattr(value, "__len__"):
            return tuple(map(operator.index, value))
        return (operator.index(value),)
    except TypeError:
        raise TypeError(f"{name} must be an integer or several, not {value!r}") from None
