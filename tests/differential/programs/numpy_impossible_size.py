"""A program that asks for too much, says so and ends with a code of its own."""

import sys

import numpy as np

samples = np.ones(1_000_000)
try:
    distances = np.empty((len(samples), len(samples), 1000))
except MemoryError as error:
    print(error)
    sys.exit(3)
