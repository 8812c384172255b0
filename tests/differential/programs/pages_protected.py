"""Weights are made read-only, and later replaced by new ones."""

import ctypes
import mmap

import numpy as np

# Above malloc's highest threshold for a mapping of its own.
SIZE = 40 << 20

mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

for version in range(3):
    weights = np.full(SIZE, version, np.uint8)
    inner = (weights.ctypes.data // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    print(mprotect(inner, SIZE - 2 * mmap.PAGESIZE, mmap.PROT_READ), weights.max(), flush=True)
    del weights
