"""A job caps its own address space once it has started, as batch schedulers' wrappers do."""

import resource

import numpy as np

warm_up = np.ones(1_000_000)
resource.setrlimit(resource.RLIMIT_AS, (16 << 30, 16 << 30))
print(len(bytearray(50 << 20)), np.ones(5_000_000).sum())
