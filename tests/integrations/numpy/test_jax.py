"""JAX shares an aligned array and copies any other. The pool must not change which it does."""

import numpy as np
import pytest

import inferpool
from support import KIB, MIB
from support.hooked import held_by, in_new_process, in_pool

pytestmark = pytest.mark.large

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


@pytest.mark.parametrize("first", ["jax", "the hook"])
@in_new_process
def test_a_refilled_array_leaves_jaxs_values_alone(first):
    if first == "the hook":
        inferpool.install("numpy")
    import jax  # noqa: F401

    inferpool.install("numpy")
    check_that_jax_copies(new_arrays())


@in_new_process
def test_arrays_that_are_older_than_jax_are_copied_too():
    inferpool.install("numpy")
    older, growing = list(new_arrays()), np.arange(MIB, dtype=np.float32)
    tensor = inferpool.default_pool().empty(MIB, "float32").numpy()
    assert all(array.ctypes.data % 64 == 0 for array in older)
    import jax

    growing.resize(2 * MIB, refcheck=False)
    assert np.array_equal(growing[:MIB], np.arange(MIB))
    check_that_jax_copies([*older, growing])
    assert jax.device_put(tensor).unsafe_buffer_pointer() == tensor.ctypes.data


@in_new_process
def test_arrays_move_and_are_freed_as_without_jax():
    import jax  # noqa: F401

    inferpool.install("numpy")
    array = np.arange(MIB)
    assert array.ctypes.data % 64 == 16
    for count in (4 * MIB, 9000, 10, 9000):
        array.resize(count, refcheck=False)
        assert in_pool(array) == (count > 10)
        assert np.array_equal(array[:10], np.arange(10))
    inferpool.uninstall()
    del array
    assert held_by("numpy") == 0
