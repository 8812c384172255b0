"""What a load leaves in libc's heap goes back, unless the next model is about to use it."""

import ctypes
import os
import resource
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import inferpool
from support import MIB, onnx_models
from support.onnx_sessions import VERSION, in_fresh_process, new_session


def model_in_small_pieces():
    """For libc's heap. The products' weights are repacked, and the sums' stay there."""
    weights = {f"w{n}": onnx_models.random_floats(128, 128, seed=n) for n in range(400)}
    names = ["x", *(f"t{n}" for n in range(len(weights) - 1)), "y"]
    nodes = [
        onnx.helper.make_node("Sub" if n % 2 else "MatMul", [names[n], weight], [names[n + 1]])
        for n, weight in enumerate(weights)
    ]
    return onnx_models.serialize(nodes, ["x"], ["y"], weights)


def untrimmed_bytes():
    before = psutil.Process().memory_info().rss
    ctypes.CDLL(None).malloc_trim(0)
    return before - psutil.Process().memory_info().rss


def wait_until_the_pool_rests():
    """A new thread has its parent's name until it runs, so wait for any that is runnable too."""
    deadline = time.monotonic() + 60
    while any(
        "(inferpool)" in stat or (") R " in stat and int(stat.split()[0]) != os.getpid())
        for stat in map(Path.read_text, Path("/proc/self/task").glob("*/stat"))
    ):
        assert time.monotonic() < deadline
        time.sleep(0.5)


@in_fresh_process
def test_what_a_load_leaves_goes_before_the_pool_grows():
    inferpool.install("onnxruntime")
    session = new_session(model=model_in_small_pieces())
    batch = inferpool.default_pool().zeros((512, 128, 128))
    assert untrimmed_bytes() < 2 * MIB
    assert session.run(None, {"x": batch.numpy()[0]})[0].shape == (128, 128)


@in_fresh_process
def test_at_rest_neither_libc_nor_the_pool_keeps_anything_of_a_model():
    inferpool.install("onnxruntime")
    session = new_session(model=model_in_small_pieces())
    wait_until_the_pool_rests()
    assert untrimmed_bytes() < 2 * MIB
    del session
    wait_until_the_pool_rests()
    assert untrimmed_bytes() < 2 * MIB
    assert inferpool.stats().resident_bytes == 0


@pytest.mark.xfail(VERSION < (1, 23), reason="each load faults libc's heap in again")
@in_fresh_process
def test_a_model_that_replaces_another_is_loaded_into_its_memory():
    model = model_in_small_pieces()
    inferpool.install("onnxruntime")
    faults = []
    for _ in range(8):
        faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
        session = new_session(model=model)
        session.run(None, {"x": np.ones((128, 128), "float32")})
    assert min(np.diff(faults)) * resource.getpagesize() < len(model) / 4
