"""A flight recording: a digest of each second, and a ring of the latest events."""

from __future__ import annotations

from typing import BinaryIO, NamedTuple

import numpy as np

from inferpool.profiler._header import LAYOUT
from inferpool.profiler._model import History
from inferpool.profiler._records import MAX_BYTES, RECORD, Kind, Records, kinds_of

SEGMENT_BYTES = 256 << 10
_DIGEST_FIGURES = 8


class Ring(NamedTuple):
    contents: bytes  # as an ordinary profile would hold them, from the oldest event that is left
    start: int
    prior_live: int
    history: History
    is_damaged: bool
    is_cut: bool


def unroll(file: BinaryIO) -> Ring:
    file.seek(0)
    front = file.read(SEGMENT_BYTES)
    segments, is_damaged = {}, False
    # The recorder fills a segment with zeros before it writes to it, so a short one with data in it
    # was truncated.
    is_cut = len(front) < SEGMENT_BYTES and any(front[LAYOUT.size :])
    while data := file.read(SEGMENT_BYTES):
        is_cut = len(data) < SEGMENT_BYTES and any(data)
        records = np.frombuffer(data, RECORD, len(data) // RECORD.itemsize)
        records = records[: np.append(records["head"], 0).argmin()]
        if len(records) and kinds_of(records)[0] == Kind.SEGMENT:
            segments[int(records["b"][0])] = records
        else:
            is_damaged |= bool(len(records))  # an empty one was being cleared for reuse
    run = _longest_run(segments)
    is_damaged |= len(run) < len(segments)
    start, prior_live = (max(int(run[0][name][0]), 0) if run else 0 for name in ("time", "a"))
    contents = b"".join([front[: LAYOUT.size], *(records.data for records in run)])
    history = read_history(front[LAYOUT.size :])
    return Ring(contents, start, min(prior_live, MAX_BYTES), history, is_damaged, is_cut)


def _longest_run(segments: dict[int, Records]) -> list[Records]:
    """The longest run of consecutive segments. Events cannot be paired across a gap."""
    runs: list[list[Records]] = []
    for number in sorted(segments):
        if number - 1 not in segments:
            runs.append([])
        runs[-1].append(segments[number])
    return max(reversed(runs), key=len, default=[])


def read_history(data: bytes = b"") -> History:
    count = len(data) // (8 * _DIGEST_FIGURES)
    rows = np.frombuffer(data, "<i8", count * _DIGEST_FIGURES).reshape(count, _DIGEST_FIGURES)
    sizes = rows[:, 1:-2]
    rows = rows[(rows[:, 0] > 0) & (rows >= 0).all(axis=1) & (sizes < MAX_BYTES).all(axis=1)]
    return History(*rows[rows[:, 0].argsort()].T)
