"""The part of oneDNN's C interface that is used here. A test compares it with the real headers."""

from __future__ import annotations

import ctypes
from enum import IntEnum

# One letter a type, the result first: int or enum, float, size_t, pointer, string.
C_TYPES = {
    "i": ctypes.c_int,
    "f": ctypes.c_float,
    "z": ctypes.c_size_t,
    "p": ctypes.c_void_p,
    "s": ctypes.c_char_p,
}
SIGNATURES = {
    "version": "p:",
    "status2str": "s:i",
    "fmt_tag2str": "s:i",
    "get_effective_cpu_isa": "i:",
    "engine_create": "i:piz",
    "stream_create": "i:ppi",
    "stream_wait": "i:p",
    "stream_destroy": "i:p",
    "memory_desc_create_with_strides": "i:pipip",
    "memory_desc_create_with_tag": "i:pipii",
    "memory_desc_query": "i:pip",
    "memory_desc_equal": "i:pp",
    "memory_desc_get_size": "z:p",
    "memory_desc_destroy": "i:p",
    "memory_create": "i:pppp",
    "memory_destroy": "i:p",
    "post_ops_create": "i:p",
    "post_ops_append_eltwise": "i:piff",
    "post_ops_destroy": "i:p",
    "primitive_attr_create": "i:p",
    "primitive_attr_get_scratchpad_mode": "i:pp",
    "primitive_attr_set_scratchpad_mode": "i:pi",
    "primitive_attr_set_scales_mask": "i:pii",
    "primitive_attr_set_zero_points_mask": "i:pii",
    "primitive_attr_set_post_ops": "i:pp",
    "primitive_attr_destroy": "i:p",
    "matmul_primitive_desc_create": "i:ppppppp",
    "convolution_forward_primitive_desc_create": "i:ppiippppppppp",
    "reorder_primitive_desc_create": "i:pppppp",
    "eltwise_forward_primitive_desc_create": "i:ppiippffp",
    "eltwise_backward_primitive_desc_create": "i:ppipppffpp",
    "primitive_desc_get_attr": "i:pp",
    "primitive_desc_query": "i:piip",
    "primitive_desc_query_md": "p:pii",
    "primitive_desc_destroy": "i:p",
    "primitive_create": "i:pp",
    "primitive_execute": "i:ppip",
    "primitive_destroy": "i:p",
}
# A build may leave the Graph API out.
GRAPH_SIGNATURES = {"graph_allocator_create": "i:ppp"}

# The fields of `onednn_calls` in native/calls.h, in order.
SHIM_CALLS = (
    "memory_create",
    "memory_destroy",
    "stream_create",
    "stream_wait",
    "stream_destroy",
    "primitive_execute",
)


class Dnnl(IntEnum):
    """oneDNN's constants, less the prefix `dnnl_` or `DNNL_`."""

    out_of_memory = 1
    unimplemented = 3
    cpu = 1
    cpu_isa_avx2 = 0x7
    cpu_isa_avx2_vnni = 0xF
    cpu_isa_avx512_core = 0x27
    cpu_isa_avx512_core_vnni = 0x67
    f16 = 1
    bf16 = 2
    f32 = 3
    s32 = 4
    s8 = 5
    u8 = 6
    format_tag_any = 1
    blocked = 2
    format_kind_opaque = 3
    forward_training = 64
    forward_inference = 96
    convolution_direct = 1
    eltwise_relu = 32
    eltwise_gelu_erf = 49
    scratchpad_mode_user = 1
    query_engine = 1
    query_impl_info_str = 8
    query_strides = 14
    query_scratchpad_md = 136
    query_exec_arg_md = 255
    query_ndims_s32 = 256
    query_submemory_offset_s64 = 259
    query_format_kind = 262
    query_inner_nblks_s32 = 263
    query_inner_blks = 264
    query_inner_idxs = 265
    ARG_SRC = 1
    ARG_DST = 17
    ARG_WEIGHTS = 33
    ARG_BIAS = 41
    ARG_SCRATCHPAD = 80
    ARG_DIFF_SRC = 129
    ARG_DIFF_DST = 145
    ARG_ATTR_SCALES = 4096
    ARG_ATTR_ZERO_POINTS = 8192
    MAX_NDIMS = 12
    RUNTIME_SEQ = 1
    RUNTIME_OMP = 2
    RUNTIME_TBB = 4
    RUNTIME_SIZE_VAL = 1 << 63


class Version(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_int),
        ("minor", ctypes.c_int),
        ("patch", ctypes.c_int),
        ("hash", ctypes.c_char_p),
        ("cpu_runtime", ctypes.c_uint),
    )


def dims(values: tuple[int, ...]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * Dnnl.MAX_NDIMS)(*values)
