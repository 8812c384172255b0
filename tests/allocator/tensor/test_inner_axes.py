"""Growing and cutting a tensor along any axis."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import inferpool
from support import MIB


def counting(shape, start=0):
    return np.arange(start, start + np.prod(shape, dtype=int), dtype="i4").reshape(shape)


def cache_of(pool, array, axis, **options):
    tensor = pool.empty((*array.shape[:axis], 0, *array.shape[axis + 1 :]), array.dtype, **options)
    tensor.append(array, axis)
    return tensor


STEPS = st.tuples(
    st.sampled_from(["append", "append", "append", "truncate", "truncate", "resize"]),
    st.integers(-4, 3),
    st.sampled_from([0, 1, 1, 2, 3, 9]),
)


@settings(max_examples=300)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=4), st.lists(STEPS, max_size=12))
def test_any_sequence_of_changes_matches_numpy(shape, steps):
    pool, expected = inferpool.Pool(debug=True), counting(shape)
    tensor = cache_of(pool, expected, 0)
    for number, (change, axis, length) in enumerate(steps):
        axis = axis if -len(shape) <= axis < len(shape) else 0
        if change == "append":
            dims = list(expected.shape)
            dims[axis] = length
            rows = counting(dims, 1000 * number)
            tensor.append(np.asfortranarray(rows) if number % 2 else rows, axis)
            expected = np.concatenate([expected, rows], axis)
        elif change == "truncate":
            length = min(length, expected.shape[axis])
            tensor.truncate(length, axis)
            expected = expected.take(range(length), axis)
        else:
            expected = expected.reshape(expected.shape[::-1])
            tensor.resize(expected.shape)
            assert tensor.numpy().flags.c_contiguous
        assert tensor.nbytes == expected.nbytes
        for export in (np.asarray, np.from_dlpack, copy.copy):
            np.testing.assert_array_equal(np.asarray(export(tensor)), expected, strict=True)


def test_a_cache_moves_its_data_a_few_times_and_never_exists_twice(pool):
    token = np.ones((2, 8, 1, 64), "i4")
    tensor, moved, strides = cache_of(pool, token, 2), 0, None
    for step in range(1, 8192):
        tensor.append(token * step, axis=2)
        if tensor.numpy().strides != strides:
            moved, strides = moved + tensor.nbytes, tensor.numpy().strides
    assert (tensor.numpy()[:, :, 1:] == np.arange(1, 8192)[:, None]).all()
    assert tensor.nbytes == 32 * MIB
    assert moved < 10 * tensor.nbytes
    assert pool.stats().peak_resident_bytes < 1.3 * tensor.nbytes


def test_within_a_given_capacity_views_stay_valid(pool):
    tensor = cache_of(pool, counting((3, 2, 4)), 1, capacity="64KiB")
    address, view = tensor.address, tensor.numpy()
    for _ in range(100):
        tensor.append(counting((3, 5, 4)), 1)
        tensor.truncate(tensor.shape[1] - 1, 1)
    assert (tensor.shape, tensor.address) == ((3, 402, 4), address)
    np.testing.assert_array_equal(view, counting((3, 2, 4)))


@pytest.mark.parametrize(
    "change",
    [
        lambda tensor: tensor.append(counting((3, 9000, 4)), 1),
        lambda tensor: tensor.append(counting((1, 2, 4))),
        lambda tensor: tensor.truncate(1, 2),
        lambda tensor: tensor.resize(24),
    ],
)
def test_data_does_not_move_under_a_view(pool, change):
    tensor = cache_of(pool, counting((3, 2, 4)), 1, capacity="4KiB")
    view = tensor.numpy()
    with pytest.raises(BufferError, match="drop those first"):
        change(tensor)
    np.testing.assert_array_equal(tensor, counting((3, 2, 4)))
    del view
    change(tensor)


def test_rows_may_be_the_tensor_or_lie_where_they_will_be_written(pool):
    tensor = cache_of(pool, counting((3, 4)), 0)
    rows = tensor.numpy().reshape(-1)[:9].reshape(3, 3)
    tensor.truncate(1, 1)
    tensor.append(rows, 1)
    del rows
    tensor.append(tensor, 1)
    half = np.hstack([counting((3, 4))[:, :1], counting((3, 3))])
    np.testing.assert_array_equal(tensor, np.hstack([half, half]))


def test_a_refused_growth_changes_nothing():
    before = counting((4, 1000, 64))
    tensor = cache_of(inferpool.Pool(limit="8MiB"), before, 1)
    with pytest.raises(inferpool.PoolLimitError):
        tensor.append(counting((4, 9000, 64)), 1)
    np.testing.assert_array_equal(tensor, before)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda tensor: tensor.append([[1]], 2), ValueError, r"shape \(2, 3\) has no axis 2"),
        (lambda tensor: tensor.append([[1]], 2**70), ValueError, "has no axis"),
        (lambda tensor: tensor.append([[1]], 0.0), TypeError, "axis must be an integer"),
        (lambda tensor: tensor.append([[1]], -1), ValueError, "both need an axis 1"),
        (lambda tensor: tensor.truncate(4, 1), ValueError, r"axis 1 of shape \(2, 3\) to 4"),
        (lambda tensor: tensor.truncate(-1), ValueError, "cannot truncate"),
        (lambda tensor: tensor.truncate(2**70), ValueError, "cannot truncate"),
    ],
)
def test_bad_input_changes_nothing(pool, change, error, message):
    tensor = cache_of(pool, counting((2, 3)), 1)
    with pytest.raises(error, match=message):
        change(tensor)
    np.testing.assert_array_equal(tensor, counting((2, 3)))


def test_onnxruntime_reads_a_cache_with_room(pool):
    import onnx.parser
    import onnxruntime

    from inferpool.integrations.onnxruntime import run

    text = '<ir_version: 9, opset_import: ["": 19]> g (int32[n, m] x) => (int32[n, m] y)'
    model = onnx.parser.parse_model(text + "{ y = Neg(x) }").SerializeToString()
    tensor = cache_of(pool, counting((3, 5)), 1, capacity="4KiB")
    [result] = run(onnxruntime.InferenceSession(model), {"x": tensor})
    np.testing.assert_array_equal(result, -counting((3, 5)))


@pytest.mark.large
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_fills_and_reads_a_cache(pool, dtype):
    import torch

    tokens = torch.randn(2, 40, 4, 8, dtype=getattr(torch, dtype), requires_grad=True)
    tensor = pool.empty((2, 4, 0, 8), dtype)
    for part in tokens.split(3, dim=1):
        tensor.append(part.transpose(1, 2), axis=-2)
    assert torch.equal(torch.from_dlpack(tensor), tokens.transpose(1, 2))
