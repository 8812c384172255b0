"""A descriptor is closed and opened again, as in a redirection, while the program grows."""

import mmap
import os

import numpy as np

print(np.ones(20_000_000).sum())
number = os.open(os.devnull, os.O_RDONLY)
for _ in range(20_000):
    with mmap.mmap(-1, 4096) as page:
        page[0] = 1
    os.close(number)
    os.sched_yield()
    assert os.open(os.devnull, os.O_RDONLY) == number
