"""Running the calls in which NumPy would not survive a refusal, so the shim can record them."""

from __future__ import annotations

import os
import sys
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from inferpool.integrations.numpy._internals import numpy_core_module, shim

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The shim records only allocations of the smallest pooled size: here, copies of one column.
_ROWS: int = shim.SMALLEST_POOLED_BYTES // 8


def _new_table() -> NDArray[np.float64]:
    return np.arange(2 * _ROWS, dtype=np.float64).reshape(_ROWS, 2)


def _make_ordinary_allocations() -> None:
    column = _new_table()[:, 0]
    np.empty(_ROWS, np.float64)
    column.take([0], axis=0)
    _ = column == [0.0] * _ROWS


def _make_fragile_allocations() -> None:
    table = _new_table()
    table.sort(axis=0)
    table.argsort(axis=0)
    table.partition(0, axis=0)
    table.argpartition(0, axis=0)
    table[:, 0].put([0], 0)
    np.putmask(table[:, 0], np.zeros(_ROWS, bool), 0)
    # Records are compared through copies of their unaligned fields; a failure counts as "equal".
    np.zeros(2, [("pad", "u1"), ("field", "f8", _ROWS), ("tail", "u1")]).argsort()
    # NumPy 1 converts the list a second time, unchecked, when the types cannot be compared.
    _ = np.zeros(1, "M8[s]") == [0.0] * _ROWS


def _restore_arrays() -> None:
    swapped = np.dtype(np.float64).newbyteorder()
    for dtype, data in ((swapped, bytes(8 * _ROWS)), (np.dtype(object), [None] * _ROWS)):
        state: Any = (1, (_ROWS,), dtype, False, data)
        np.empty(0).__setstate__(state)


def _make_swallowed_allocations() -> None:
    """These answer False if they cannot make an array of an argument."""
    for compare in (np.array_equal, np.array_equiv):
        compare([0.0] * _ROWS, [0.0, 0.0])


@cache
def probe_callers() -> None:
    package = numpy_core_module("_multiarray_umath").__file__.rsplit("/", 2)[0]
    shim.trust(os.fsencode(package + "/"))
    shim.probe(_make_ordinary_allocations, shim.CALLER_ORDINARY)
    shim.probe(_make_fragile_allocations, shim.CALLER_FRAGILE)
    shim.probe(_make_swallowed_allocations, shim.CALLER_SWALLOWING)
    # A built-in unpickler cannot be told from the interpreter, and unpickling must stay refusable.
    if "_pickle" not in sys.builtin_module_names:
        shim.probe(_restore_arrays, shim.CALLER_RESTORING)
