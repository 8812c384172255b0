"""Which dtypes, scales and zero points go together in a matmul or a convolution."""

from __future__ import annotations

import math

from inferpool.integrations.onednn._api import Dnnl
from inferpool.integrations.onednn._inputs import Form
from inferpool.integrations.onednn._primitive import INTEGERS, Operand
from inferpool.integrations.onednn._quantization import NONE, Quantization

_FROM_INTEGERS = ("float32", "bfloat16", "int32", *INTEGERS)
# By the first input's dtype. The first of each is the default.
_RESULTS = {
    "float32": ("float32",),
    "bfloat16": ("bfloat16", "float32"),
    "int8": _FROM_INTEGERS,
    "uint8": _FROM_INTEGERS,
}


def _one_of(dtypes: tuple[str, ...]) -> str:
    return " or ".join(filter(None, [", ".join(dtypes[:-1]), dtypes[-1]]))


def result_dtype(
    names: tuple[str, str], x: Form, weights: Form, bias: Form | None, wanted: str | None
) -> str:
    if x.dtype not in _RESULTS:
        raise TypeError(f"{names[0]} must be {_one_of(tuple(_RESULTS))}, not {x.dtype}")
    is_integer = x.dtype in INTEGERS
    partners = INTEGERS if is_integer else (x.dtype,)
    biases = ("bfloat16", "float32") if x.dtype == "bfloat16" else ("float32",)
    for name, dtype, allowed in (
        (names[1], weights.dtype, partners),
        ("bias", bias and bias.dtype, biases),
        ("the result", wanted, _RESULTS[x.dtype]),
    ):
        if dtype and dtype not in allowed:
            raise TypeError(
                f"{name} is {dtype}, but must be {_one_of(allowed)} when {names[0]} is {x.dtype}"
            )
    return wanted or _RESULTS[x.dtype][0]


def quantize(
    names: tuple[str, str],
    operands: list[Operand],
    kinds: tuple[Quantization, ...],
    channel_axes: tuple[int, ...],
    epilogue: int | None,
) -> list[Operand]:
    """`operands` with their scales and zero points. `channel_axes` are those of the weights."""
    result = operands[0]
    is_scaled = any(kind.scale is not None for kind in kinds)
    if result.dtype == "int32" and (is_scaled or epilogue or operands[3:]):
        raise ValueError("an int32 result is the plain sum: it takes no scale, bias or activation")
    quantized = list(operands)
    for index, (name, kind) in enumerate(zip(("out", *names), kinds, strict=False)):
        operand = operands[index]
        if kind == NONE:
            continue
        if operand.dtype not in INTEGERS:
            raise ValueError(
                f"{name}_scale and {name}_zero_point are for int8 and uint8, "
                f"and {name} is {operand.dtype}"
            )
        mask = None if kind.scale is None else 0
        if kind.scale and operand.role != Dnnl.ARG_WEIGHTS:
            raise ValueError(f"{name}_scale must be one number, not of the shape {kind.scale}")
        if kind.scale:
            channels = math.prod(operand.dims[axis] for axis in channel_axes)
            if kind.scale != (channels,):
                raise ValueError(
                    f"{name}_scale must be one number or have the shape {(channels,)}, "
                    f"not {kind.scale}"
                )
            mask = sum(1 << axis for axis in channel_axes)
        quantized[index] = operand._replace(scale_axes=mask, has_zero_point=kind.has_zero_point)
    return quantized
