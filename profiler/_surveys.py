"""From the recorder's raw surveys of a process to what its memory is made of."""

from __future__ import annotations

import numpy as np

from inferpool.profiler._model import Breakdowns, Samples
from inferpool.profiler._records import MAX_BYTES, Ints, Records

# Two to a record, as in Survey of native/src/trace/format.h.
FIGURES = (
    *("process", "proportional"),
    *("private", "inherited"),
    *("pool", "shared"),
    *("mapped", "code"),
    *("stacks", "shared_memory"),
    *("libc_resident", "libc_separate"),
    *("libc_used", "libc_free"),
    *("python", "faulted"),
)
_PARTS = len(FIGURES) // 2
_KIB = 10


def build_breakdowns(notes: Records) -> Breakdowns:
    ends = np.flatnonzero(notes["label"][_PARTS - 1 :] == _PARTS - 1) + _PARTS - 1
    ends = ends[notes["label"][ends - _PARTS + 1] == 0]
    raw = {
        name: notes["ab"[place % 2]][ends - _PARTS + 1 + place // 2].clip(0, MAX_BYTES)
        for place, name in enumerate(FIGURES)
    }
    rest = raw["process"].copy()

    def take(size: Ints) -> Ints:
        """Allocators count pages that were never written, so each gets at most what is left."""
        taken: Ints = np.minimum(size, rest)
        np.subtract(rest, taken, out=rest)
        return taken

    exact = {
        name: take(raw[name]) for name in ("pool", "mapped", "code", "stacks", "shared_memory")
    }
    heap = take(raw["libc_resident"])
    free = (heap - raw["libc_used"]).clip(0, raw["libc_free"])
    python = take(raw["python"])
    used = heap - free + take(raw["libc_separate"])
    return Breakdowns(
        time=notes["time"][ends],
        moment=notes["moment"][ends],
        **{name: raw[name] for name in ("process", "private", "inherited", "shared", "faulted")},
        proportional=np.minimum(raw["proportional"], raw["process"]),
        **exact,
        libc_used=used,
        libc_free=free,
        python=python,
        other=rest,
    )


def build_samples(notes: Records, breakdowns: Breakdowns) -> Samples:
    """Samples have no PSS, so assume that what was shared at the latest survey is shared still."""
    time, process = notes["time"], notes["b"]
    files = np.minimum(notes["label"] << _KIB, process)
    proportional, private = process, process - files
    least_outside = np.zeros_like(process)
    if len(breakdowns):
        rows = breakdowns.rows_at(time)
        surveyed = breakdowns.process - breakdowns.pool
        least_outside = np.minimum(surveyed[rows], surveyed.take(rows + 1, mode="clip"))
        private = (private - breakdowns.inherited[rows]).clip(0)
        of_others = (breakdowns.process - breakdowns.proportional)[rows]
        proportional = np.maximum(process - of_others, private)
    resident = notes["a"]
    unwritten = (resident - (process - least_outside).clip(0)).clip(0)
    return Samples(
        time, notes["moment"], resident, process, files, proportional, private, unwritten
    )
