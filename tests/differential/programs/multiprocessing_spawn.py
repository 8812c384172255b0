"""Spawned workers fill an array in shared memory."""

import multiprocessing
from multiprocessing.shared_memory import SharedMemory
from zlib import crc32

import numpy as np

SHAPE = (2, 4_000_000)


def fill(name, row):
    memory = SharedMemory(name)
    np.ndarray(SHAPE, buffer=memory.buf)[row] = np.sort(np.random.default_rng(row).random(SHAPE[1]))
    memory.close()


if __name__ == "__main__":
    memory = SharedMemory(create=True, size=8 * SHAPE[0] * SHAPE[1])
    with multiprocessing.get_context("spawn").Pool(2) as workers:
        workers.starmap(fill, [(memory.name, row) for row in range(SHAPE[0])])
    print(crc32(np.diff(np.ndarray(SHAPE, buffer=memory.buf))))
    memory.close()
    memory.unlink()
