"""Thousands of arrays of awkward sizes, half of them replaced by larger ones."""

import numpy as np

random = np.random.default_rng(2)
clips = [np.full(size, 1, np.uint8) for size in random.integers(66_000, 140_000, 2000)]
for index in range(0, len(clips), 2):
    clips[index] = np.tile(clips[index], 2)
print(sum(np.count_nonzero(clip) for clip in clips))
