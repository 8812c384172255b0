"""A table on disk is mapped, after the array that filled it is gone."""

import mmap
from pathlib import Path
from zlib import crc32

import numpy as np

np.arange(25_000_000).tofile("table.bin")
table = np.memmap("table.bin", np.int64, "r")
print([int((part * 2).sum()) for part in np.split(table, 50)])
del table

with Path("table.bin").open("rb") as file:
    private = mmap.mmap(file.fileno(), 8 << 20, access=mmap.ACCESS_COPY)
view = np.frombuffer(private, np.int64)
view += np.ones_like(view)
print(crc32(private))
