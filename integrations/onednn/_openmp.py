"""Living with the OpenMP runtime under oneDNN, which torch may share and reconfigure."""

from __future__ import annotations

import ctypes
import os
from typing import Any

_PAUSE_SOFT = 1
# Called without handing over the GIL: every op asks.
_Count = ctypes.PYFUNCTYPE(ctypes.c_int)


def attach(onednn: ctypes.CDLL) -> Any:
    """Make fork safe, and return a C function that gives the calling thread's team size."""

    def find(name: str) -> Any:
        # The order in which the loader resolved oneDNN's own calls.
        return getattr(ctypes.CDLL(None), name, None) or getattr(onednn, name, None)

    thread_count = find("omp_get_max_threads")
    if thread_count is None:
        return _Count(lambda: 0)

    # After a fork GNU OpenMP waits for ever for workers that the child does not have.
    # So stop them first (the next op starts them again), or else do without them.
    if pause := find("omp_pause_resource_all"):
        os.register_at_fork(before=lambda: pause(_PAUSE_SOFT))
    else:
        set_thread_count = find("omp_set_num_threads")
        os.register_at_fork(after_in_child=lambda: set_thread_count(1))
    return ctypes.cast(thread_count, _Count)
