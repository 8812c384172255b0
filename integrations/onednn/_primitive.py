"""From a plan, which is plain Python, to a job: its primitive, and any copies around that."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from inferpool.integrations.onednn._api import Dnnl, dims
from inferpool.integrations.onednn._inputs import ITEM_SIZES
from inferpool.integrations.onednn._job import Argument, Descriptor, Job, scale_slot
from inferpool.integrations.onednn._layouts import Layout, Shape, parse_layout
from inferpool.integrations.onednn._library import Handle, library
from inferpool.integrations.onednn._packed import Packing

CACHE_CAPACITY = 256
_CONFLICTING_ROW_BYTES = 2048
LARGEST_EXACT_FLOAT32 = 1 << 24
INTEGERS = ("int8", "uint8")
_DATA_TYPES = {
    "float32": Dnnl.f32,
    "float16": Dnnl.f16,
    "bfloat16": Dnnl.bf16,
    "int32": Dnnl.s32,
    "int8": Dnnl.s8,
    "uint8": Dnnl.u8,
}
# The bits that AVX2-VNNI and AVX512-VNNI add to an instruction set's number.
_VNNI = (Dnnl.cpu_isa_avx2_vnni ^ Dnnl.cpu_isa_avx2) | (
    Dnnl.cpu_isa_avx512_core_vnni ^ Dnnl.cpu_isa_avx512_core
)


class Operand(NamedTuple):
    role: int
    dims: Shape  # as oneDNN sees them
    dtype: str = "float32"
    strides: Shape | None = None  # with neither these nor a layout, it is in C order
    layout: Layout | None = None
    filler: float | None = None  # of the block that stands in for an input with no elements
    scale_axes: int | None = None  # a mask of those along which its scale varies
    has_zero_point: bool = False
    packing: Packing | None = None


@dataclass(eq=False, slots=True)
class Plan:
    """An op at given shapes, checked. The first operand is the result."""

    shape: Shape
    operands: list[Operand]
    # Makes the primitive descriptor from the attributes and the operands' descriptors.
    describe: Callable[..., Handle]
    epilogue: int | None = None
    may_overwrite: str | None = None  # the input that `out` may be
    # For a matmul or a convolution: how many products make one result.
    terms: int | None = None
    prefers_own_layouts: bool = False
    has_packed_weights: bool = False
    is_pointwise: bool = False
    dtype: str = field(init=False)
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.dtype = self.operands[0].dtype
        self.nbytes = math.prod(self.shape) * ITEM_SIZES[self.dtype]


@lru_cache(CACHE_CAPACITY)
def primitive_for(plan: Plan, thread_count: int) -> Job:
    """`thread_count` is in the key because oneDNN sizes scratchpads by it."""
    if kernel := fast_kernel(plan):
        return _job(plan, *kernel)
    seen = _last_resort(plan)
    return _job(plan, seen, _describe(plan, seen))


def fast_kernel(plan: Plan) -> tuple[list[Operand], Handle] | None:
    """The operands as it is shown them, and its primitive descriptor."""
    for seen in _preferred_forms(plan):
        try:
            description = _describe(plan, seen)
        except NotImplementedError:
            continue
        # A reference kernel is a thousand times slower than any copy.
        if b"ref" not in _kernel_name(description):
            return seen, description
    return None


def _preferred_forms(plan: Plan) -> Iterator[list[Operand]]:
    """The operands as the op's primitive might be shown them, the cheapest way first."""
    if not plan.terms or (plan.operands[1].dtype in INTEGERS and not _has_integer_kernel(plan)):
        return
    # Its kernels accept a bias with strides, and then ignore them.
    bias = [each._replace(strides=None) for each in plan.operands[3:]]
    # Left to choose, it puts channels last. For so little arithmetic, getting there and back is
    # half of the time.
    result, x, weights = plan.operands[:3]
    if plan.is_pointwise and not x.strides and x.dtype not in INTEGERS:
        for block in (16, 8):
            if not (x.dims[1] % block or result.dims[1] % block):
                yield [_in_blocks(result, block), _in_blocks(x, block), weights, *bias]
    yield plan.operands[:3] + bias
    if any(each.strides for each in plan.operands[:3]):
        yield [each._replace(strides=None) for each in plan.operands]


def _in_blocks(operand: Operand, channels: int) -> Operand:
    name = f"aB{'cde'[: len(operand.dims) - 2]}{channels}b"
    return operand._replace(layout=parse_layout(name))


def _has_integer_kernel(plan: Plan) -> bool:
    # Without VNNI oneDNN adds pairs of 8-bit products in 16 bits, where they saturate.
    has_vnni = library().functions["get_effective_cpu_isa"]() & _VNNI
    return bool(has_vnni) and plan.operands[2].dtype == "int8"


def _may_exceed_float32(plan: Plan) -> bool:
    if plan.dtype != "int32" or plan.terms is None:
        return False
    largest = (255 if x.dtype == "uint8" or x.has_zero_point else 128 for x in plan.operands[1:3])
    return plan.terms * math.prod(largest) > LARGEST_EXACT_FLOAT32


def may_round(plan: Plan) -> bool:
    """oneDNN passes an int32 sum through float32 if it corrects it for a sign or a zero point."""
    if not _may_exceed_float32(plan):
        return False
    x, weights = plan.operands[1:3]
    return x.dtype == "int8" or x.has_zero_point or weights.has_zero_point


def _last_resort(plan: Plan) -> list[Operand]:
    """Every CPU has float32."""
    if plan.terms is None:
        return plan.operands
    if _may_exceed_float32(plan):
        raise RuntimeError(
            "oneDNN has no exact 8-bit kernel for these inputs on this CPU, and float32 could "
            f"round their sums of {plan.terms} terms: ask for a float32 result, not int32"
        )
    return [Operand(each.role, each.dims) for each in plan.operands]


def _kernel_name(description: Handle) -> bytes:
    query = ("primitive_desc_query", description, Dnnl.query_impl_info_str, 0)
    return ctypes.string_at(library().read(ctypes.c_void_p, *query))


def _describe(plan: Plan, seen: list[Operand]) -> Handle:
    def is_left_to_onednn(operand: Operand) -> bool:
        if operand.role == Dnnl.ARG_WEIGHTS:
            return plan.prefers_own_layouts or plan.has_packed_weights
        return plan.prefers_own_layouts and not operand.layout

    descriptors = (_undecided(x) if is_left_to_onednn(x) else descriptor_of(x) for x in seen)
    return plan.describe(library(), _attributes(seen, plan.epilogue), *descriptors)


class _Place(NamedTuple):
    descriptor: Descriptor
    slot: int
    dtype: str


def _job(plan: Plan, seen: list[Operand], description: Handle) -> Job:
    job, query = Job(), library().functions["primitive_desc_query_md"]
    arguments: list[Argument] = []
    routes = []
    for slot, (given, shown) in enumerate(zip(plan.operands, seen, strict=True)):
        wanted = query(description, Dnnl.query_exec_arg_md, given.role)
        by_blocks = not slot and not shown.layout and _transposes_slowly(plan, shown)
        route = _route(job, given, slot, wanted, shown.dtype, by_blocks)
        arguments += [(given.role, wanted, route[-1].slot), *_parameters(shown, slot)]
        routes.append(route)
    for slot, route in enumerate(routes[1:], 1):
        _add_copies(job, route, plan.operands[slot]._replace(role=Dnnl.ARG_SRC), slot)
    job.add_step(description, arguments)
    _add_copies(job, routes[0][::-1], plan.operands[0], 0)
    return job


def _transposes_slowly(plan: Plan, shown: Operand) -> bool:
    """Rows of a result with its channels last then fall on the same few sets of the CPU's cache."""
    result = plan.operands[0]
    row_bytes = plan.prefers_own_layouts and result.dims[1] * ITEM_SIZES[result.dtype]
    return shown.dtype == result.dtype and row_bytes > 0 and row_bytes % _CONFLICTING_ROW_BYTES == 0


def _route(
    job: Job, given: Operand, slot: int, wanted: int, dtype: str, by_blocks: bool
) -> list[_Place]:
    """The places that an operand passes, from the caller's memory to the primitive's."""
    functions = library().functions
    size_of = functions["memory_desc_get_size"]
    if given.packing and functions["memory_desc_equal"](given.packing.descriptor, wanted):
        return [_Place(wanted, slot, dtype)]
    route = [_Place(descriptor_of(given), slot, given.dtype)]
    if given.filler is not None:
        job.stand_in(slot, size_of(route[0].descriptor), given.filler)
    stops: list[tuple[Descriptor, str]] = [(wanted, dtype)]
    if by_blocks:
        stops.insert(0, (descriptor_of(_in_blocks(given, 16)), dtype))
    # A copy that changes the layout as well may lose the zero point.
    if given.has_zero_point and given.dtype != dtype:
        stops[:0] = [(descriptor_of(Operand(0, given.dims, x)), x) for x in (given.dtype, dtype)]
    # Only a copy from a plain layout is sure to add the sums that an 8-bit kernel wants.
    if given.packing and given.dtype in INTEGERS:
        stops.insert(0, (descriptor_of(Operand(0, given.dims, given.dtype)), given.dtype))
    if _converts_in_order(given, dtype):
        stops.insert(0, (descriptor_of(given._replace(dtype=dtype)), dtype))
    for descriptor, its_dtype in stops:
        if not functions["memory_desc_equal"](route[-1].descriptor, descriptor):
            route.append(_Place(descriptor, job.add_slot(size_of(descriptor)), its_dtype))
    return route


def _converts_in_order(given: Operand, dtype: str) -> bool:
    """Whether the shim converts it, element by element. That takes an array with no gaps."""
    if (given.dtype, dtype) != ("bfloat16", "float32"):
        return False
    size = library().functions["memory_desc_get_size"](descriptor_of(given))
    return bool(size == math.prod(given.dims) * ITEM_SIZES[given.dtype])


def _add_copies(job: Job, route: list[_Place], operand: Operand, slot: int) -> None:
    for source, target in pairwise(route):
        if source.dtype != target.dtype and _converts_in_order(operand, "float32"):
            widens = target.dtype == "float32"
            job.add_conversion(source.slot, target.slot, math.prod(operand.dims), widens)
            continue
        # The copy that changes the dtype applies the scale and the zero point.
        scaled = operand if source.dtype != target.dtype else Operand(operand.role, operand.dims)
        copy = reorder_between(source.descriptor, target.descriptor, [scaled])
        arguments: list[Argument] = [(Dnnl.ARG_SRC, *source[:2]), (Dnnl.ARG_DST, *target[:2])]
        job.add_step(copy, arguments + _parameters(scaled, slot))


def reorder_between(source: Descriptor, target: Descriptor, scaled: list[Operand]) -> Handle:
    dnnl = library()
    ends = (source, dnnl.engine, target, dnnl.engine)
    return dnnl.create("reorder_primitive_desc_create", *ends, _attributes(scaled, None))


def _parameters(operand: Operand, slot: int) -> list[Argument]:
    found: list[Argument] = []
    if (axes := operand.scale_axes) is not None:
        count = math.prod(n for axis, n in enumerate(operand.dims) if axes >> axis & 1)
        scales = descriptor_of(Operand(0, (count,)))
        found.append((Dnnl.ARG_ATTR_SCALES | operand.role, scales, scale_slot(slot)))
    if operand.has_zero_point:
        zero_point = descriptor_of(Operand(0, (1,), "int32"))
        found.append((Dnnl.ARG_ATTR_ZERO_POINTS | operand.role, zero_point, scale_slot(slot) + 1))
    return found


def _undecided(operand: Operand) -> Handle:
    common = (len(operand.dims), dims(operand.dims), _DATA_TYPES[operand.dtype])
    return library().create("memory_desc_create_with_tag", *common, Dnnl.format_tag_any)


def descriptor_of(operand: Operand) -> Handle:
    dnnl, shape, layout = library(), operand.dims, operand.layout
    common = (len(shape), dims(shape), _DATA_TYPES[operand.dtype])
    if operand.strides:
        return dnnl.create("memory_desc_create_with_strides", *common, dims(operand.strides))
    if layout and layout.blocks:
        descriptor = dnnl.create("memory_desc_create_with_tag", *common, layout.tag())
    else:
        strides = dims(layout.strides(shape)) if layout else None
        descriptor = dnnl.create("memory_desc_create_with_strides", *common, strides)

    # Buffers were checked against the plan's sizes, so oneDNN must agree with them.
    planned = math.prod(layout.stored_shape(shape) if layout else shape) * ITEM_SIZES[operand.dtype]
    size = dnnl.functions["memory_desc_get_size"](descriptor)
    if size != planned:
        raise RuntimeError(f"oneDNN takes {size} bytes for the shape {shape}, not {planned}")
    return descriptor


def _attributes(operands: list[Operand], epilogue: int | None) -> Handle:
    dnnl = library()
    attributes = dnnl.create("primitive_attr_create")
    dnnl.call("primitive_attr_set_scratchpad_mode", attributes, Dnnl.scratchpad_mode_user)
    for each in operands:
        if each.scale_axes is not None:
            dnnl.call("primitive_attr_set_scales_mask", attributes, each.role, each.scale_axes)
        if each.has_zero_point:
            dnnl.call("primitive_attr_set_zero_points_mask", attributes, each.role, 0)
    if epilogue is not None:
        post_ops = dnnl.create("post_ops_create")
        dnnl.call("post_ops_append_eltwise", post_ops, epilogue, 0, 0)
        dnnl.call("primitive_attr_set_post_ops", attributes, post_ops)
    return attributes
