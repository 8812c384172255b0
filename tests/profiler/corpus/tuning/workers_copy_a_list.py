"""outside_growth: forked workers read a list of strings, and so copy it."""

import multiprocessing
import time

from kit import features, frame

paths = [f"/data/pictures/{number:040}.jpg" for number in range(1_000_000)]


def work():
    for start in range(0, len(paths), 20_000):
        features(frame(sum(map(len, paths[start : start + 20_000]))))
        time.sleep(0.015)


workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(2)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
