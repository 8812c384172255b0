"""Forked workers read their parent's array, and return arrays of their own."""

import multiprocessing
from zlib import crc32

import numpy as np

table = np.sqrt(np.arange(12_000_000))


def column_means(start):
    return (table[start::3] ** 2).reshape(40, -1).mean(axis=0)


with multiprocessing.get_context("fork").Pool(2) as workers:
    print([crc32(means) for means in workers.map(column_means, range(3))])
