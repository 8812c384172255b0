"""Products that have been run before, which the shim then runs again with no Python.

Checking the arguments here takes a fifth as long as a small 8-bit product. A call repeats another
if only its arrays' addresses and contents differ.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy

from inferpool._tensor import Tensor
from inferpool._tensor_core import Pin
from inferpool.integrations.onednn import _shim
from inferpool.integrations.onednn._inputs import torch_types
from inferpool.integrations.onednn._job import GIVEN_SLOTS, Job
from inferpool.integrations.onednn._library import library
from inferpool.integrations.onednn._packed import PackedBytes
from inferpool.integrations.onednn._primitive import CACHE_CAPACITY, Plan

# `known_call` in native/shim.c.
_KNOWN_CALL = struct.Struct(f"PPNN{GIVEN_SLOTS}P")
# By a key of the arguments: that struct, the result's shape, and what the two point to.
_known: dict[bytes, tuple[object, ...]] = {}
# By an array's exact type: whether it must be pinned, or else its DLPack table.
_readers: dict[type, object] = {Tensor: True, Pin: False, PackedBytes: False, numpy.ndarray: False}

# Returns the status, or None for a call that is new or wrong.
repeat: Callable[..., int | None] = partial(_shim.repeat, _known, _readers)


def remember(
    arguments: Sequence[Any],
    plan: Plan,
    job: Job,
    addresses: Sequence[int],
    cells: Sequence[object],
) -> None:
    """`cells` hold the scales and zero points that are no arrays."""
    for kind in torch_types():
        if table := getattr(kind, "__dlpack_c_exchange_api__", None):
            _readers[kind] = table
    if not (identity := _shim.identify(_readers, *arguments)):
        return
    key, starts = identity
    used = [*addresses, *[0] * (GIVEN_SLOTS - len(addresses))]
    if any(
        start not in (0, at) for start, at in zip(memoryview(starts).cast("P"), used, strict=True)
    ):
        return  # the job read a copy
    thread_count = ctypes.cast(library().thread_count, ctypes.c_void_p).value
    packed = _KNOWN_CALL.pack(job.address, thread_count, job.threads, plan.nbytes, *used)
    if len(_known) >= CACHE_CAPACITY:
        _known.clear()
    dtypes = [getattr(each, "dtype", None) for each in arguments]
    _known[key] = (packed, plan.shape, job, cells, dtypes)
