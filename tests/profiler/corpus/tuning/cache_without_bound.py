"""tensor_leak: a memo whose keys never repeat."""

import functools

import numpy as np
from kit import features, frame


@functools.cache
def table(key):
    return np.full(40_000, key, np.float32)  # blamed


for number in range(200):
    features(frame(number)).sum() + table(number)[0]
