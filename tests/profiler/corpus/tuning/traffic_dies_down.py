"""healthy: batches shrink, and each one's cache goes on time."""

import time

import numpy as np
from kit import MIB

import inferpool

inferpool.configure(release_after="500ms")
for size in range(400, 0, -50):
    for _ in range(2):
        np.ones(size * MIB, np.uint8)
    time.sleep(0.4)
