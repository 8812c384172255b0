"""Each op's shape rules and primitive. A planner takes the inputs' forms, then options."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import pairwise

import numpy

from inferpool.integrations.onednn._api import Dnnl, dims
from inferpool.integrations.onednn._inputs import ITEM_SIZES, Form, form_of
from inferpool.integrations.onednn._layouts import Layout, Shape, parse_layout
from inferpool.integrations.onednn._library import Handle, Library
from inferpool.integrations.onednn._precision import quantize, result_dtype
from inferpool.integrations.onednn._primitive import CACHE_CAPACITY, Operand, Plan
from inferpool.integrations.onednn._quantization import Quantization

_EPILOGUES = {"relu": Dnnl.eltwise_relu, "gelu": Dnnl.eltwise_gelu_erf}
# oneDNN's kernels compute with these in 32 bits.
_LARGEST_WINDOW_OPTION = 32767


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _require_float32(**inputs: Form) -> None:
    for name, form in inputs.items():
        if form.dtype != "float32":
            raise TypeError(f"{name} must be float32, not {form.dtype}")


def epilogue_of(activation: object) -> int | None:
    if activation is None:
        return None
    if isinstance(activation, str) and activation in _EPILOGUES:
        return _EPILOGUES[activation]
    raise ValueError(f"activation is 'gelu', 'relu' or None, not {activation!r}")


def _seen_as(role: int, form: Form, shape: Shape, strides: Shape | None) -> Operand:
    seen = form_of(form.dtype, shape, strides)
    assert seen
    if form.packing:
        return Operand(role, shape, form.dtype, layout=form.packing.layout, packing=form.packing)
    return Operand(role, shape, form.dtype, seen.strides)


def _with_rank(role: int, form: Form, rank: int) -> Operand:
    added = (1,) * (rank - len(form.shape))
    return _seen_as(role, form, added + form.shape, form.strides and added + form.strides)


def _bias(bias: Form | None, channels: int, rank: int) -> list[Operand]:
    if bias is None:
        return []
    _require(bias.shape == (channels,), f"bias must have the shape {(channels,)}, not {bias.shape}")
    return [_with_rank(Dnnl.ARG_BIAS, bias, rank)]


def _one_zero_term(operand: Operand, axis: int, length: int = 1) -> Operand:
    """oneDNN writes nothing for a sum of no terms."""
    shape = list(operand.dims)
    shape[axis] = length
    return Operand(operand.role, tuple(shape), filler=0.0)


def _as_rows(a: Form) -> Operand | None:
    """With its leading axes merged into one, where their strides allow that."""
    shape = (math.prod(a.shape[:-1]), a.shape[-1])
    if a.strides is None:
        return _seen_as(Dnnl.ARG_SRC, a, shape, None)
    axes = [axis for axis in zip(a.strides[:-1], a.shape[:-1], strict=True) if axis[1] > 1]
    if any(outer != step * length for (outer, _), (step, length) in pairwise(axes)):
        return None
    return _seen_as(Dnnl.ARG_SRC, a, shape, (axes[-1][0] if axes else 1, a.strides[-1]))


def _describe_product(
    dnnl: Library, attributes: Handle, result: Handle, a: Handle, b: Handle, bias: object = None
) -> Handle:
    return dnnl.create("matmul_primitive_desc_create", dnnl.engine, a, b, bias, result, attributes)


@lru_cache(CACHE_CAPACITY)
def matmul(
    left: Form,
    right: Form,
    bias: Form | None,
    epilogue: int | None,
    dtype: str | None = None,
    kinds: tuple[Quantization, ...] = (),
    is_for_packing: bool = False,
) -> Plan:
    dtype = result_dtype(("a", "b"), left, right, bias, dtype)
    a, b = left.shape, right.shape
    mismatch = f"cannot multiply the shapes {a} and {b}"
    rank = max(len(a), len(b))
    _require(not right.packing or len(b) == 2, f"{mismatch}: b is packed for a convolution")
    _require(min(len(a), len(b)) >= 2, f"{mismatch}: each needs two axes or more")
    _require(rank <= Dnnl.MAX_NDIMS, f"{mismatch}: oneDNN takes {Dnnl.MAX_NDIMS:d} axes at most")
    _require(a[-1] == b[-2], f"{mismatch}: {a[-1]} columns against {b[-2]} rows")
    try:
        shape = (*numpy.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])
    except ValueError:
        raise ValueError(f"{mismatch}: their leading axes do not broadcast") from None

    rows = _as_rows(left) if len(b) == 2 else None
    rank = 2 if rows else rank
    operands = [
        Operand(Dnnl.ARG_DST, (rows.dims[0], b[1]) if rows else shape, dtype),
        rows or _with_rank(Dnnl.ARG_SRC, left, rank),
        _with_rank(Dnnl.ARG_WEIGHTS, right, rank),
        *_bias(bias, b[-1], rank),
    ]
    operands = quantize(("a", "b"), operands, kinds, (rank - 1,), epilogue)
    if not a[-1]:
        operands[1:3] = _one_zero_term(operands[1], -1), _one_zero_term(operands[2], -2)
    packs = is_for_packing or bool(right.packing and right.packing.layout.blocks)
    return Plan(shape, operands, _describe_product, epilogue, terms=a[-1], has_packed_weights=packs)


@lru_cache(CACHE_CAPACITY)
def bias_gradient(ones: None, gradient: Form) -> Plan:
    """A row of ones times the gradient, which unlike oneDNN's reduction takes a single row too."""
    _require_float32(gradient=gradient)
    _require(gradient.shape, "gradient needs one axis or more")
    rows, columns = math.prod(gradient.shape[:-1]), gradient.shape[-1]
    summed = Operand(Dnnl.ARG_WEIGHTS, (rows, columns))
    operands = [
        Operand(Dnnl.ARG_DST, (1, columns)),
        Operand(Dnnl.ARG_SRC, (1, max(rows, 1)), filler=1.0),
        summed if rows else _one_zero_term(summed, 0),
    ]
    return Plan((columns,), operands, _describe_product)


@lru_cache(CACHE_CAPACITY)
def gelu_backward(x: Form, gradient: Form) -> Plan:
    _require_float32(x=x, gradient=gradient)
    shapes = f"x has the shape {x.shape} and gradient {gradient.shape}"
    _require(x.shape == gradient.shape, f"{shapes}: they must be equal")

    def describe(dnnl: Library, attributes: Handle, flat: Handle, *_: Handle) -> Handle:
        gelu = (Dnnl.eltwise_gelu_erf, flat, flat)
        forward = (dnnl.engine, Dnnl.forward_training, *gelu, 0, 0, None)
        hint = dnnl.create("eltwise_forward_primitive_desc_create", *forward)
        backward = (dnnl.engine, *gelu, flat, 0, 0, hint, attributes)
        return dnnl.create("eltwise_backward_primitive_desc_create", *backward, keeps=hint)

    roles = (Dnnl.ARG_DIFF_SRC, Dnnl.ARG_SRC, Dnnl.ARG_DIFF_DST)
    operands = [Operand(role, (math.prod(x.shape),)) for role in roles]
    return Plan(x.shape, operands, describe, may_overwrite="gradient")


def _per_axis(name: str, values: Shape, axes: int, least: int) -> Shape:
    _require(len(values) in (1, axes), f"{name} needs one value or {axes}, not {values}")
    in_range = least <= min(values) and max(values) <= _LARGEST_WINDOW_OPTION
    _require(in_range, f"{name} must be from {least} to {_LARGEST_WINDOW_OPTION}, not {values}")
    return values * (axes // len(values))


@lru_cache(CACHE_CAPACITY)
def convolution(
    images: Form,
    kernels: Form,
    bias: Form | None,
    epilogue: int | None,
    window: tuple[Shape, Shape, Shape],
    groups: int,
    dtype: str | None = None,
    kinds: tuple[Quantization, ...] = (),
) -> Plan:
    dtype = result_dtype(("x", "weights"), images, kernels, bias, dtype)
    x, weights = images.shape, kernels.shape
    mismatch = f"cannot convolve the shape {x} with weights {weights}"
    _require(3 <= len(x) == len(weights) <= 5, f"{mismatch}: both need 3, 4 or 5 axes")
    (batch, channels, *image), (filters, depth, *kernel) = x, weights
    grouped = groups >= 1 and channels == depth * groups and filters % groups == 0
    _require(grouped, f"{mismatch}: the channels do not match with groups={groups}")
    packed_for = kernels.packing.groups if kernels.packing else groups
    _require(packed_for == groups, f"{mismatch}: they are packed for groups={packed_for}")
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

    by_group, strides = weights, kernels.strides
    if groups > 1:
        by_group = (groups, filters // groups, *weights[1:])
        strides = strides and (strides[0] * by_group[1], *strides)
    operands = [
        Operand(Dnnl.ARG_DST, shape, dtype),
        _with_rank(Dnnl.ARG_SRC, images, len(x)),
        _seen_as(Dnnl.ARG_WEIGHTS, kernels, by_group, strides),
        *_bias(bias, filters, 1),
    ]
    operands = quantize(("x", "weights"), operands, kinds, (0, 1) if groups > 1 else (0,), epilogue)
    if not depth:
        operands[1] = _one_zero_term(operands[1], 1, groups)
        operands[2] = _one_zero_term(operands[2], -1 - len(kernel))
    terms = depth * math.prod(kernel)
    return Plan(
        shape,
        operands,
        describe,
        epilogue,
        terms=terms,
        prefers_own_layouts=True,
        is_pointwise=groups == 1 == max(kernel),
    )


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
def reorder(x: Form, from_layout: str, to_layout: str, shape: Shape | None) -> Plan:
    if x.dtype not in ITEM_SIZES:
        raise TypeError(f"reorder takes {', '.join(ITEM_SIZES)}, not {x.dtype}")
    source, target = parse_layout(from_layout), parse_layout(to_layout)
    same_rank = len(source.order) == len(target.order)
    _require(same_rank, f"{from_layout!r} and {to_layout!r} differ in their number of axes")
    logical = _logical_shape(x.shape, source, shape)

    def describe(dnnl: Library, attributes: Handle, result: Handle, x: Handle) -> Handle:
        arguments = (x, dnnl.engine, result, dnnl.engine, attributes)
        return dnnl.create("reorder_primitive_desc_create", *arguments)

    operands = [
        Operand(Dnnl.ARG_DST, logical, x.dtype, layout=target),
        Operand(Dnnl.ARG_SRC, logical, x.dtype, layout=source),
    ]
    return Plan(target.stored_shape(logical), operands, describe)
