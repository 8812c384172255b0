"""Arrays are made on some threads and dropped on another."""

import queue
import threading

import numpy as np


def produce(seed):
    for size in np.random.default_rng(seed).integers(10_000, 500_000, 150):
        line.put(np.arange(size))


line = queue.Queue(4)
producers = [threading.Thread(target=produce, args=[seed]) for seed in range(6)]
for producer in producers:
    producer.start()
print(sum(int(line.get().sum()) for _ in range(6 * 150)))
