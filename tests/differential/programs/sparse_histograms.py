"""Wide tables of counts, of which few are ever raised."""

import os

# NumPy's own huge pages would fill the tables in either run.
os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"

import numpy as np

random = np.random.default_rng(13)
wide = np.zeros(100_000_000, np.int32)
narrow = [np.zeros(100_000, np.int32) for _ in range(600)]
for table in (wide, *narrow):
    table[random.integers(0, len(table), len(table) // 100_000)] += 1
print(np.count_nonzero(wide), sum(map(np.count_nonzero, narrow)))
