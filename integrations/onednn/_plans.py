"""Each op's shape rules and primitive. A planner takes the dtype, input shapes and options."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy

from inferpool.integrations.onednn._api import Dnnl, dims
from inferpool.integrations.onednn._layouts import Layout, Shape, parse_layout
from inferpool.integrations.onednn._library import Handle, Library
from inferpool.integrations.onednn._primitive import CACHE_CAPACITY, DATA_TYPES, Operand, Plan

DType = numpy.dtype[Any]

_EPILOGUES = {"relu": Dnnl.eltwise_relu, "gelu": Dnnl.eltwise_gelu_erf}
# oneDNN's kernels compute with these in 32 bits.
_LARGEST_WINDOW_OPTION = 32767


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _require_float32(dtype: DType) -> None:
    if dtype != numpy.float32:
        raise TypeError(f"this op takes float32, not {dtype}")


def epilogue_of(activation: object) -> int | None:
    if activation is None:
        return None
    if isinstance(activation, str) and activation in _EPILOGUES:
        return _EPILOGUES[activation]
    raise ValueError(f"activation is 'gelu', 'relu' or None, not {activation!r}")


def _bias(bias: Shape | None, seen_as: Shape) -> list[Operand]:
    _require(bias in (None, seen_as[-1:]), f"bias must have the shape {seen_as[-1:]}, not {bias}")
    return [] if bias is None else [Operand(Dnnl.ARG_BIAS, seen_as)]


def _product(result: Shape, a: Shape, b: Shape, a_filler: float = 0.0) -> list[Operand]:
    # oneDNN writes nothing for a sum of no terms, so it is given one term that is zero.
    terms = max(a[-1], 1)
    return [
        Operand(Dnnl.ARG_DST, result),
        Operand(Dnnl.ARG_SRC, (*a[:-1], terms), filler=a_filler),
        Operand(Dnnl.ARG_WEIGHTS, (*b[:-2], terms, b[-1])),
    ]


def _describe_product(
    dnnl: Library, attributes: Handle, result: Handle, a: Handle, b: Handle, bias: object = None
) -> Handle:
    return dnnl.create("matmul_primitive_desc_create", dnnl.engine, a, b, bias, result, attributes)


@lru_cache(CACHE_CAPACITY)
def matmul(dtype: DType, a: Shape, b: Shape, bias: Shape | None, epilogue: int | None) -> Plan:
    _require_float32(dtype)
    mismatch = f"cannot multiply the shapes {a} and {b}"
    rank = max(len(a), len(b))
    _require(min(len(a), len(b)) >= 2, f"{mismatch}: each needs two axes or more")
    _require(rank <= Dnnl.MAX_NDIMS, f"{mismatch}: oneDNN takes {Dnnl.MAX_NDIMS:d} axes at most")
    _require(a[-1] == b[-2], f"{mismatch}: {a[-1]} columns against {b[-2]} rows")
    try:
        shape = (*numpy.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])
    except ValueError:
        raise ValueError(f"{mismatch}: their leading axes do not broadcast") from None

    if len(b) == 2:
        rows = math.prod(a[:-1])
        operands = _product((rows, b[1]), (rows, a[-1]), b)
    else:
        operands = _product(shape, (1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b)
    operands += _bias(bias, (1,) * (len(operands[0].dims) - 1) + b[-1:])
    return Plan(shape, dtype, operands, _describe_product, epilogue)


@lru_cache(CACHE_CAPACITY)
def bias_gradient(dtype: DType, ones: None, gradient: Shape) -> Plan:
    """A row of ones times the gradient, which unlike oneDNN's reduction takes a single row too."""
    _require_float32(dtype)
    _require(gradient, "gradient needs one axis or more")
    rows, columns = math.prod(gradient[:-1]), gradient[-1]
    operands = _product((1, columns), (1, rows), (rows, columns), a_filler=1.0)
    return Plan((columns,), dtype, operands, _describe_product)


@lru_cache(CACHE_CAPACITY)
def gelu_backward(dtype: DType, x: Shape, gradient: Shape) -> Plan:
    _require_float32(dtype)
    _require(x == gradient, f"x has the shape {x} and gradient {gradient}: they must be equal")

    def describe(dnnl: Library, attributes: Handle, flat: Handle, *_: Handle) -> Handle:
        gelu = (Dnnl.eltwise_gelu_erf, flat, flat)
        forward = (dnnl.engine, Dnnl.forward_training, *gelu, 0, 0, None)
        hint = dnnl.create("eltwise_forward_primitive_desc_create", *forward)
        backward = (dnnl.engine, *gelu, flat, 0, 0, hint, attributes)
        return dnnl.create("eltwise_backward_primitive_desc_create", *backward, keeps=hint)

    roles = (Dnnl.ARG_DIFF_SRC, Dnnl.ARG_SRC, Dnnl.ARG_DIFF_DST)
    operands = [Operand(role, (math.prod(x),)) for role in roles]
    return Plan(x, dtype, operands, describe, may_overwrite="gradient")


def _per_axis(name: str, values: Shape, axes: int, least: int) -> Shape:
    _require(len(values) in (1, axes), f"{name} needs one value or {axes}, not {values}")
    in_range = least <= min(values) and max(values) <= _LARGEST_WINDOW_OPTION
    _require(in_range, f"{name} must be from {least} to {_LARGEST_WINDOW_OPTION}, not {values}")
    return values * (axes // len(values))


@lru_cache(CACHE_CAPACITY)
def convolution(
    dtype: DType,
    x: Shape,
    weights: Shape,
    bias: Shape | None,
    epilogue: int | None,
    window: tuple[Shape, Shape, Shape],
    groups: int,
) -> Plan:
    _require_float32(dtype)
    mismatch = f"cannot convolve the shape {x} with weights {weights}"
    _require(3 <= len(x) == len(weights) <= 5, f"{mismatch}: both need 3, 4 or 5 axes")
    (batch, channels, *image), (filters, depth, *kernel) = x, weights
    grouped = groups >= 1 and channels == depth * groups and filters % groups == 0
    _require(grouped, f"{mismatch}: the channels do not match with groups={groups}")
    _require(min(*image, *kernel) > 0, f"{mismatch}: a spatial axis is empty")
    stride = _per_axis("stride", window[0], len(image), 1)
    padding = _per_axis("padding", window[1], len(image), 0)
    gaps = tuple(step - 1 for step in _per_axis("dilation", window[2], len(image), 1))
    room = [
        length + 2 * pad - taps - (taps - 1) * gap
        for length, pad, taps, gap in zip(image, padding, kernel, gaps, strict=True)
    ]
    _require(min(room) >= 0, f"{mismatch}: the kernel is larger than the padded input")
    shape = (batch, filters, *(spare // step + 1 for spare, step in zip(room, stride, strict=True)))

    def describe(
        dnnl: Library, attributes: Handle, y: Handle, x: Handle, w: Handle, bias: object = None
    ) -> Handle:
        kind = (dnnl.engine, Dnnl.forward_inference, Dnnl.convolution_direct)
        geometry = map(dims, (stride, gaps, padding, padding))
        arguments = (*kind, x, w, bias, y, *geometry, attributes)
        return dnnl.create("convolution_forward_primitive_desc_create", *arguments)

    depth = max(depth, 1)  # as in _product
    by_group = (groups, filters // groups) if groups > 1 else (filters,)
    operands = [
        Operand(Dnnl.ARG_DST, shape),
        Operand(Dnnl.ARG_SRC, (batch, depth * groups, *image)),
        Operand(Dnnl.ARG_WEIGHTS, (*by_group, depth, *kernel)),
        *_bias(bias, (filters,)),
    ]
    return Plan(shape, dtype, operands, describe, epilogue)


def _logical_shape(stored: Shape, layout: Layout, given: Shape | None) -> Shape:
    rank = len(layout.order)
    if given is None:
        _require(not layout.blocks, f"{layout.name!r} may hold padding: give the logical shape=")
        _require(len(stored) == rank, f"{layout.name!r} has {rank} axes, and x the shape {stored}")
        return tuple(stored[layout.order.index(axis)] for axis in range(rank))
    _require(len(given) == rank and min(given) >= 0, f"{given} is no shape for {layout.name!r}")
    expected = layout.stored_shape(given)
    _require(stored == expected, f"{given} in {layout.name!r} is {expected}, but x is {stored}")
    return given


@lru_cache(CACHE_CAPACITY)
def reorder(dtype: DType, x: Shape, from_layout: str, to_layout: str, shape: Shape | None) -> Plan:
    if dtype.name not in DATA_TYPES or not dtype.isnative:
        raise TypeError(f"reorder takes {', '.join(DATA_TYPES)}, not {dtype}")
    source, target = parse_layout(from_layout), parse_layout(to_layout)
    same_rank = len(source.order) == len(target.order)
    _require(same_rank, f"{from_layout!r} and {to_layout!r} differ in their number of axes")
    logical = _logical_shape(x, source, shape)

    def describe(dnnl: Library, attributes: Handle, result: Handle, x: Handle) -> Handle:
        arguments = (x, dnnl.engine, result, dnnl.engine, attributes)
        return dnnl.create("reorder_primitive_desc_create", *arguments)

    operands = [Operand(Dnnl.ARG_DST, logical, target), Operand(Dnnl.ARG_SRC, logical, source)]
    return Plan(target.stored_shape(logical), dtype, operands, describe)
