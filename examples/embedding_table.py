"""An embedding table that gains a row for each new id, and never exists twice in memory."""

import numpy as np

import inferpool

WIDTH = 128


class EmbeddingTable:
    def __init__(self, pool):
        self.weights = pool.empty((0, WIDTH), "float32", name="embeddings")
        self.row_of = {}

    def lookup(self, ids):
        new = [each for each in dict.fromkeys(ids) if each not in self.row_of]
        # Append first: if the pool's limit refuses, the table is still consistent.
        self.weights.append(np.zeros((len(new), WIDTH), "float32"))
        for each in new:
            self.row_of[each] = len(self.row_of)
        return self.weights.numpy()[self.rows(ids)]

    def apply_gradients(self, ids, gradients, rate):
        np.subtract.at(self.weights.numpy(), self.rows(ids), rate * gradients)

    def rows(self, ids):
        return [self.row_of[each] for each in ids]


pool = inferpool.Pool(limit="256MiB")
table = EmbeddingTable(pool)
rng = np.random.default_rng(0)

for _ in range(30):
    ids = rng.choice(1_000_000, size=4096, replace=False).tolist()
    # Pull each embedding towards a target, here simply its id's last digit.
    error = table.lookup(ids) - np.float32(ids)[:, None] % 10
    table.apply_gradients(ids, error, rate=0.5)

print(table.weights)
size, peak = table.weights.nbytes, pool.stats().peak_resident_bytes
print(f"{len(table.row_of)} ids in {size / 2**20:.1f} MiB, peak {peak / 2**20:.1f} MiB")
