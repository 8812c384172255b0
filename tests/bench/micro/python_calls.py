"""What calls from Python cost. Run with `pytest tests/bench/micro/python_calls.py`."""

import numpy
import pytest

import inferpool

SHAPES = {"4KiB": (8, 128), "4MiB": (1024, 1024)}


@pytest.fixture(params=SHAPES)
def shape(request, benchmark):
    benchmark.group = f"an empty array of {request.param}"
    return SHAPES[request.param]


def test_pool_empty_and_release(benchmark, shape):
    pool = inferpool.Pool()
    benchmark(lambda: pool.empty(shape, "float32").release())
    assert pool.stats().frees == pool.stats().allocations > 0


def test_pool_empty_and_drop(benchmark, shape):
    pool = inferpool.Pool()
    assert benchmark(lambda: pool.empty(shape, "float32").shape) == shape
    assert pool.stats().live_bytes == 0


def test_numpy_empty_and_drop(benchmark, shape):
    assert benchmark(lambda: numpy.empty(shape, "float32").shape) == shape
