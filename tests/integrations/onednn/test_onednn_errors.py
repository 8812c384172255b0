"""Bad input raises before oneDNN is entered, and leaves `out` as it was."""

import numpy as np
import pytest

import inferpool
from inferpool._ffi import lib
from inferpool.integrations import onednn
from inferpool.integrations.onednn import _call, bias_gradient, convolution, gelu_backward, matmul
from support.dnnl_kit import Guarded, assert_close, noise, tensor_of

A, B, IMAGE, KERNEL = noise(4, 6), noise(6, 5), noise(1, 4, 8, 8), noise(6, 4, 3, 3)
A8, B8 = A.astype("int8"), B.astype("int8")
reorder = onednn.reorder


@pytest.fixture
def pool():
    return inferpool.Pool()


@pytest.fixture
def no_native_code(monkeypatch):
    monkeypatch.setattr(_call, "library", lambda: pytest.fail("oneDNN was entered"))


@pytest.mark.usefixtures("no_native_code")
@pytest.mark.parametrize(
    ("op", "inputs", "options", "error", "message"),
    [
        (matmul, (A, A), {}, ValueError, "6 columns against 4 rows"),
        (matmul, (A[0], B), {}, ValueError, "two axes or more"),
        (matmul, (noise(2, 4, 6), noise(3, 6, 5)), {}, ValueError, "do not broadcast"),
        (matmul, (noise(*[1] * 13), noise(1, 1, 1)), {}, ValueError, "12 axes at most"),
        (matmul, (A, B, noise(4)), {}, ValueError, r"bias must have the shape \(5,\)"),
        (matmul, (A, B, None, "tanh"), {}, ValueError, "not 'tanh'"),
        (matmul, (A, B, None, ["relu"]), {}, ValueError, "activation is"),
        (matmul, (A, B.astype(float)), {}, TypeError, "b is float64"),
        (matmul, (A.astype(float), B.astype(float)), {}, TypeError, "or uint8, not float64"),
        (matmul, (A.astype(">f4"), B.astype(">f4")), {}, TypeError, "or uint8, not >f4"),
        (matmul, (A.tolist(), B), {}, TypeError, "a must be an inferpool.Tensor, a .* not list"),
        (matmul, (A, None), {}, TypeError, "b must be an inferpool.Tensor, a NumPy array"),
        (matmul, (A, B8), {}, TypeError, "b is int8, but must be float32 when a is float32"),
        (matmul, (A8, B8, B8[0]), {}, TypeError, "bias is int8, but must be float32"),
        (matmul, (A, B), {"dtype": "int8"}, TypeError, "the result is int8, but must be float32"),
        (matmul, (A8, B8), {"dtype": "int8"}, TypeError, "out is float32, but the result is int8"),
        (matmul, (A8, B8), {"dtype": "int32", "a_scale": 2}, ValueError, "takes no scale"),
        (matmul, (A, B), {"a_scale": 2}, ValueError, "for int8 and uint8, and a is float32"),
        (matmul, (A8, B8), {"out_zero_point": 2}, ValueError, "and out is float32"),
        (matmul, (A8, B8), {"a_scale": 0}, ValueError, "a_scale must be a positive number"),
        (matmul, (A8, B8), {"b_scale": np.nan}, ValueError, "b_scale must be a positive number"),
        (matmul, (A8, B8), {"a_scale": "2"}, TypeError, "a_scale must be a number"),
        (matmul, (A8, B8), {"a_scale": noise(4)}, ValueError, "a_scale must be one number"),
        (matmul, (A8, B8), {"b_scale": noise(4)}, ValueError, r"the shape \(5,\), not \(4,\)"),
        (matmul, (A8, B8), {"b_scale": noise(0)}, ValueError, r"not \(0,\)"),
        (matmul, (A8, B8), {"a_zero_point": 0.5}, TypeError, "must be one integer"),
        (matmul, (A8, B8), {"b_zero_point": B8[0]}, TypeError, "must be one integer"),
        (matmul, (A8, B8), {"a_zero_point": 256}, ValueError, "must fit int8 or uint8"),
        (convolution, (A, B), {}, ValueError, "3, 4 or 5 axes"),
        (convolution, (IMAGE, noise(6, 3, 3, 3)), {}, ValueError, "channels do not match"),
        (convolution, (IMAGE, KERNEL), {"groups": 0}, ValueError, "groups=0"),
        (convolution, (IMAGE, noise(6, 1, 3, 3)), {"groups": 4}, ValueError, "groups=4"),
        (convolution, (IMAGE, noise(6, 4, 0, 3)), {}, ValueError, "axis is empty"),
        (convolution, (IMAGE, KERNEL, noise(4)), {}, ValueError, "bias must have"),
        (convolution, (IMAGE, KERNEL), {"dilation": 4}, ValueError, "kernel is larger"),
        (convolution, (IMAGE, KERNEL), {"stride": 0}, ValueError, "stride must be from 1"),
        (convolution, (IMAGE, KERNEL), {"stride": 2**32}, ValueError, "stride must be from 1"),
        (convolution, (IMAGE, KERNEL), {"padding": -1}, ValueError, "padding must be from 0"),
        (convolution, (IMAGE, KERNEL), {"padding": "same"}, TypeError, "padding must be an int"),
        (convolution, (IMAGE, KERNEL), {"stride": (1, 1, 1)}, ValueError, "one value or 2"),
        (gelu_backward, (A, B), {}, ValueError, "must be equal"),
        (bias_gradient, (np.zeros((), "float32"),), {}, ValueError, "one axis or more"),
        (reorder, (A, "ab", "bb"), {}, ValueError, "'bb' is not a oneDNN format tag"),
        (reorder, (A, "ab", "ab8b"), {}, ValueError, "not a oneDNN format tag"),
        (reorder, (A, "ab", "any"), {}, ValueError, "not a oneDNN format tag"),
        (reorder, (A, "ab", None), {}, TypeError, "must be strings"),
        (reorder, (A, "ab", "abc"), {}, ValueError, "number of axes"),
        (reorder, (A, "nchw", "nhwc"), {}, ValueError, "has 4 axes"),
        (reorder, (IMAGE, "nCw8c", "ncw"), {}, ValueError, "give the logical shape="),
        (reorder, (IMAGE, "nCw8c", "ncw"), {"shape": (1, 33, 8)}, ValueError, r"\(1, 5, 8, 8\)"),
        (reorder, (A.astype(float), "ab", "ba"), {}, TypeError, "not float64"),
        (reorder, (A.astype("int32"), "ab", "ba"), {}, TypeError, "out is float32"),
    ],
)
def test_bad_input(pool, op, inputs, options, error, message):
    out = Guarded(pool, 4096)
    with pytest.raises(error, match=message):
        op(*inputs, out=out.tensor, **options)
    assert out.is_unchanged()


@pytest.mark.usefixtures("no_native_code")
@pytest.mark.parametrize(
    ("op", "inputs", "needed"),
    [
        (matmul, (noise(40, 6), B), 800),
        (convolution, (IMAGE, KERNEL), 864),
        (gelu_backward, (IMAGE, IMAGE), 1024),
        (bias_gradient, (noise(2, 200),), 800),
        # The elements alone would fit, but not with their padding.
        (reorder, (noise(1, 1, 4, 4), "nchw", "nChw16c"), 1024),
    ],
)
def test_too_small_an_out_gives_both_sizes(pool, op, inputs, needed):
    out = Guarded(pool, 64)
    with pytest.raises(inferpool.CapacityError, match=rf"{out.tensor.capacity} bytes.* {needed}$"):
        op(*inputs, out=out.tensor)
    assert out.is_unchanged()


def test_the_handler_of_an_error_can_grow_the_tensors(pool):
    a, out = tensor_of(pool, noise(400, 6)), pool.empty(1)
    with pytest.raises(inferpool.CapacityError) as caught:
        matmul(a, B, out=out)
    assert caught.tb is not None
    out.resize((800, 5))
    a.append(noise(400, 6))
    assert_close(matmul(a, B, out=out), a.numpy() @ B)


@pytest.mark.usefixtures("no_native_code")
def test_out_may_not_overlap_an_input(pool):
    t = tensor_of(pool, noise(6, 6))
    view = t.numpy()
    for op, inputs in [
        (matmul, (t, B)),
        (matmul, (A, view)),
        (matmul, (A, noise(6, 6), view[3])),
        (reorder, (t, "ab", "ba")),
        (bias_gradient, (t,)),
        (gelu_backward, (t, noise(6, 6))),
        (gelu_backward, (t, t)),
        (gelu_backward, (A, view[1:5])),
    ]:
        with pytest.raises(ValueError, match="out overlaps"):
            op(*inputs, out=t)
    np.testing.assert_array_equal(t.numpy(), noise(6, 6))


def test_an_input_may_lie_behind_the_result(pool):
    t = tensor_of(pool, noise(6, 6))
    assert_close(bias_gradient(t.numpy()[1:], out=t), noise(6, 6)[1:].sum(0))


@pytest.mark.usefixtures("no_native_code")
def test_released_tensors_and_arrays_as_out_are_refused(pool):
    gone = tensor_of(pool, A)
    gone.release()
    with pytest.raises(ValueError, match="released"):
        matmul(gone, B)
    with pytest.raises(ValueError, match="released"):
        matmul(A, B, out=gone)
    with pytest.raises(TypeError, match=r"not numpy\.ndarray: make one with pool\.empty"):
        matmul(A, B, out=noise(4, 5))


def test_a_layout_that_onednn_lacks(pool):
    out = Guarded(pool, 4096)
    with pytest.raises(ValueError, match="has no layout 'nChw7c'"):
        reorder(IMAGE, "nchw", "nChw7c", out=out.tensor)
    assert out.is_unchanged()


def test_a_refused_scratchpad_leaves_out_alone(pool):
    out = Guarded(pool, 4096)
    before = pool.stats().live_bytes
    lib.inferpool_private_refuse_nth(pool._handle, 1, False)
    with pytest.raises(inferpool.PoolLimitError):
        convolution(IMAGE, KERNEL, out=out.tensor)
    assert out.is_unchanged()
    assert pool.stats().live_bytes == before
    assert convolution(IMAGE, KERNEL, out=out.tensor).shape == (1, 6, 6, 6)


def test_a_refusal_midway_frees_the_blocks_before_it(pool):
    out = Guarded(pool, 4096)
    before = pool.stats()
    lib.inferpool_private_refuse_nth(pool._handle, 2, False)
    with pytest.raises(inferpool.PoolLimitError):
        matmul(noise(4, 0), noise(0, 5), out=out.tensor)
    assert pool.stats().frees == before.frees + 1
    assert pool.stats().live_bytes == before.live_bytes
