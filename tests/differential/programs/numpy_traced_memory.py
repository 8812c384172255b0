"""tracemalloc sees NumPy's arrays come and go."""

import tracemalloc

import numpy as np

tracemalloc.start()
array = np.ones(30 << 20, np.uint8)
print(tracemalloc.get_traced_memory()[0] >> 20)
del array
print([size >> 20 for size in tracemalloc.get_traced_memory()])
