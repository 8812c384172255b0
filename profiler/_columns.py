"""Arrays with a row for each event, which a long profile keeps on disk and not in memory."""

from __future__ import annotations

import mmap
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

MOST_IN_MEMORY = 1 << 21
# A pass over a column takes this many rows at a time.
BATCH_ROWS = 1 << 19
_SECONDS_MAPPED = 0.01


def zeros(length: int, dtype: DTypeLike = np.int64) -> NDArray[Any]:
    if length <= MOST_IN_MEMORY:
        return np.zeros(length, dtype)
    size = length * np.dtype(dtype).itemsize
    try:
        with tempfile.TemporaryFile() as file:
            os.posix_fallocate(file.fileno(), 0, size)  # a full disk must not be a SIGBUS later
            pages = mmap.mmap(file.fileno(), size)
    except OSError:
        return np.zeros(length, dtype)
    threading.Thread(target=_keep_unmapped, args=[weakref.ref(pages)], daemon=True).start()
    return np.frombuffer(pages, dtype)


def _keep_unmapped(reference: weakref.ref[mmap.mmap]) -> None:
    """Keep unmapping the column's pages: the kernel reclaims unmapped file pages far sooner."""
    while (pages := reference()) is not None:
        pages.madvise(mmap.MADV_DONTNEED)
        del pages
        time.sleep(_SECONDS_MAPPED)


def batches(length: int) -> Iterator[slice]:
    return (slice(first, first + BATCH_ROWS) for first in range(0, length, BATCH_ROWS))


def first_and_last(
    values: NDArray[np.int64], test: Callable[[NDArray[np.int64]], NDArray[np.bool_]]
) -> tuple[int, int]:
    """The first and the last row whose value passes `test`. At least one must."""
    ends = []
    for part in batches(len(values)):
        rows = np.flatnonzero(test(values[part])) + part.start
        ends += [*rows[:1], *rows[-1:]]
    return int(ends[0]), int(ends[-1])


def changes_of(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """The differences, from 0 before the first value to 0 after the last."""
    changes = zeros(len(values) + 1)
    changes[:-1] = values
    changes[1:] -= values
    return changes
