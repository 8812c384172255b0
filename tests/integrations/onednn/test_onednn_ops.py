"""Results against NumPy, written into oversized tensors whose spare bytes must stay untouched."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes

import inferpool
from inferpool.integrations import onednn
from inferpool.integrations.onednn._layouts import _tags
from support.dnnl_kit import Guarded, activate, assert_close, convolve, gelu_slope, noise, tensor_of

POOL = inferpool.Pool()
activations = st.sampled_from([None, "relu", "gelu"])
lengths = st.sampled_from([0, 1, 2, 7, 16, 33])


def check(expected, op, *inputs, **options):
    out = Guarded(POOL, expected.size * 4 + 4096)
    assert op(*inputs, out=out.tensor, **options) is out.tensor
    assert_close(out.tensor, expected)
    assert out.tail_is_untouched()

    tensors = [tensor_of(POOL, x) if isinstance(x, np.ndarray) else x for x in inputs]
    fresh = op(*tensors, **options)
    assert_close(fresh, expected)
    assert fresh in POOL.tensors()


@settings(max_examples=150)
@given(
    mutually_broadcastable_shapes(num_shapes=2, max_dims=2, min_side=0, max_side=3),
    st.tuples(lengths, lengths, lengths),
    st.booleans(),
    activations,
)
def test_matmul(batches, sides, with_bias, activation):
    (left, right), (m, k, n) = batches.input_shapes, sides
    a, b, bias = noise(*left, m, k), noise(*right, k, n, seed=1), noise(n) if with_bias else None
    expected = activate(a.astype(float) @ b + (bias if with_bias else 0), activation)
    check(expected, onednn.matmul, a, b, bias, activation)


@settings(max_examples=150)
@given(st.data(), st.integers(1, 3), st.integers(1, 3), st.booleans(), activations)
def test_convolution(data, axes, groups, with_bias, activation):
    def per_axis(least, most):
        return data.draw(st.tuples(*[st.integers(least, most)] * axes))

    image, kernel = per_axis(1, 9), per_axis(1, 3)
    window = {"stride": per_axis(1, 3), "padding": per_axis(0, 3), "dilation": per_axis(1, 2)}
    reach = zip(image, window["padding"], kernel, window["dilation"], strict=True)
    assume(all(n + 2 * p > (k - 1) * d for n, p, k, d in reach))
    batch, depth, filters = data.draw(st.tuples(*[st.sampled_from([1, 2, 3, 8, 0])] * 3))
    x, weights = noise(batch, depth * groups, *image), noise(filters * groups, depth, *kernel)
    bias = noise(filters * groups) if with_bias else None

    expected = convolve(x, weights, groups=groups, **window)
    if with_bias:
        expected += bias.reshape(-1, *[1] * axes)
    expected = activate(expected, activation)
    check(expected, onednn.convolution, x, weights, bias, activation, groups=groups, **window)


@pytest.mark.parametrize("image", [(5,), (5, 3), (2, 5, 3)])
@pytest.mark.parametrize(
    ("channels", "filters", "taps"), [(32, 48, 1), (24, 8, 1), (16, 512, 1), (3, 512, 3)]
)
def test_convolutions_that_pass_through_blocks_of_channels(image, channels, filters, taps):
    axes = len(image)
    x, weights = noise(2, channels, *image), noise(filters, channels, *[taps] * axes, seed=1)
    bias = noise(filters)
    for step, margin in ((1, 1), (2, taps // 2)):
        window = {"stride": (step,) * axes, "padding": (margin,) * axes, "dilation": (1,) * axes}
        expected = convolve(x, weights, groups=1, **window) + bias.reshape(-1, *[1] * axes)
        check(activate(expected, "relu"), onednn.convolution, x, weights, bias, "relu", **window)


@given(array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=11))
def test_gelu_backward(shape):
    x, gradient = np.asarray(noise(*shape) * 3), np.asarray(noise(*shape, seed=1))
    expected = np.asarray(gradient * gelu_slope(x))
    check(expected, onednn.gelu_backward, x, gradient)

    in_place = tensor_of(POOL, gradient)
    assert_close(onednn.gelu_backward(x, in_place, out=in_place), expected)


@given(st.lists(lengths, min_size=1, max_size=3))
def test_bias_gradient(shape):
    gradient = noise(*shape)
    check(gradient.sum(tuple(range(len(shape) - 1)), float), onednn.bias_gradient, gradient)


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", ml_dtypes.bfloat16, "int32", "int8", "uint8"]
)
def test_reorder_permutes_axes(dtype):
    x = np.arange(120).reshape(2, 3, 4, 5).astype(dtype)
    for order in itertools.permutations(range(4)):
        layout = "".join("nchw"[axis] for axis in order)
        moved = onednn.reorder(x, "nchw", layout)
        np.testing.assert_array_equal(moved.numpy(), x.transpose(order), strict=True)
        np.testing.assert_array_equal(onednn.reorder(moved, layout, "abcd").numpy(), x)


def test_reorder_of_nothing():
    assert onednn.reorder(noise(0, 3, 2, 2), "nchw", "nChw8c").shape == (0, 1, 2, 2, 8)


def in_blocks(x, tag):
    """`x` in a generic tag, by padding and splitting its axes in NumPy."""
    blocks = [(ord(axis) - ord("a"), int(n)) for n, axis in re.findall(r"(\d+)(.)", tag)]
    splits = [[n for blocked, n in blocks if blocked == axis] for axis in range(x.ndim)]
    units = [int(np.prod(split)) for split in splits]
    x = np.pad(x, [(0, -n % unit) for n, unit in zip(x.shape, units, strict=True)])
    parts = [(n // unit, *split) for n, unit, split in zip(x.shape, units, splits, strict=True)]
    next_part = [itertools.count(sum(map(len, parts[:axis]))) for axis in range(x.ndim)]
    axes = [ord(axis) - ord("a") for axis in tag[: x.ndim].lower()] + [axis for axis, _ in blocks]
    return x.reshape(sum(parts, ())).transpose([next(next_part[axis]) for axis in axes])


@pytest.mark.parametrize(
    ("layout", "generic", "shape"),
    [
        ("nChw8c", "aBcd8b", (2, 3, 5, 5)),
        ("nChw16c", "aBcd16b", (1, 17, 2, 3)),
        ("OIhw4i16o4i", "ABcd4b16a4b", (20, 5, 3, 3)),
        ("gOIhw8i8o", "aBCde8c8b", (2, 9, 3, 1, 2)),
    ],
)
def test_blocked_layouts_have_zero_padding(layout, generic, shape):
    x, plain = noise(*shape), "abcde"[: len(shape)]
    expected = in_blocks(x, generic)
    assert expected.size > x.size
    check(expected, onednn.reorder, x, plain, layout)
    check(x, onednn.reorder, expected.copy(), layout, plain, shape=shape)


def test_every_blocked_tag_gives_what_its_name_says_or_is_refused():
    tags = [tag for tag in _tags() if re.search(r"\d", tag)]
    refused = []
    for tag in tags:
        rank = len(re.match(r"\D+", tag)[0])
        x = noise(*(3, 5, 2, 3, 2, 2)[:rank])
        try:
            result = onednn.reorder(x, "abcdef"[:rank], tag)
        except (ValueError, RuntimeError):
            refused.append(tag)
        else:
            assert np.array_equal(result.numpy(), in_blocks(x, tag)), tag
    assert len(refused) < len(tags) / 20, refused
