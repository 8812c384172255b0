"""healthy: the same paths in one array, and workers that end in turn."""

import multiprocessing
import time

import numpy as np
from kit import features, frame

paths = np.full(1_000_000, b"/data/pictures/" + b"0" * 80)


def work(pause):
    for start in range(0, len(paths), 20_000):
        features(frame(int(np.char.str_len(paths[start : start + 20_000]).sum())))
        time.sleep(pause)


context = multiprocessing.get_context("fork")
workers = [context.Process(target=work, args=[0.005 * number]) for number in range(1, 5)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
