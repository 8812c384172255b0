"""Packed weights. test_onednn_precisions.py has them in each dtype and on each kind of CPU."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import inferpool
from inferpool.integrations import onednn


def whole_numbers(seed, *shape):
    return np.random.default_rng(seed).integers(-9, 9, shape).astype("float32")


def test_they_are_a_copy_that_lives_in_the_pool():
    pool, a, b = inferpool.Pool(), whole_numbers(0, 9, 300), whole_numbers(1, 300, 200)
    packed, expected = onednn.pack(b, a.shape, pool=pool), a @ b
    b[:] = 0
    assert packed.shape == b.shape
    assert pool.stats().live_bytes == packed.nbytes >= b.nbytes
    np.testing.assert_array_equal(onednn.matmul(a, packed).numpy(), expected)
    del packed
    assert pool.stats().live_bytes == 0


def test_a_convolution_takes_no_memory_to_copy_them():
    x, weights = whole_numbers(0, 1, 256, 3, 3), whole_numbers(1, 256, 256, 3, 3)
    results, peaks = [], []
    for given in (weights, onednn.pack(weights, x.shape)):
        pool = inferpool.Pool()
        results.append(onednn.convolution(x, given, out=pool.empty(4096, "float32")).numpy())
        peaks.append(pool.stats().peak_live_bytes)
    np.testing.assert_array_equal(*results)
    assert peaks[1] < weights.nbytes < peaks[0]


@pytest.mark.parametrize("dtype", ["float32", ml_dtypes.bfloat16, "int8"])
@pytest.mark.parametrize("shape", [(64, 64, 3, 3), (512, 256, 1, 1), (64, 3, 7, 7)])
def test_the_wide_layers_of_a_real_network(dtype, shape):
    x, weights = whole_numbers(0, 1, shape[1], 14, 14), whole_numbers(1, *shape)
    packed = onednn.pack(weights.astype(dtype), x.shape, x_dtype=dtype)
    result = onednn.convolution(x.astype(dtype), packed, dtype="float32")
    np.testing.assert_array_equal(result.numpy(), onednn.convolution(x, weights).numpy())


@pytest.mark.parametrize("shape", [(96, 1000), (1000, 96), (1, 7)])
def test_a_wide_or_tall_matrix_serves_any_batch(shape):
    b, bias = whole_numbers(0, *shape), whole_numbers(1, shape[1])
    packed = onednn.pack(b, (16, shape[0]))
    for batch in [(1,), (16,), (3, 5)]:
        a = whole_numbers(2, *batch, shape[0])
        np.testing.assert_array_equal(onednn.matmul(a, packed, bias).numpy(), a @ b + bias)


def test_a_repeated_product_reads_the_weights_that_it_is_given():
    out, a = inferpool.Pool().empty(0, "float32", capacity="1MiB"), whole_numbers(0, 5, 128)
    layers = [whole_numbers(seed, 128, n) for seed, n in enumerate((128, 128, 127, 128))]
    for b, packed in [(b, onednn.pack(b, a.shape)) for b in layers] * 2:
        for given in (packed, b):
            np.testing.assert_array_equal(onednn.matmul(a, given, out=out).numpy(), a @ b)


def test_wrong_uses_say_why():
    matrix, images = np.ones((4, 4), "float32"), np.ones((1, 4, 4), "float32")
    for_matmul = onednn.pack(matrix, (1, 4))
    in_groups = onednn.pack(np.ones((4, 2, 1), "float32"), images.shape, groups=2)
    for error, words, call in [
        (ValueError, "packed for a convolution", lambda: onednn.matmul(matrix, in_groups)),
        (ValueError, "packed for groups=2", lambda: onednn.convolution(images[:, :2], in_groups)),
        (ValueError, "both need 3, 4 or 5 axes", lambda: onednn.convolution(images, for_matmul)),
        (ValueError, "3 columns against 4 rows", lambda: onednn.pack(matrix, (1, 3))),
        (ValueError, "must both have elements", lambda: onednn.pack(matrix, (0, 4))),
        (TypeError, "not float64", lambda: onednn.pack(np.ones((4, 4)), (1, 4))),
        (TypeError, "a must be", lambda: onednn.matmul(for_matmul, matrix)),
        (TypeError, "packed already", lambda: onednn.pack(for_matmul, (1, 4))),
        (TypeError, "pickle", lambda: pickle.dumps(for_matmul)),
    ]:
        with pytest.raises(error, match=words):
            call()
