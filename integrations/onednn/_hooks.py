"""Pool memory for primitives and graphs that the user makes."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from inferpool._errors import CapacityError
from inferpool._ffi import ffi, lib
from inferpool._native import check_status, tag_named
from inferpool._pool import Pool, default_pool
from inferpool._tensor import Tensor
from inferpool.integrations.onednn._api import GRAPH_SIGNATURES, Dnnl
from inferpool.integrations.onednn._inputs import type_name
from inferpool.integrations.onednn._library import Handle, library


def memory(t: Tensor, descriptor: object, engine: object = None) -> Handle:
    """`t`'s buffer as a `dnnl_memory_t`, if its capacity is at least the descriptor's size.

    Nothing is copied or written. While the result lives, the buffer stays where it is.
    """
    if not isinstance(t, Tensor):
        raise TypeError(f"t must be an inferpool.Tensor, as from pool.empty, not {type_name(t)}")
    dnnl = library()
    described = _pointer("descriptor", descriptor)
    owner = dnnl.engine if engine is None else _pointer("engine", engine)
    size = _size(described)
    pin = t._pin()
    if (capacity := pin.capacity) < size:
        del pin  # or the traceback would keep the tensor from growing
        raise CapacityError(
            f"the tensor has a capacity of {capacity} bytes, and the descriptor needs {size}"
        )
    return dnnl.create("memory_create", described, owner, pin.address, keeps=(pin, engine))


def scratchpad(primitive_descriptor: object, pool: Pool | None = None) -> Handle:
    """A `dnnl_memory_t` to pass as DNNL_ARG_SCRATCHPAD, on a block of `pool` or the default."""
    if pool is not None and not isinstance(pool, Pool):
        raise TypeError(f"pool must be a Pool, not {type(pool).__name__}")
    dnnl = library()
    primitive = _pointer("primitive_descriptor", primitive_descriptor)
    attributes = dnnl.read(ctypes.c_void_p, "primitive_desc_get_attr", primitive)
    mode = dnnl.read(ctypes.c_int, "primitive_attr_get_scratchpad_mode", attributes)
    if mode != Dnnl.scratchpad_mode_user:
        raise ValueError(
            "this primitive allocates its own scratchpad: make it with dnnl_scratchpad_mode_user"
        )
    engine = dnnl.read(ctypes.c_void_p, "primitive_desc_query", primitive, Dnnl.query_engine, 0)
    descriptor = dnnl.functions["primitive_desc_query_md"](primitive, Dnnl.query_scratchpad_md, 0)
    block = _block(pool or default_pool(), _size(descriptor))
    return dnnl.create("memory_create", descriptor, engine, _pointer("block", block), keeps=block)


@cache
def graph_allocator() -> Handle:
    """A `dnnl_graph_allocator_t` on the default pool. It lasts as long as the process.

    oneDNN crashes on a failed allocation, so what the pool refuses is counted and left to libc.
    """
    default_pool()  # a bad setting raises here, where the callbacks could only pass it over
    dnnl = library()
    dnnl.declare(GRAPH_SIGNATURES)
    callbacks = (dnnl.shim.inferpool_onednn_graph_allocate, dnnl.shim.inferpool_onednn_graph_free)
    return dnnl.create("graph_allocator_create", *callbacks)


def _pointer(name: str, handle: Any) -> int:
    address = getattr(handle, "_as_parameter_", handle)
    if isinstance(address, ctypes.c_void_p | ctypes._Pointer):
        address = ctypes.cast(address, ctypes.c_void_p).value or 0
    elif isinstance(address, ffi.CData):
        address = int(ffi.cast("uintptr_t", address))
    if type(address) is not int:
        raise TypeError(
            f"{name} must be a oneDNN handle (a ctypes or cffi pointer, or its address), "
            f"not {type(handle).__name__}"
        )
    if not 4096 <= address < 1 << 64:
        raise ValueError(f"{name} is not a oneDNN handle: its address is {address}")
    return address


def _size(descriptor: int) -> int:
    dnnl = library()
    rank = dnnl.read(ctypes.c_int, "memory_desc_query", descriptor, Dnnl.query_ndims_s32)
    kind = dnnl.read(ctypes.c_int, "memory_desc_query", descriptor, Dnnl.query_format_kind)
    if rank and kind not in (Dnnl.blocked, Dnnl.format_kind_opaque):
        raise ValueError("the descriptor has no dense layout: its format is 'any' or sparse")
    if dnnl.read(ctypes.c_int64, "memory_desc_query", descriptor, Dnnl.query_submemory_offset_s64):
        raise ValueError("the descriptor is a sub-memory at an offset, whose size is not known")
    size: int = dnnl.functions["memory_desc_get_size"](descriptor)
    if size == Dnnl.RUNTIME_SIZE_VAL:
        raise ValueError("the descriptor has run-time dimensions, so its size is not known")
    return size


def _block(pool: Pool, size: int) -> Any:
    """A block that is freed with its last reference."""
    handle, block = pool._handle, ffi.new("void **")
    check_status(lib.inferpool_allocate(handle, size, 0, tag_named("onednn"), block))
    free, release = lib.inferpool_free, lib.inferpool_release
    lib.inferpool_retain(handle)
    return ffi.gc(block[0], lambda address: (free(handle, address), release(handle)))
