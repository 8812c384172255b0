"""Workers from a fork server that has imported NumPy get arrays through pipes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from zlib import crc32

import numpy as np


def nearest(points):
    return np.abs(points[:3000, None] - points[None, -3000:]).argmin(axis=1)


if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["numpy"])
    clouds = np.random.default_rng(14).random((6, 200_000))
    with ProcessPoolExecutor(2, context) as workers:
        print([crc32(indices) for indices in workers.map(nearest, clouds)])
