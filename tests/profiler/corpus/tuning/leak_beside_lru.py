"""tensor_leak: a small leak beside a large bounded cache."""

import collections

import numpy as np
from kit import features, frame

import inferpool

recent, audit = collections.deque(maxlen=120), []
for number in range(200):
    with inferpool.mark("request"):
        recent.append(features(frame(number)))
        audit.append(np.ones(70_000, np.uint8))  # blamed
