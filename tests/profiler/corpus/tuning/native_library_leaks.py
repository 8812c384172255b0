"""outside_growth: a C library never frees its scratch buffer."""

import ctypes
import time

from kit import features, frame

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
for number in range(150):
    features(frame(number))
    ctypes.memset(libc.malloc(600_000), 1, 600_000)
    time.sleep(0.003)
