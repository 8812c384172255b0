"""A job under a cap on its data has room for one large buffer at a time."""

import resource

import numpy as np

resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))
print(np.empty(5 << 30, np.uint8).size)
print(len(bytes(5 << 30)))
