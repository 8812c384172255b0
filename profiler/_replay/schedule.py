"""The order in which blocks come and go, from a profile or a CSV file."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from inferpool.profiler._header import MAGIC
from inferpool.profiler._reader import read_profile
from inferpool.profiler._records import Ints
from inferpool.profiler._replay.table import ReplayError, read_table

__all__ = ["ReplayError", "Schedule", "load_schedule"]


class Schedule(NamedTuple):
    sizes: Ints
    steps: Ints  # n allocates block n, and ~n frees it


def load_schedule(path: Path) -> Schedule:
    try:
        with path.open("rb") as file:
            start = file.read(len(MAGIC))
            rows = None if start == MAGIC else read_table(start + file.read(), str(path))
    except OSError as error:
        raise ReplayError(f"cannot read {path}: {error.strerror}") from error
    if rows is None:
        blocks = read_profile(path).blocks
        return _in_order(blocks.born, blocks.died, blocks.size)
    return _in_order(*np.array(rows, np.int64).reshape(-1, 3).T)


def _in_order(lower: Ints, upper: Ints, sizes: Ints) -> Schedule:
    """A block lives up to, not at, `upper`: at one time frees go first, and some never live."""
    blocks = np.flatnonzero(upper > lower)
    order = np.argsort(np.concatenate([upper[blocks], lower[blocks]]), kind="stable")
    return Schedule(sizes, np.concatenate([~blocks, blocks])[order])
