"""healthy: an LRU cache that meets its bound near the end."""

import functools

import numpy as np
from kit import features, frame

import inferpool


@functools.lru_cache(maxsize=165)
def table(key):
    return np.full(40_000, key, np.float32)


for number in range(200):
    with inferpool.mark("request"):
        features(frame(number)).sum() + table(number)[0]
