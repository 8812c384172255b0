"""A server loads its data and forks. What a worker writes stays its own."""

import os

import numpy as np

model = np.ones(10_000_000)
print((model * 3).sum(), flush=True)
for worker in range(3):
    if (child := os.fork()) == 0:
        model[::1000] = worker
        print((model + np.zeros_like(model)).sum(), flush=True)
        os._exit(worker)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), model.sum(), flush=True)
