"""outside_growth: each request maps shared memory, and none is closed."""

import mmap
import time

from kit import MIB, features, frame

segments = []
for number in range(100):
    segments.append(mmap.mmap(-1, MIB))
    segments[-1].write(features(frame(number)).data)
    time.sleep(0.015)
