"""Handles, the primitive cache, threads and fork."""

import ctypes
import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import inferpool
from inferpool.integrations import onednn
from inferpool.integrations.onednn import _call, _plans, _repeats
from inferpool.integrations.onednn._api import Dnnl, dims
from inferpool.integrations.onednn._library import Handle, library
from inferpool.integrations.onednn._primitive import CACHE_CAPACITY, primitive_for
from support.dnnl_kit import assert_close, library_path, noise, output_of, tensor_of
from support.onednn_overhead import measure

IMAGE, KERNEL = noise(4, 4, 8, 8), noise(6, 4, 3, 3)


def in_child(function, **variables):
    """Run one of this file's functions in a new process, with two OpenMP threads by default."""
    variables = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"} | variables
    return output_of(sys.executable, __file__, function.__name__, **variables).split()


def heap_bytes():
    class Mallinfo(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_int * 10),)

    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = Mallinfo
    gc.collect()
    counts = mallinfo().counts
    return counts[4] + counts[7]  # in use: mapped on their own, and in the arenas


def growth_over(calls, step):
    for _ in range(200):
        step()
    before = heap_bytes(), inferpool.stats().live_bytes
    for _ in range(calls):
        step()
    return heap_bytes() - before[0], inferpool.stats().live_bytes - before[1]


def every_op():
    x = noise(2, 4)
    onednn.matmul(x, onednn.reorder(x, "ab", "ba"), x[0, :2], "gelu")
    onednn.convolution(IMAGE[:1], KERNEL)
    onednn.gelu_backward(x, x)
    onednn.bias_gradient(x)


def many_calls():
    print(*growth_over(20_000, every_op))
    t = inferpool.default_pool().empty(8)
    plain = library().create("memory_desc_create_with_strides", 1, dims((8,)), Dnnl.f32, None)
    print(*growth_over(20_000, lambda: onednn.memory(t, plain)))
    print(*growth_over(1000, lambda: (primitive_for.cache_clear(), every_op())))


def test_nothing_grows_over_100_000_calls_or_5000_evictions():
    growth = list(map(int, in_child(many_calls, OMP_NUM_THREADS="1")))
    # Half of what the heap would show if one op lost its smallest chunk, 32 bytes, each round.
    rounds = np.array([20_000, 20_000, 1000])
    assert (growth[0::2] < 16 * rounds).all(), growth
    assert growth[1::2] == [0, 0, 0]


def live_primitives():
    destroy = library().functions["primitive_destroy"]
    return sum(type(o) is Handle and o._destroy is destroy for o in gc.get_objects())


def test_the_cache_is_bounded_and_reused():
    _repeats._known.clear()
    for length in range(1, CACHE_CAPACITY + 50):
        onednn.reorder(np.zeros(length, "int8"), "a", "a")
    assert live_primitives() == CACHE_CAPACITY
    misses = primitive_for.cache_info().misses
    onednn.reorder(np.zeros(length, "int8"), "a", "a")
    assert primitive_for.cache_info().misses == misses


def shared_by_threads():
    pool, done = inferpool.Pool(), threading.Event()
    expected = onednn.convolution(IMAGE, KERNEL).numpy()

    def convolve(scale):
        x, out = tensor_of(pool, IMAGE * scale), pool.empty(expected.shape)
        inputs, options = {"x": x, "weights": KERNEL, "bias": None}, (None, ((1,), (0,), (1,)), 1)
        for _ in range(30):
            # Long enough in native code to be evicted there.
            _call.run(_plans.convolution, inputs, options, out, repeats=50)
            assert_close(out, expected * scale)

    def evict():
        while not done.wait(0.001):
            primitive_for.cache_clear()
            _plans.convolution.cache_clear()

    with ThreadPoolExecutor(5) as threads:
        threads.submit(evict)
        try:
            print(len(list(threads.map(convolve, [1, 2, 3, 4]))), pool.stats().live_bytes)
        finally:
            done.set()


def test_threads_share_primitives_that_are_evicted_while_they_run():
    # Freed memory is overwritten, and oneDNN's own cache keeps nothing alive.
    hostile = {"MALLOC_PERTURB_": "165", "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0"}
    assert in_child(shared_by_threads, OMP_NUM_THREADS="1", **hostile) == ["4", "0"]


def more_threads_later():
    pool = inferpool.Pool(debug=True)
    x, set_threads = tensor_of(pool, IMAGE), ctypes.CDLL(str(library_path())).omp_set_num_threads
    expected = onednn.convolution(IMAGE, KERNEL).numpy()
    for threads in (1, 4):
        set_threads(threads)
        pool.reset_peak()
        assert_close(onednn.convolution(x, KERNEL), expected)
        print(pool.stats().peak_live_bytes)


def test_the_scratchpad_follows_the_thread_count():
    # There the convolution is a GEMM, with a buffer for each thread.
    one, four = map(int, in_child(more_threads_later, ONEDNN_MAX_CPU_ISA="SSE41"))
    assert four > one


def across_fork():
    expected = onednn.convolution(IMAGE, KERNEL).numpy()
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(not np.allclose(onednn.convolution(IMAGE, KERNEL).numpy(), expected, atol=1e-4))
    print(os.waitpid(child, 0)[1])
    assert_close(onednn.convolution(IMAGE, KERNEL), expected)


def across_fork_before_openmp_5():
    ctypes.CDLL.omp_pause_resource_all = None
    across_fork()


@pytest.mark.parametrize("scenario", [across_fork, across_fork_before_openmp_5])
def test_ops_work_on_both_sides_of_a_fork(scenario):
    assert in_child(scenario) == ["0"]


def overhead():
    figures = measure()
    print(*(name for name, microseconds in figures.items() if microseconds > 0))


def test_the_overhead_can_be_measured():
    assert in_child(overhead, OMP_NUM_THREADS="1") == ["python_us", "bare_us"]


if __name__ == "__main__":
    globals()[sys.argv[1]]()
