"""oneDNN's ops on pool tensors against the same ops in PyTorch, in turn and on the same inputs.

build/venv-all/bin/python tests/bench/micro/onednn_against_torch.py [--threads N] [--only WORD]

Times are medians in microseconds. The ratio is the median of our time over PyTorch's. In a
"packed" row both sides have packed their weights beforehand, and give a result in C order.
"""

import argparse
import statistics
import time
from functools import partial

import torch
from torch.nn import functional

import inferpool
from inferpool.integrations import onednn

PRODUCTS = [(64, 384, 384), (128, 384, 1536), (256, 768, 768), (512, 1024, 1024)]
# Batch, channels, side, filters and the kernel's side.
CONVOLUTIONS = [(1, 64, 56, 64, 3), (1, 256, 14, 1024, 1), (8, 128, 28, 128, 3)]
ROUNDS, SECONDS_A_ROUND = 21, 0.02


def random(dtype, *shape):
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype)
    return torch.randint(0 if dtype == torch.uint8 else -100, 100, shape, dtype=dtype)


def products(dtype):
    for m, k, n in PRODUCTS:
        a = random(dtype, m, k)
        for name, b in (("a @ b", random(dtype, k, n)), ("a @ w.T", random(dtype, n, k).T)):
            is_integer = dtype == torch.int8
            theirs = partial(torch._int_mm if is_integer else torch.mm, a, b)
            ours = partial(onednn.matmul, a, b)
            yield f"{name} {m}x{k}x{n}", ours, partial(theirs, out=theirs())
        ours, theirs = packed_products(a, b)
        yield f"packed {m}x{k}x{n}", ours, theirs
        if dtype == torch.float32 and torch.backends.mkl.is_available():
            yield f"packed {m}x{k}x{n}, against MKL", ours, packed_by_mkl(a, b)


def packed_by_mkl(a, b):
    weights, rows = b.T.contiguous(), len(a)
    packed = torch.ops.mkl._mkl_reorder_linear_weight(weights, rows)
    return partial(torch.ops.mkl._mkl_linear, a, packed, weights, None, rows)


def packed_products(a, b):
    weights, rows = b.T.contiguous(), len(a)
    if a.dtype == torch.int8:
        a, scales = random(torch.uint8, *a.shape), torch.full((len(weights),), 0.01)
        packed = torch.ops.onednn.qlinear_prepack(weights, list(a.shape))
        inputs = (a, 0.02, 0, packed, scales, torch.zeros(len(scales), dtype=torch.int64), None)
        options = (1.0, 0, torch.float32, "none", [], "")
        ours = partial(onednn.matmul, a, onednn.pack(b, a.shape), a_scale=0.02, b_scale=scales)
        return ours, partial(torch.ops.onednn.qlinear_pointwise, *inputs, *options)
    ours = partial(onednn.matmul, a, onednn.pack(b, a.shape))
    if not has_packed_kernels(a.dtype):
        return ours, None
    packed = torch.ops.mkldnn._reorder_linear_weight(weights, rows)
    return ours, partial(torch.ops.mkldnn._linear_pointwise, a, packed, None, "none", [], "")


def has_packed_kernels(dtype):
    return dtype != torch.bfloat16 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def convolutions(dtype):
    for batch, channels, side, filters, taps in CONVOLUTIONS:
        label = f"conv {batch}x{channels}x{side}x{side}, {filters} of {taps}x{taps}"
        x = random(torch.uint8 if dtype == torch.int8 else dtype, batch, channels, side, side)
        weights, padding = random(dtype, filters, channels, taps, taps), taps // 2
        ours = partial(onednn.convolution, x, weights, padding=padding)
        packed = onednn.pack(weights, x.shape, padding=padding)
        ours_packed = partial(onednn.convolution, x, packed, padding=padding)
        if dtype != torch.int8:
            yield label, ours, partial(functional.conv2d, x, weights, padding=padding)
            yield f"packed {label}", ours_packed, packed_convolution(x, weights, padding)
            continue
        scales = torch.full((filters,), 0.01)
        ours = partial(ours, x_scale=0.02, weights_scale=scales)
        pack, convolve = quantized_convolution(x, weights, scales, padding)
        yield label, ours, lambda pack=pack, run=convolve: run(pack()).contiguous()
        ours_packed = partial(ours_packed, x_scale=0.02, weights_scale=scales)
        theirs = partial(convolve, pack())
        yield f"packed {label}", ours_packed, lambda run=theirs: run().contiguous()


def packed_convolution(x, weights, padding):
    if not has_packed_kernels(x.dtype):
        return None
    ops, window = torch.ops.mkldnn, ([padding] * 2, [1, 1], [1, 1], 1)
    packed = ops._reorder_convolution_weight(weights, *window, list(x.shape))
    return lambda: ops._convolution_pointwise(x, packed, None, *window, "none", [], "").contiguous()


def quantized_convolution(x, weights, scales, padding):
    zeros, window = torch.zeros(len(scales), dtype=torch.int64), ([1, 1], [padding] * 2, [1, 1], 1)
    ops = torch.ops.onednn

    def convolve(packed):
        inputs = (x, 0.02, 0, packed, scales, zeros, None, *window)
        return ops.qconv_pointwise(*inputs, 1.0, 0, torch.float32, "none", [], "")

    return partial(ops.qconv_prepack, weights, scales, 0.02, 0, *window, list(x.shape)), convolve


def seconds(op, calls, clock):
    start = clock()
    for _ in range(calls):
        op()
    return (clock() - start) / calls


def compare(ours, theirs, clock):
    expected = theirs()
    dtype = str(expected.dtype).removeprefix("torch.")
    out = inferpool.default_pool().empty(expected.shape, dtype)
    ours = partial(ours, out=out)
    error = (torch.from_dlpack(ours()).double() - expected).abs().max()
    if error > expected.abs().max() / 100:
        raise SystemExit(f"the results differ by {error}")
    calls = max(1, int(SECONDS_A_ROUND / seconds(theirs, 3, clock)))
    rounds = [[seconds(op, calls, clock) for op in (ours, theirs)] for _ in range(ROUNDS)]
    ratio = statistics.median(mine / other for mine, other in rounds)
    return *(statistics.median(times) * 1e6 for times in zip(*rounds, strict=True)), ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--only", default="", help="a part of the rows' names")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    clock = time.process_time if options.cpu_time else time.perf_counter
    print(f"{'':<54}{'oneDNN':>9}{'PyTorch':>9}{'ratio':>7}")
    for dtype in (torch.float32, torch.bfloat16, torch.int8):
        for label, ours, theirs in (*products(dtype), *convolutions(dtype)):
            name = f"{str(dtype).removeprefix('torch.')} {label}"
            if theirs and options.only in name:
                mine, other, ratio = compare(ours, theirs, clock)
                print(f"{name:<54}{mine:>9.0f}{other:>9.0f}{ratio:>7.2f}", flush=True)


if __name__ == "__main__":
    main()
