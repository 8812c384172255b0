"""Other libraries' arrays, and strided ones, as inputs."""

import tracemalloc

import numpy as np
import pytest

import inferpool
from inferpool.integrations import onednn
from support import MIB
from support.dnnl_kit import assert_close, gelu_slope, noise, tensor_of

A, B = noise(4, 6), noise(6, 5)


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)


class OnlyOldDLPack(OnlyDLPack):
    def __dlpack__(self):
        return self._array.__dlpack__()


def misaligned(array):
    copy = np.zeros(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def field_of_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def with_room(array):
    tensor = tensor_of(inferpool.Pool(), array[:, :1], capacity="4KiB")
    tensor.append(array[:, 1:], axis=1)
    return tensor


@pytest.mark.parametrize(
    "disguise",
    [
        OnlyDLPack,
        lambda array: OnlyOldDLPack(np.asfortranarray(array)),
        lambda array: OnlyDLPack(array[::-1].copy()[::-1]),
        np.asfortranarray,
        misaligned,
        field_of_records,
        with_room,
    ],
)
def test_every_op_takes_any_array(disguise):
    a, b = disguise(A), disguise(B)
    assert_close(onednn.matmul(a, b), A @ B)
    assert_close(onednn.reorder(a, "ab", "ba"), A.T)
    assert_close(onednn.bias_gradient(a), A.sum(0))
    assert_close(onednn.gelu_backward(a, a), gelu_slope(A) * A)


def test_a_producer_gets_its_memory_back():
    pool = inferpool.Pool()
    onednn.matmul(OnlyDLPack(tensor_of(pool, A)), B)
    with pytest.raises(ValueError, match="cannot multiply"):
        onednn.matmul(OnlyDLPack(tensor_of(pool, A)), A)
    assert pool.stats().live_bytes == 0


@pytest.mark.parametrize("part", [np.s_[:, :], np.s_[:, :1024], np.s_[::2]])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_transposed_and_sliced_weights_are_not_copied(part, is_transposed):
    b = noise(2048, 2048)[part].T if is_transposed else noise(2048, 2048)[part]
    pool = inferpool.Pool()
    a = tensor_of(pool, noise(8, len(b)) / 32)
    tracemalloc.start()
    result = onednn.matmul(a, b)
    numpys_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(result, a.numpy() @ b)
    assert pool.stats().peak_live_bytes + numpys_peak < b.nbytes - MIB


def test_out_may_not_lie_between_the_rows_of_a_strided_input():
    tensor = tensor_of(inferpool.Pool(), noise(4, 12))
    with pytest.raises(ValueError, match="out overlaps a"):
        onednn.matmul(OnlyDLPack(tensor.numpy()[:, 6:]), B, out=tensor)


@pytest.mark.large
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorchs_layers_give_the_same(dtype):
    import torch

    torch.manual_seed(0)
    dtype = getattr(torch, dtype)
    tolerance = {"rtol": 0.02, "atol": 0.02} if dtype == torch.bfloat16 else {}
    linear, x = torch.nn.Linear(48, 20, dtype=dtype), torch.randn(3, 7, 48, dtype=dtype)
    for weights in (linear.weight.T, OnlyDLPack(linear.weight.detach().T)):
        result = onednn.matmul(x, weights, linear.bias, dtype=dtype)
        torch.testing.assert_close(torch.from_dlpack(result), linear(x), **tolerance)

    layer = torch.nn.Conv2d(8, 12, 3, stride=2, padding=1, groups=2, dtype=dtype)
    x = torch.randn(2, 8, 9, 9, dtype=dtype).to(memory_format=torch.channels_last)
    result = onednn.convolution(x, layer.weight, layer.bias, "relu", stride=2, padding=1, groups=2)
    torch.testing.assert_close(torch.from_dlpack(result), layer(x).relu(), **tolerance)


@pytest.mark.large
@pytest.mark.filterwarnings("ignore:.*quantize")
def test_pytorchs_quantized_tensors_are_passed_in_parts():
    import torch

    torch.manual_seed(0)
    x = torch.quantize_per_tensor(torch.randn(2, 8, 9, 9), 0.03, 120, torch.quint8)
    scales, zeros = torch.rand(12) / 50 + 0.01, torch.zeros(12, dtype=torch.int64)
    weights = torch.quantize_per_channel(torch.randn(12, 8, 3, 3), scales, zeros, 0, torch.qint8)
    with pytest.raises(TypeError, match=r"x is a quantized tensor: pass its int_repr\(\)"):
        onednn.convolution(x, weights)
    result = onednn.convolution(
        x.int_repr(),
        weights.int_repr(),
        x_scale=x.q_scale(),
        x_zero_point=x.q_zero_point(),
        weights_scale=weights.q_per_channel_scales(),
    )
    expected = torch.nn.functional.conv2d(x.dequantize(), weights.dequantize())
    torch.testing.assert_close(torch.from_dlpack(result), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.large
def test_unusual_pytorch_tensors_are_right_or_refused():
    import torch

    a = torch.from_numpy(A)
    assert_close(onednn.matmul(torch.complex(a, a).conj().imag, B), -A @ B)
    assert_close(onednn.matmul(a[:1].expand(4, 6), B), A[[0] * 4] @ B)
    with pytest.raises(TypeError, match=r"out must be an inferpool\.Tensor, not torch\.Tensor"):
        onednn.matmul(a, B, out=torch.empty(4, 5))
    for unreadable in (a.to_sparse(), a.to("meta"), a.to_mkldnn()):
        with pytest.raises((BufferError, ValueError)):
            onednn.matmul(unreadable, B)
