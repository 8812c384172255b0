"""healthy: a mapped table is read bit by bit."""

import time

import numpy as np
from kit import MIB

import inferpool

np.save("table.npy", np.broadcast_to(np.uint8(1), (50, 4 * MIB)))
for row in np.load("table.npy", mmap_mode="c"):
    with inferpool.mark("lookup"):
        (row[: 4 * MIB] + 1).sum()
    time.sleep(0.01)
