"""For the oneDNN tests: NumPy references, guarded outputs, and building against real headers."""

import math
import os
import sys
from pathlib import Path

import numpy as np

import inferpool
from support import run

GUARD = 0xA5
# tests/conftest.py clears INFERPOOL_*, so the matrix names its library in another variable.
if "ONEDNN_UNDER_TEST" in os.environ:
    os.environ["INFERPOOL_ONEDNN_LIBRARY"] = os.environ["ONEDNN_UNDER_TEST"]

_erf = np.vectorize(math.erf, otypes=[float])


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "float32")


def activate(x, activation):
    if activation == "gelu":
        return x * (1 + _erf(x / math.sqrt(2))) / 2
    return np.maximum(x, 0) if activation else x


def convolve(x, weights, stride, padding, dilation, groups):
    x = np.pad(x.astype(float), [(0, 0), (0, 0), *((p, p) for p in padding)])
    kernel, depth, per_group = weights.shape[2:], weights.shape[1], len(weights) // groups
    room = [n - (k - 1) * d for n, k, d in zip(x.shape[2:], kernel, dilation, strict=True)]
    y = 0
    for tap in np.ndindex(kernel):
        steps = zip(tap, dilation, room, stride, strict=True)
        seen = x[(..., *(slice(t * d, t * d + r, s) for t, d, r, s in steps))]
        seen = seen.reshape(len(x), groups, depth, *seen.shape[2:])
        taps = weights[(..., *tap)].reshape(groups, per_group, depth)
        y = y + np.einsum("ngc...,goc->ngo...", seen, taps)
    return y.reshape(len(x), len(weights), *y.shape[3:])


def gelu_slope(x):
    return (1 + _erf(x / math.sqrt(2))) / 2 + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-4, atol=1e-4)


def tensor_of(pool, array, **options):
    tensor = pool.empty(array.shape, array.dtype, **options)
    tensor.numpy()[...] = array
    return tensor


class Guarded:
    """An oversized tensor of shape (0,), with every byte of its capacity set to GUARD."""

    def __init__(self, pool, capacity, dtype="float32"):
        self.tensor = pool.empty(0, dtype, capacity=capacity)
        self.tensor.resize(self.tensor.capacity // self.tensor.dtype.itemsize)
        self.bytes = self.tensor.numpy().view("uint8")
        self.bytes[:] = GUARD
        self.tensor.resize(0)

    def tail_is_untouched(self):
        return bool((self.bytes[self.tensor.nbytes :] == GUARD).all())

    def is_unchanged(self):
        return self.tensor.shape == (0,) and self.tail_is_untouched()


def library_path():
    return Path(os.environ.get("ONEDNN_UNDER_TEST") or f"{sys.prefix}/lib/libdnnl.so.3")


def output_of(*command, **variables):
    return run(command, env=variables).stdout


def build(source, program, *options):
    """Compile C or C++ against inferpool and the oneDNN under test, with its own headers."""
    libraries = [Path(inferpool.get_library()), library_path()]
    compiler = ("cc", "-std=c11") if source.suffix == ".c" else ("c++", "-std=c++17")
    output_of(
        *(*compiler, "-Wall", "-Wextra", "-Werror", source, "-o", program, *options),
        *(f"-I{inferpool.get_include()}", "-isystem", library_path().parents[1] / "include"),
        # The loader checks these: conda-forge's build needs a newer libstdc++ than the compiler's.
        *(*libraries, "-Wl,--allow-shlib-undefined"),
        *(f"-Wl,-rpath,{library.parent}" for library in libraries),
    )
    return program
