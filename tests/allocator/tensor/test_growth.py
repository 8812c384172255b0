import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import inferpool
from inferpool._ffi import lib
from support import GIB, KIB, MIB, run_python

EXPORTS = {
    "view": lambda tensor: tensor.numpy(),
    "slice of a view": lambda tensor: tensor.numpy()[1:].T,
    "asarray": np.asarray,
    "memoryview": lambda tensor: memoryview(tensor.numpy()),
    "from_dlpack": np.from_dlpack,
    "legacy capsule": lambda tensor: tensor.__dlpack__(),
    "versioned capsule": lambda tensor: tensor.__dlpack__(max_version=(1, 0)),
    "pin": lambda tensor: tensor._pin(),
}


def counting(pool, shape, **options):
    tensor = pool.empty(shape, "i4", **options)
    tensor.numpy().flat = np.arange(tensor.nbytes // 4)
    return tensor


def test_resize_within_capacity_keeps_the_address_and_older_views(pool):
    tensor = counting(pool, (2, 3), capacity="1KiB")
    address, view = tensor.address, tensor.numpy()
    for shape in [(), (0, 5), (256,), (3, 2)]:
        tensor.resize(shape)
        assert (tensor.numpy().shape, tensor.address, tensor.capacity) == (shape, address, KIB)
    assert tensor.numpy().tolist() == [[0, 1], [2, 3], [4, 5]]
    assert view.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_take_shape_never_grows(pool):
    tensor = pool.empty(1, "u1", capacity="1KiB")
    tensor._take_shape((2, 512))
    with pytest.raises(inferpool.CapacityError, match=r"1025 bytes.* 1024 bytes"):
        tensor._take_shape(1025)
    assert tensor.shape == (2, 512)


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_an_export_blocks_growth_for_as_long_as_it_lives(pool, export):
    tensor = counting(pool, 16)
    exported = export(tensor)
    with pytest.raises(BufferError, match="68 bytes, past its capacity of 64"):
        tensor.append([1])
    with pytest.raises(BufferError):
        tensor.resize(MIB)
    assert tensor.shape == (16,)
    del exported
    tensor.resize(MIB)
    assert tensor.numpy()[:16].tolist() == list(range(16))


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0, 1, 7, 300, 9000, 70_000]))))
def test_appends_and_resizes_agree_with_numpy(steps):
    pool = inferpool.Pool()
    tensor, expected, neighbours = pool.empty((0, 9), "i4"), np.empty((0, 9), "i4"), []
    for number, (appending, count) in enumerate(steps[:8]):
        rows = np.arange(count * 9, dtype="i4").reshape(count, 9) + number
        if appending:
            tensor.append(rows)
            expected = np.concatenate([expected, rows])
        else:
            tensor.resize((count, 9))
            tensor.numpy()[len(expected) :] = rows[len(expected) :]
            expected = np.concatenate([expected[:count], rows[len(expected) :]])
        neighbours.append(pool.empty(100 * KIB, "u1"))  # so that it cannot always grow in place
        assert np.array_equal(tensor, expected)
        assert tensor.capacity >= tensor.nbytes
    pool.check()


def test_append_takes_lists_strided_arrays_and_tensors(pool):
    tensor = pool.empty((0, 2), "bfloat16")
    tensor.append([[1, 2.5]])
    tensor.append(np.array([[3, 5], [4, 6]], tensor.dtype).T)
    tensor.append(np.broadcast_to(np.array(7, tensor.dtype), (1, 2)))
    tensor.append(pool.zeros((1, 2), "bfloat16"))
    assert tensor.numpy().astype(float).tolist() == [[1, 2.5], [3, 4], [5, 6], [7, 7], [0, 0]]


@pytest.mark.parametrize(
    ("shape", "rows", "error", "message"),
    [
        ((1, 2), np.ones((1, 3), "i4"), ValueError, r"\(1, 3\) to shape \(1, 2\)"),
        ((1, 2), np.ones(2, "i4"), ValueError, r"\(2,\) to shape \(1, 2\)"),
        ((), np.ones((), "i4"), ValueError, "axis 0"),
        ((1, 2), np.ones((1, 2), "f4"), TypeError, "int32, got float32"),
        ((1, 2), np.ones((1, 2), ">i4"), TypeError, "int32, got >i4"),
        ((1, 2), [[1, 1.5]], ValueError, "cannot hold"),
        ((1, 2), None, TypeError, "got object"),
        ((1 << 60, 0), np.ones((1 << 60, 0), "i4"), ValueError, "too large"),
    ],
)
def test_append_refuses_what_does_not_match(pool, shape, rows, error, message):
    tensor = pool.zeros(shape, "i4")
    with pytest.raises(error, match=message):
        tensor.append(rows)
    assert tensor.shape == shape


@pytest.mark.parametrize("dtype", ["i4", "f4"])
def test_a_refused_source_tensor_is_free_to_grow(pool, dtype):
    target, source = pool.empty((1, 2), "i4"), pool.empty((1, 3), dtype)
    with pytest.raises((TypeError, ValueError)) as kept_from_append:
        target.append(source)
    with pytest.raises((TypeError, ValueError)) as kept_from_update:
        target.update_slice(source, (0, 0))
    source.resize(MIB)
    del kept_from_append, kept_from_update


def test_a_tensor_can_be_appended_to_itself(pool):
    tensor = counting(pool, 16)
    tensor.append(tensor)
    assert tensor.numpy().tolist() == [*range(16)] * 2

    view = tensor.numpy()
    tensor.resize(2)
    tensor.append(view[:16])  # overlaps its destination
    assert tensor.numpy().tolist() == [0, 1, *range(16)]
    with pytest.raises(BufferError):
        tensor.append(view)


def test_refused_growth_loses_nothing(pool):
    tensor = counting(pool, MIB)
    before = tensor.address, tensor.capacity
    lib.inferpool_private_refuse_nth(pool._handle, 1, True)
    with pytest.raises(inferpool.PoolLimitError):
        tensor.append([1])
    assert (tensor.address, tensor.capacity) == before
    assert np.array_equal(tensor, np.arange(MIB))

    lib.inferpool_private_refuse_nth(pool._handle, 1, False)  # only the try with spare capacity
    tensor.append([MIB])
    assert np.array_equal(tensor, np.arange(MIB + 1))


def test_append_can_fill_the_limit():
    pool = inferpool.Pool(limit="16MiB")
    tensor, row = pool.empty((0, 4 * KIB), "u1"), np.ones((1, 4 * KIB), "u1")
    for _ in range(4096):
        tensor.append(row)
    assert pool.stats().refusals == 0
    with pytest.raises(inferpool.PoolLimitError):
        tensor.append(row)
    assert tensor.nbytes == 16 * MIB


def test_capacity_grows_in_few_steps(pool):
    tensor, capacities = pool.empty(0, "u1"), set()
    for size in range(0, 64 * MIB, 4 * KIB):
        tensor.resize(size)
        capacities.add(tensor.capacity)
    assert len(capacities) < 80


def test_growing_to_a_gibibyte_peaks_within_five_percent():
    done = run_python("""
        import numpy as np, inferpool

        def high_water():
            with open("/proc/self/status") as status:
                return 1024 * next(int(line.split()[1]) for line in status if "VmHWM" in line)

        pool, rows = inferpool.Pool(), np.empty((256, 1024), "i4")
        tensor, obstacles, before = pool.empty((0, 1024), "i4"), [], high_water()
        for step in range(1024):
            rows.fill(step)
            tensor.append(rows)
            if step % 128 == 127:
                obstacles.append(pool.empty(1 << 20, "u1"))
        assert (tensor.numpy()[:, 0] == np.arange(1 << 18) // 256).all()
        print(tensor.nbytes, pool.stats().peak_resident_bytes, high_water() - before)
    """)
    size, pool_peak, process_peak = map(int, done.stdout.split())
    assert size == GIB
    assert max(pool_peak, process_peak) <= 1.05 * GIB
