"""A daemon blocks a signal and waits for it, which works only if no thread is left to take it."""

import os
import signal

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

print(np.ones(5_000_000).sum())
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.kill(os.getpid(), signal.SIGTERM)
print(signal.sigwait([signal.SIGTERM]))
