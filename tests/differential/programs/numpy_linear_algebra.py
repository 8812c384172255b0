"""Factorizations, a transform and a sort, to the last bit."""

from zlib import crc32

import numpy as np

random = np.random.default_rng(1)
matrix = random.standard_normal((500, 500))
signal = random.standard_normal(3_000_000, np.float32)
results = [
    np.linalg.solve(matrix, matrix.T),
    np.linalg.svd(matrix, compute_uv=False),
    np.einsum("ij,kj->ik", matrix, matrix),
    np.fft.rfft(signal),
    np.sort(np.exp(signal)),
    signal @ signal,
    signal.std(),
]
print([crc32(result.tobytes()) for result in results])
