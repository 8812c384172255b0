"""From a plan, which is plain Python, to a primitive that the shim can run."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy

from inferpool._native import tag_named
from inferpool.integrations.onednn._api import Dnnl, dims
from inferpool.integrations.onednn._layouts import Layout, Shape
from inferpool.integrations.onednn._library import Handle, Library, library

CACHE_CAPACITY = 256
DATA_TYPES = {
    "float32": Dnnl.f32,
    "float16": Dnnl.f16,
    "bfloat16": Dnnl.bf16,
    "int32": Dnnl.s32,
    "int8": Dnnl.s8,
    "uint8": Dnnl.u8,
}


class Operand(NamedTuple):
    role: int
    dims: Shape  # as oneDNN sees them
    layout: Layout | None = None  # None is C order
    filler: float = 0.0  # of the block that stands in for an input with no elements


@dataclass(eq=False, slots=True)
class Plan:
    """An op at given shapes, checked. The first operand is the result."""

    shape: Shape
    dtype: numpy.dtype[Any]
    operands: list[Operand]
    # Makes the primitive descriptor from the attributes and the operands' descriptors.
    describe: Callable[..., Handle]
    epilogue: int | None = None
    may_overwrite: str | None = None  # the input that `out` may be


class _NativeOperand(ctypes.Structure):
    _fields_ = (
        ("descriptor", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("role", ctypes.c_int),
        ("filled", ctypes.c_bool),
        ("filler", ctypes.c_float),
    )


class _Job(ctypes.Structure):
    _fields_ = (
        ("calls", ctypes.c_void_p),
        ("engine", ctypes.c_void_p),
        ("primitive", ctypes.c_void_p),
        ("tag", ctypes.c_uint32),
        ("count", ctypes.c_int),
        ("operands", _NativeOperand * 5),
    )


class Primitive(NamedTuple):
    """Whoever runs the job holds this, so eviction from the cache destroys nothing in use."""

    job_address: int
    keeps: object


@lru_cache(CACHE_CAPACITY)
def primitive_for(plan: Plan, thread_count: int) -> Primitive:
    """`thread_count` is in the key because oneDNN sizes scratchpads by it."""
    dnnl = library()
    descriptors = [_descriptor(dnnl, operand, plan.dtype) for operand in plan.operands]
    description = plan.describe(dnnl, _attributes(dnnl, plan.epilogue), *descriptors)
    primitive = dnnl.create("primitive_create", description)

    size_of = dnnl.functions["memory_desc_get_size"]
    operands = [
        _NativeOperand(descriptor.handle, size_of(descriptor), operand.role, True, operand.filler)
        for operand, descriptor in zip(plan.operands, descriptors, strict=True)
    ]
    scratchpad = dnnl.functions["primitive_desc_query_md"](description, Dnnl.query_scratchpad_md, 0)
    if size := size_of(scratchpad):
        operands.append(_NativeOperand(scratchpad, size, Dnnl.ARG_SCRATCHPAD))
    job = _Job(
        ctypes.addressof(dnnl.shim_calls),
        dnnl.engine.handle,
        primitive.handle,
        tag_named("onednn"),
        len(operands),
        tuple(operands),
    )
    return Primitive(ctypes.addressof(job), (job, primitive, description, descriptors))


def _descriptor(dnnl: Library, operand: Operand, dtype: numpy.dtype[Any]) -> Handle:
    shape, layout = operand.dims, operand.layout
    common = (len(shape), dims(shape), DATA_TYPES[dtype.name])
    if layout and layout.blocks:
        descriptor = dnnl.create("memory_desc_create_with_tag", *common, layout.tag())
    else:
        strides = dims(layout.strides(shape)) if layout else None
        descriptor = dnnl.create("memory_desc_create_with_strides", *common, strides)

    # Buffers were checked against the plan's sizes, so oneDNN must agree with them.
    planned = math.prod(layout.stored_shape(shape) if layout else shape) * dtype.itemsize
    size = dnnl.functions["memory_desc_get_size"](descriptor)
    if size != planned:
        raise RuntimeError(f"oneDNN takes {size} bytes for the shape {shape}, not {planned}")
    return descriptor


def _attributes(dnnl: Library, epilogue: int | None) -> Handle:
    attributes = dnnl.create("primitive_attr_create")
    dnnl.call("primitive_attr_set_scratchpad_mode", attributes, Dnnl.scratchpad_mode_user)
    if epilogue is not None:
        post_ops = dnnl.create("post_ops_create")
        dnnl.call("post_ops_append_eltwise", post_ops, epilogue, 0, 0)
        dnnl.call("primitive_attr_set_post_ops", attributes, post_ops)
    return attributes
