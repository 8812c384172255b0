"""Part of a buffer is locked in memory. The next buffer does not count as locked."""

import ctypes
from pathlib import Path

import numpy as np

# Above malloc's highest threshold for a mapping of its own.
SIZE = 40 << 20

mlock = ctypes.CDLL(None).mlock
mlock.argtypes = ctypes.c_void_p, ctypes.c_size_t

keys = np.ones(SIZE, np.uint8)
print(mlock(keys.ctypes.data + SIZE // 2, 32 << 10))
del keys
scratch = np.ones(SIZE, np.uint8)
print([line for line in Path("/proc/self/status").read_text().splitlines() if "VmLck" in line])
