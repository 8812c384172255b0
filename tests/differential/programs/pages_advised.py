"""Advice that was given on a buffer's pages ends with the buffer."""

import ctypes
import mmap
import os

import numpy as np

MADV_WIPEONFORK = 18
# Above malloc's highest threshold for a mapping of its own.
SIZE = 40 << 20

madvise = ctypes.CDLL(None).madvise
madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

for advice in (mmap.MADV_DONTFORK, MADV_WIPEONFORK):
    secret = np.full(SIZE, 9, np.uint8)
    middle = (secret.ctypes.data + SIZE // 2) // mmap.PAGESIZE * mmap.PAGESIZE
    print(madvise(middle, 16 * mmap.PAGESIZE, advice), flush=True)
    del secret
    shared = np.full(SIZE, 5, np.uint8)
    if (child := os.fork()) == 0:
        os._exit(int(shared.min()))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    del shared
