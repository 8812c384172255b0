"""Putting NumPy's large arrays on the default pool."""

from __future__ import annotations

from contextvars import Context

import numpy as np

from inferpool._errors import HookError, is_limit_error
from inferpool._ffi import ffi, lib
from inferpool._pool import default_pool
from inferpool.integrations.numpy._callers import probe_callers
from inferpool.integrations.numpy._internals import numpy_core_module, shim
from inferpool.integrations.numpy._refusals import recognize_refusals


def _allocations_reach_pool() -> bool:
    try:
        array = np.empty(shim.SMALLEST_POOLED_BYTES, np.uint8)
    except MemoryError as error:
        if is_limit_error(error):
            return True
        raise
    return bool(lib.inferpool_owns(default_pool()._handle, ffi.from_buffer(array)))


def _follow_huge_page_setting(core: object) -> None:
    if get_setting := getattr(core, "_get_madvise_hugepage", None):
        covers_zeroed = tuple(map(int, np.__version__.split(".")[:2])) >= (2, 2)
        shim.follow_huge_pages(get_setting, covers_zeroed)


def install() -> None:
    core = numpy_core_module("_multiarray_umath")
    api = getattr(core, "_ARRAY_API", None)
    if api is None:
        raise HookError("its C interface is not in the known place")
    recognize_refusals()
    _follow_huge_page_setting(core)
    try:
        shim.enable(api)
    except ValueError as error:
        raise HookError(str(error)) from error
    try:
        # In an empty context, since the caller's may hold a handler of its own.
        Context().run(probe_callers)
        if not Context().run(_allocations_reach_pool):
            raise HookError("its arrays do not come from its default memory handler")
    except BaseException:
        uninstall()
        raise


def uninstall() -> None:
    shim.disable()


def exercise() -> object:
    return np.sqrt(np.arange(1 << 18, dtype=np.float64))
