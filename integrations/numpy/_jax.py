"""Keeping JAX from sharing an array's memory only because the pool has aligned it.

JAX shares an array that is 64-byte aligned and copies any other. glibc's large blocks never are, so
programs refill an array that they have given to JAX, and expect JAX's values to stay.
"""

from __future__ import annotations

import sys
from functools import cache, wraps
from typing import Any

import numpy as np

from inferpool._pool import default_pool
from inferpool.integrations._import_watch import ImportWatch
from inferpool.integrations.numpy._internals import shim

_awaited = {"jax"}


def _is_aligned_by_pool(value: object) -> bool:
    """Not so a view of a tensor, which is aligned and shared without the pool too."""
    while isinstance(value, np.ndarray):
        if value.flags.owndata:
            return bool(shim.aligned(value.ctypes.data))
        value = value.base.obj if isinstance(value.base, memoryview) else value.base
    return False


def _unshared(value: Any) -> Any:
    is_shareable = isinstance(value, np.ndarray) and value.flags.c_contiguous
    return value.copy() if is_shareable and _is_aligned_by_pool(value) else value


def _copy_older_arrays_on_transfer() -> None:
    """An array cannot be moved, since views and native code hold its address."""
    client: Any = sys.modules.get("jaxlib.xla_client")
    transfer = getattr(client, "batched_device_put", None)
    if transfer is None:
        return

    @wraps(transfer)
    def transfer_copies(aval: Any, sharding: Any, xs: Any, *rest: Any, **options: Any) -> Any:
        return transfer(aval, sharding, list(map(_unshared, xs)), *rest, **options)

    client.batched_device_put = transfer_copies


def _on_import(_name: str) -> None:
    _awaited.clear()
    shim.misalign()
    if default_pool().stats().by_runtime.get("numpy"):
        _copy_older_arrays_on_transfer()


@cache
def keep_arrays_unshared() -> None:
    """For good, since pooled arrays outlive the hook."""
    if sys.modules.get("jax") is None:
        ImportWatch(_awaited, _on_import).start()
    else:
        shim.misalign()
