"""The arrays of one stage are gone before the next stage fills Python's own heap."""

import numpy as np

shards = [np.full(5_000_000, number) for number in range(10)]
total = sum(int(shard.sum()) for shard in shards)
del shards

pages = [str(number % 10) * 20_000 for number in range(20_000)]
print(total, sum(map(len, pages)))
