"""Dense and sparse solvers, a convolution and an image filter."""

from zlib import crc32

import numpy as np
from scipy import linalg, ndimage, signal, sparse
from scipy.sparse.linalg import spsolve

field = np.random.default_rng(3).standard_normal((1200, 1200))
chain = sparse.diags([-1.0, 2.5, -1.0], [-1, 0, 1], (100_000, 100_000), format="csc")
results = [
    *linalg.lu(field[:600, :400]),
    linalg.expm(field[:200, :200] / 50),
    spsolve(chain, field.ravel()[:100_000]),
    signal.fftconvolve(field, field[:31, :31]),
    ndimage.gaussian_filter(field, 3),
]
print([crc32(result.tobytes()) for result in results])
