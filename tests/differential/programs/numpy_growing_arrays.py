"""Arrays that grow by copying, in place and from an iterator, and then shrink."""

from zlib import crc32

import numpy as np

log = np.empty(0, np.int64)
for day in range(30):
    log = np.append(log, np.full(250_000, day))
print(crc32(log))

for length in (9_000_000, 20_000_000, 100_000, 4_000_000):
    log.resize(length, refcheck=False)
    print(crc32(log))

print(crc32(np.fromiter((n * n for n in range(500_000)), np.int64)))
