import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import inferpool
from support import MIB


@pytest.mark.parametrize(
    ("start", "expected"),
    [(1, [0, 8, 9, 0]), (-1, [8, 9, 0, 0]), (3, [0, 0, 8, 9]), (1 << 70, [0, 0, 8, 9])],
)
def test_starts_are_clamped_to_the_shape_and_never_the_capacity(pool, start, expected):
    tensor = pool.zeros(16, "i4")
    whole = tensor.numpy()
    tensor.resize(4)
    tensor.update_slice([8, 9], [start])
    assert whole.tolist() == expected + [0] * 12


def test_scalars_and_empty_updates(pool):
    scalar, matrix = pool.zeros(()), pool.zeros((2, 2))
    scalar.update_slice(2.5, ())
    matrix.update_slice(np.ones((0, 2), "f4"), np.array([5, 5]))
    assert scalar.numpy() == 2.5
    assert not matrix.numpy().any()


@pytest.mark.parametrize("source", [np.s_[:6], np.s_[5:11], np.s_[::2], np.s_[8:2:-1]], ids=str)
def test_the_update_may_be_a_view_of_the_tensor(pool, source):
    tensor, expected = pool.empty(12, "i4"), np.arange(12)
    tensor.numpy()[:] = expected
    tensor.update_slice(tensor.numpy()[source], [3])
    expected[3:9] = np.arange(12)[source]
    assert np.array_equal(tensor, expected)


@pytest.mark.parametrize(
    ("update", "starts", "error", "message"),
    [
        (np.ones(2, "f4"), (0, 0), ValueError, "differ in rank"),
        (np.ones((1, 4), "f4"), (0, 0), ValueError, r"\(1, 4\) does not fit in shape \(2, 3\)"),
        (np.ones((1, 1), "f8"), (0, 0), TypeError, "float32, got float64"),
        (np.ones((1, 1), "f4"), (0,), ValueError, "one start for each"),
        (np.ones((1, 1), "f4"), (0, 0.0), TypeError, "integers"),
        (np.ones((1, 1), "f4"), 0, TypeError, "integers"),
    ],
)
def test_a_mismatch_is_refused_and_leaves_no_export(pool, update, starts, error, message):
    tensor = pool.zeros((2, 3))
    with pytest.raises(error, match=message) as kept_with_its_traceback:
        tensor.update_slice(update, starts)
    assert not tensor.numpy().any()
    tensor.resize(MIB)
    del kept_with_its_traceback


@st.composite
def axes(draw):
    dim = draw(st.integers(0, 5))
    start = draw(st.integers(-7, 7) | st.sampled_from([-(2**31), 2**31 - 1]))
    return dim, draw(st.integers(min(dim, 1), dim) | st.just(0)), start


@pytest.mark.large
@settings(max_examples=200)
@given(st.lists(axes(), max_size=4), st.sampled_from(["f4", "i1", "u4", "?", "c8", "bfloat16"]))
def test_agrees_with_xla(axes, dtype):
    import jax

    shape, sizes, starts = zip(*axes, strict=True) if axes else ((), (), ())
    rng = np.random.default_rng(0)
    operand = rng.integers(0, 50, shape).astype(dtype)
    update = (rng.integers(0, 50, sizes) * 2).astype(dtype)
    tensor = inferpool.Pool().empty(shape, dtype, capacity="16KiB")
    tensor.numpy()[...] = operand

    tensor.update_slice(update, starts)

    # The primitive itself: jax.lax.dynamic_update_slice first wraps negative starts around.
    expected = jax.lax.dynamic_update_slice_p.bind(operand, update, *map(np.int32, starts))
    assert tensor.numpy().tobytes() == np.asarray(expected).tobytes()
