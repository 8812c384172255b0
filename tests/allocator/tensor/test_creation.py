import copy
import gc
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest

import inferpool
from inferpool._ffi import lib
from support import KIB, MIB, run_python

RECORD = np.dtype([("id", "u1"), ("point", [("xy", "f8", (2,))])], align=True)
DTYPES = [*"?bhilqBHILQefdgFDG", "M8[ns]", "m8[s]", "S5", "U3", "V7", ">i4", RECORD]


@pytest.mark.parametrize("dtype", [*DTYPES, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn], ids=str)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (2, 3)], ids=str)
def test_every_fixed_size_dtype_is_viewed_as_numpy_would_make_it(pool, dtype, shape):
    expected = np.zeros(shape, dtype)
    tensor = pool.zeros(shape, dtype, capacity="1KiB")
    view = tensor.numpy()
    assert (tensor.shape, tensor.dtype, tensor.nbytes) == (shape, expected.dtype, expected.nbytes)
    assert (view.shape, view.dtype, view.ctypes.data) == (shape, expected.dtype, tensor.address)
    assert not any(view.reshape(-1).view("u1"))
    assert view.flags.writeable
    assert view.flags.c_contiguous


def test_a_subarray_dtype_adds_dimensions(pool):
    assert pool.empty(4, "(2,3)i2").shape == (4, 2, 3)
    assert pool.empty([4, 1], "(2,3)i2").dtype == "i2"


@pytest.mark.parametrize("shape", [6, np.int8(6), np.array(6), [6], np.array([6]), range(6, 7)])
def test_shapes_are_spelled_as_in_numpy(pool, shape):
    tensor = pool.empty(shape)
    assert (tensor.shape, tensor.dtype) == ((6,), "float32")
    assert type(tensor.shape[0]) is int


BAD_SHAPES = [
    (-1, ValueError, "negative"),
    ((-2, -2), ValueError, "negative"),
    ((0, -(1 << 80)), ValueError, "negative"),
    (1 << 80, ValueError, "too large"),
    ((1 << 31, 1 << 31), ValueError, "too large"),
    ((0, 1 << 40, 1 << 40), ValueError, "too large"),
    ((1,) * 33, ValueError, "at most 32"),
    *[
        (shape, TypeError, "integer")
        for shape in (2.0, (2, 1.5), None, "", "12", b"a", True, (True,), {2}, [[2]], np.ones(2))
    ],
]


@pytest.mark.parametrize(("shape", "error", "message"), BAD_SHAPES, ids=repr)
def test_bad_shapes_are_refused(pool, shape, error, message):
    with pytest.raises(error, match=message):
        pool.empty(shape)
    assert pool.stats().allocations == 0
    tensor = pool.empty(3)
    with pytest.raises(error, match=message):
        tensor.resize(shape)
    assert tensor.shape == (3,)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"dtype": object}, TypeError, "Python objects"),
        ({"dtype": [("a", "i4"), ("b", [("c", "O", (2,))])]}, TypeError, "Python objects"),
        ({"dtype": "U"}, TypeError, "no size"),
        ({"dtype": "flaot32"}, TypeError, "flaot32"),
        ({"capacity": 15}, inferpool.CapacityError, "16 bytes.* 15 bytes"),
        ({"capacity": -1}, inferpool.ConfigError, "capacity"),
        ({"capacity": 1 << 70}, inferpool.ConfigError, "capacity"),
        ({"capacity": "lots"}, inferpool.ConfigError, "capacity.*lots"),
        ({"capacity": True}, inferpool.ConfigError, "capacity"),
        ({"capacity": 1 << 60}, MemoryError, "inferpool"),
        ({"consumers": 0}, ValueError, "consumers"),
        ({"consumers": -1}, ValueError, "consumers"),
        ({"consumers": 1.0}, TypeError, "consumers"),
        ({"name": 7}, TypeError, "name"),
    ],
    ids=repr,
)
def test_bad_arguments_are_refused(pool, arguments, error, message):
    with pytest.raises(error, match=message):
        pool.empty(4, **arguments)
    assert (pool.stats().live_bytes, pool.tensors()) == (0, [])


@pytest.mark.parametrize("capacity", [MIB, np.int64(MIB), "1MiB", " 1 mi ", "1048576"])
def test_capacity_is_read_as_people_type_it(pool, capacity):
    tensor = pool.empty(4, capacity=capacity)
    assert (tensor.nbytes, tensor.capacity) == (16, MIB)
    assert pool.stats().by_runtime["tensor"] == MIB


@pytest.mark.parametrize("size", [100, 3 * MIB])
def test_zeros_clears_reused_memory(pool, size):
    pool.empty(size, "u1").numpy().fill(255)
    assert not pool.zeros(size, "u1").numpy().any()


def test_oversize_factor_applies_unless_a_capacity_is_given():
    pool = inferpool.Pool(oversize=1.5)
    assert pool.empty(2 * MIB, "u1").capacity == 3 * MIB
    assert pool.zeros(2 * MIB, "u1").capacity == 3 * MIB
    assert pool.empty(2 * MIB, "u1", capacity=2 * MIB).capacity == 2 * MIB


def test_largest_follows_the_sizes_that_tensors_have_had():
    pool = inferpool.Pool(oversize="largest", limit="64MiB")
    tensor = pool.empty(MIB, "u1")
    assert pool.empty(1).capacity == MIB
    tensor.resize(2 * MIB)
    with pytest.raises(inferpool.PoolLimitError):
        pool.empty(65 * MIB, "u1")
    assert pool.empty(1).capacity == 2 * MIB
    assert inferpool.Pool(oversize="largest").empty(1).capacity < KIB


@pytest.mark.parametrize("oversize", ["largest", 100])
def test_spare_capacity_gives_way_near_the_limit(oversize):
    pool = inferpool.Pool(oversize=oversize, limit="16MiB")
    pool.empty(16 * MIB, "u1")
    tensors = [pool.empty(2 * MIB, "u1") for _ in range(3)]
    assert [tensor.capacity / MIB for tensor in tensors] == [9, 4.5, 2.25]
    assert pool.stats().refusals == 0


def test_refused_spare_capacity_is_done_without():
    pool = inferpool.Pool(oversize=2)
    lib.inferpool_private_refuse_nth(pool._handle, 1, False)
    assert pool.empty(MIB, "u1").capacity == MIB


def test_oversize_comes_from_the_variable_and_changes_at_any_time():
    source = """
        import inferpool
        pool = inferpool.default_pool()
        print(pool.empty(1 << 20, "u1").capacity >> 20)
        inferpool.configure(oversize=3)
        print(pool.empty(1 << 20, "u1").capacity >> 20)
    """
    assert run_python(source, env={"INFERPOOL_OVERSIZE": "2"}).stdout.split() == ["2", "3"]


def test_numpy_and_ml_dtypes_are_imported_only_when_needed():
    run_python("""
        import sys, inferpool, inferpool.integrations.onnxruntime
        pool = inferpool.Pool()
        assert not {"numpy", "onnxruntime"} & set(sys.modules)

        sys.modules["ml_dtypes"] = None
        try:
            pool.empty(2, "bfloat16")
        except ImportError as error:
            assert "pip install ml-dtypes" in str(error)
        else:
            raise AssertionError("bfloat16 without ml_dtypes")
        del sys.modules["ml_dtypes"]
        assert pool.empty(2, "bfloat16").nbytes == 4
    """)


@pytest.mark.parametrize("name", ["shape", "dtype", "nbytes", "capacity", "address", "name", "new"])
def test_attributes_are_read_only(pool, name):
    tensor = pool.empty(4)
    with pytest.raises(AttributeError):
        setattr(tensor, name, 1)
    with pytest.raises(AttributeError):
        delattr(tensor, name)


def test_only_a_pool_makes_tensors():
    with pytest.raises(TypeError, match=r"Pool\.empty"):
        inferpool.Tensor((2, 2))


def test_the_pool_lists_live_tensors_without_keeping_them(pool):
    first, dropped, released, last = (pool.empty((2, n), name=f"t{n}") for n in range(4))
    listed_while_dying = []
    watch = weakref.ref(dropped, lambda _: listed_while_dying.extend(pool.tensors()))
    released.release()
    del dropped
    assert watch() is None
    assert pool.tensors() == listed_while_dying == [first, last]
    assert repr(last) == "<inferpool.Tensor 't3' (2, 3) float32, capacity 64 B>"
    assert repr(released) == "<inferpool.Tensor 't2' (2, 2) float32, released>"


def test_a_cycle_through_the_pool_is_collected():
    pool = inferpool.Pool()
    pool.scratch = pool.empty(4)
    watch = weakref.ref(pool.scratch)
    del pool
    gc.collect()
    assert watch() is None


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_has_its_own_memory_in_the_same_pool(pool, duplicate):
    tensor = pool.empty(3, "i2", name="kept")
    tensor.numpy()[:] = 1, 2, 3
    twin = duplicate(tensor)
    tensor.numpy()[:] = 0
    assert (twin.numpy().tolist(), twin.dtype, twin.name) == ([1, 2, 3], "i2", "kept")
    assert pool.tensors() == [tensor, twin]


def test_pickling_is_refused(pool):
    with pytest.raises(TypeError, match=r"pickle its numpy\(\)"):
        pickle.dumps(pool.empty(3))
