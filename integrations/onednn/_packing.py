"""Asking oneDNN which layout an op wants for its weights, and copying them into it."""

from __future__ import annotations

import ctypes
import math
from functools import lru_cache

from inferpool._pool import Pool
from inferpool.integrations.onednn import _plans, _shim
from inferpool.integrations.onednn._api import Dnnl
from inferpool.integrations.onednn._call import check
from inferpool.integrations.onednn._inputs import Form, copy_in_c_order, describe, form_to_read
from inferpool.integrations.onednn._job import Descriptor, Job
from inferpool.integrations.onednn._layouts import (
    Layout,
    Shape,
    blocked_layouts,
    parse_layout,
    plain_layouts,
)
from inferpool.integrations.onednn._library import library
from inferpool.integrations.onednn._packed import PackedWeights, Packing
from inferpool.integrations.onednn._primitive import (
    CACHE_CAPACITY,
    INTEGERS,
    Operand,
    descriptor_of,
    fast_kernel,
    reorder_between,
)
from inferpool.integrations.onednn._quantization import NONE, Quantization


def pack(
    weights: object,
    x_shape: Shape,
    x_dtype: str | None,
    has_zero_point: bool,
    window: tuple[Shape, Shape, Shape],
    groups: int,
    pool: Pool,
) -> PackedWeights:
    held: list[object] = []
    view, address = describe("weights", weights, held)
    form, is_copied = form_to_read(view, False)
    if form.packing:
        raise TypeError("these weights are packed already")
    if not math.prod(form.shape) or min(x_shape, default=0) < 1:
        raise ValueError(f"weights {form.shape} and x_shape {x_shape} must both have elements")
    x = Form(x_dtype or ("uint8" if form.dtype in INTEGERS else form.dtype), x_shape)
    packing, job = _choose(form, x, has_zero_point, window, groups, library().thread_count())
    if is_copied:
        address = copy_in_c_order(view, address, held)
    storage = pool.empty(packing.nbytes, "uint8", capacity=packing.nbytes)
    check(_shim.run(job.address, pool._address, 1, storage.address, address))
    return PackedWeights(storage, packing)


@lru_cache(CACHE_CAPACITY)
def _choose(
    weights: Form,
    x: Form,
    has_zero_point: bool,
    window: tuple[Shape, Shape, Shape],
    groups: int,
    thread_count: int,
) -> tuple[Packing, Job]:
    """The packing, and the job that copies to it. oneDNN's choice depends on `thread_count`."""
    dnnl = library()
    kinds = (NONE, Quantization(None, has_zero_point))
    if len(weights.shape) == 2:
        plan, groups = _plans.matmul(x, weights, None, None, None, kinds, True), 1
    else:
        plan = _plans.convolution(x, weights, None, None, window, groups, None, kinds)
    operand = plan.operands[2]
    plain = descriptor_of(operand)
    wanted: Descriptor = plain
    layout = None
    if kernel := fast_kernel(plan):
        query = (kernel[1], Dnnl.query_exec_arg_md, Dnnl.ARG_WEIGHTS)
        wanted = dnnl.functions["primitive_desc_query_md"](*query)
        layout = _layout_of(wanted, operand)
    if not layout:
        wanted, layout = plain, next(plain_layouts(len(operand.dims)))
    if _is_better_transposed(weights, layout):
        layout = parse_layout("ba")
        wanted = descriptor_of(operand._replace(layout=layout))
    job = Job()
    job.add_step(
        reorder_between(plain, wanted, []), [(Dnnl.ARG_SRC, plain, 1), (Dnnl.ARG_DST, wanted, 0)]
    )
    nbytes = dnnl.functions["memory_desc_get_size"](wanted)
    return Packing(weights.dtype, weights.shape, groups, layout, wanted, nbytes, kernel), job


def _is_better_transposed(weights: Form, layout: Layout) -> bool:
    """A kernel with no layout of its own reads across rows, and misses the cache on long ones."""
    is_plain_matrix = len(weights.shape) == 2 and weights.dtype == "float32" and not layout.blocks
    return is_plain_matrix and weights.shape[1] > weights.shape[0]


def _layout_of(descriptor: Descriptor, operand: Operand) -> Layout | None:
    """An op that wants another layout reads the values through this one."""
    kind = library().read(ctypes.c_int, "memory_desc_query", descriptor, Dnnl.query_format_kind)
    if kind != Dnnl.blocked:
        return None
    count = library().read(
        ctypes.c_int, "memory_desc_query", descriptor, Dnnl.query_inner_nblks_s32
    )
    axes = _query_axes(descriptor, Dnnl.query_inner_idxs, count)
    blocks = tuple(zip(axes, _query_axes(descriptor, Dnnl.query_inner_blks, count), strict=True))
    rank = len(operand.dims)
    strides = _query_axes(descriptor, Dnnl.query_strides, rank)
    for layout in blocked_layouts(rank, blocks) if blocks else plain_layouts(rank):
        candidate = descriptor_of(operand._replace(layout=layout))
        if _query_axes(candidate, Dnnl.query_strides, rank) == strides:
            return layout
    return None


def _query_axes(descriptor: Descriptor, query: int, count: int) -> Shape:
    address = library().read(ctypes.c_void_p, "memory_desc_query", descriptor, query)
    return tuple((ctypes.c_int64 * count).from_address(address))
