"""tensor_leak: a report is kept for each model, though the models go."""

import time

import numpy as np
from kit import features

models, reports = [], []
for number in range(24):
    models.append([np.ones((1024, 1024), np.float32) for _ in range(2)])
    for layer in models[-1]:
        features(layer)
    reports.append(np.full(50_000, number, np.float32))  # blamed
models.clear()
time.sleep(0.6)
