"""Libraries share an aligned array and copy any other, so arrays must lie as glibc's do."""

import sys

import numpy as np
import pytest

import inferpool
from support import KIB, MIB
from support.hooked import held_by, in_new_process, in_pool

SIZES = [64 * KIB, 100 * KIB + 4, MIB, 8 * MIB]


def resized(count, start):
    array = np.ones(start, np.float32)
    array.resize(count, refcheck=False)
    assert (array[:start] == 1).all()
    assert not array[start:].any()
    return array


def new_arrays():
    for count in (size // 4 for size in SIZES):
        yield np.empty(count, np.float32)
        yield np.zeros((count, 1), np.float32)
        yield np.ones(count + 16, np.float32)[16:]
        yield np.frombuffer(np.ones(count, np.float32).data, np.float32)
        yield from (resized(count, start) for start in (10, 20_000, MIB))


def check_that_jax_copies(arrays):
    import jax

    ways = {
        "device_put": jax.device_put,
        "a tree": lambda array: jax.device_put({"batch": array}, jax.devices()[0])["batch"],
        "asarray": jax.numpy.asarray,
        "from_dlpack": jax.numpy.from_dlpack,
        "array": jax.numpy.array,
        "jit": jax.jit(lambda array: array),
        "jit, donated": jax.jit(lambda array: array, donate_argnums=0),
    }
    for array in arrays:
        assert in_pool(array)
        for name, way in ways.items():
            results = []
            for value in range(3):
                array[:] = value
                results.append(way(array).block_until_ready())
            assert [np.asarray(result).max() for result in results] == [0, 1, 2], name


@pytest.mark.large
@in_new_process
def test_jax_copies_arrays_even_older_ones_and_shares_tensors():
    inferpool.install("numpy")
    arrays = list(new_arrays())
    tensor = inferpool.default_pool().empty(MIB, "float32").numpy()
    import jax

    check_that_jax_copies(arrays)
    assert jax.device_put(tensor).unsafe_buffer_pointer() == tensor.ctypes.data


@pytest.mark.large
@in_new_process
def test_tensorflow_copies_arrays_without_a_hook_of_its_own():
    sys.modules["jax"] = None  # TensorFlow would import it
    inferpool.install("numpy")
    import tensorflow as tf

    for operation in (tf.stop_gradient, lambda array: tf.expand_dims(array, 0), tf.constant):
        array = np.ones(MIB, np.float32)
        assert in_pool(array)
        result = operation(array)
        array[:] = 2
        assert (result.numpy() == 1).all()


@in_new_process
def test_arrays_keep_their_offset_when_they_move():
    inferpool.install("numpy")
    assert {array.ctypes.data % 64 for array in new_arrays()} == {16}
    array = np.arange(MIB)
    for count in (4 * MIB, 9000, 10, 9000):
        array.resize(count, refcheck=False)
        assert in_pool(array) == (count > 10)
        assert np.array_equal(array[:10], np.arange(10))
    inferpool.uninstall()
    del array
    assert held_by("numpy") == 0
