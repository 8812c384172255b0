"""A made-up profile of any length, for timing the report.

PYTHONPATH=tests python -m support.synthetic_profile FILE EVENTS
"""

import sys
from pathlib import Path

import numpy as np

from inferpool.profiler._header import ENDINGS, NO_LIMIT, Header
from inferpool.profiler._records import RECORD, Kind

_BLOCKS_PER_REQUEST = 50
_REQUESTS_PER_CHUNK = 1000
_THREAD = 1 << 8


def write_synthetic(path, events):
    """Marked requests that each allocate blocks of random sizes and free them in random order."""
    random = np.random.default_rng(0)
    requests = -(-events // (2 * _BLOCKS_PER_REQUEST))
    header = Header(ENDINGS.index("complete"), 1, 0, 0, 0, 0, 0, 0, NO_LIMIT)
    with path.open("wb") as file:
        file.write(header.pack())
        for first in range(0, requests, _REQUESTS_PER_CHUNK):
            numbers = np.arange(first, min(first + _REQUESTS_PER_CHUNK, requests))
            file.write(_requests(numbers, random).tobytes())


def _requests(numbers, random):
    blocks = _BLOCKS_PER_REQUEST
    kinds = [Kind.TEXT, Kind.MARK_BEGIN, *[Kind.ALLOCATE] * blocks, Kind.SAMPLE]
    kinds += [*[Kind.FREE] * blocks, Kind.MARK_END]
    records = np.zeros((len(numbers), len(kinds)), RECORD)
    records["head"] = np.array(kinds) | _THREAD
    records["time"] = (numbers[:, None] * len(kinds) + np.arange(len(kinds))) * 10_000
    name, begin, sample, end = (records[:, column] for column in (0, 1, 2 + blocks, -1))
    allocations, frees = records[:, 2 : 2 + blocks], records[:, 3 + blocks : -1]
    name["time"], begin["b"] = int.from_bytes(b"request", "little"), len(b"request")
    begin["a"] = end["a"] = numbers + 1
    slots = random.integers(0, 1 << 16, allocations.shape) * blocks + np.arange(blocks)
    allocations["a"] = slots << 22
    allocations["b"] = random.integers(64, 1 << 22, allocations.shape)
    frees["a"] = random.permuted(allocations["a"], axis=1)
    sample["a"] = allocations["b"].sum(axis=1)
    sample["b"] = sample["a"] + (100 << 20)
    return records


if __name__ == "__main__":
    write_synthetic(Path(sys.argv[1]), int(sys.argv[2]))
