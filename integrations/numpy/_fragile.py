"""Showing the shim the calls in which NumPy would crash, not raise, if a request were refused."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from inferpool.integrations.numpy._internals import shim

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The shim learns only from requests of the smallest pooled size: here, copies of one column.
_ROWS: int = shim.SMALLEST_POOLED_BYTES // 8


def _new_table() -> NDArray[np.float64]:
    return np.arange(2 * _ROWS, dtype=np.float64).reshape(_ROWS, 2)


def _make_ordinary_requests() -> None:
    column = _new_table()[:, 0]
    np.empty(_ROWS, np.float64)
    column.take([0], axis=0)


def _make_fragile_requests() -> None:
    table = _new_table()
    table.sort(axis=0)
    table.argsort(axis=0)
    table.partition(0, axis=0)
    table.argpartition(0, axis=0)
    table[:, 0].put([0], 0)
    np.putmask(table[:, 0], np.zeros(_ROWS, bool), 0)


@cache
def learn_fragile_callers() -> None:
    shim.learn(_make_ordinary_requests, False)
    shim.learn(_make_fragile_requests, True)
