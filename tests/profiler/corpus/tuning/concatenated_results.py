"""tensor_leak: one array is extended by every batch."""

import numpy as np
from kit import features, frame

results = np.empty((0, 512), np.float32)
for number in range(100):
    results = np.concatenate([results, features(frame(number))[:64]])  # blamed
