"""oneDNN on pool tensors: a few ops, and hooks for primitives and graphs of your own.

An op takes tensors or C-contiguous NumPy arrays and returns a tensor. `out` may be any tensor of
the result's dtype with enough capacity; it takes the result's shape.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from inferpool.integrations.onednn import _plans
from inferpool.integrations.onednn._call import run as _run
from inferpool.integrations.onednn._hooks import graph_allocator, memory, scratchpad

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, Literal

    from numpy.typing import NDArray

    from inferpool._tensor import Tensor

    _Input = Tensor | NDArray[Any]
    _Activation = Literal["gelu", "relu"] | None

__all__ = [
    "bias_gradient",
    "convolution",
    "gelu_backward",
    "graph_allocator",
    "matmul",
    "memory",
    "reorder",
    "scratchpad",
]


def matmul(
    a: _Input,
    b: _Input,
    bias: _Input | None = None,
    activation: _Activation = None,
    out: Tensor | None = None,
) -> Tensor:
    """`activation(a @ b + bias)`. Leading axes broadcast; `bias` has one value a column."""
    return _run(
        _plans.matmul, {"a": a, "b": b, "bias": bias}, (_plans.epilogue_of(activation),), out
    )


def convolution(
    x: _Input,
    weights: _Input,
    bias: _Input | None = None,
    activation: _Activation = None,
    out: Tensor | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    """A convolution over one to three axes, with the shapes and options of torch's `conv2d`."""
    window = (
        _integers("stride", stride),
        _integers("padding", padding),
        _integers("dilation", dilation),
    )
    options = (_plans.epilogue_of(activation), window, operator.index(groups))
    return _run(_plans.convolution, {"x": x, "weights": weights, "bias": bias}, options, out)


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


def _integers(name: str, value: Any) -> tuple[int, ...]:
    try:
        if hasattr(value, "__len__"):
            return tuple(map(operator.index, value))
        return (operator.index(value),)
    except TypeError:
        raise TypeError(f"{name} must be an integer or several, not {value!r}") from None
