"""AMD's zentorch plug-in, whose compiler replaces PyTorch's kernels with ZenDNN's."""

from pathlib import Path

import pytest

import inferpool
from support import MIB, run_python
from support.hooked import error_of, in_pool

pytestmark = pytest.mark.matrix


def on_zendnn(layers):
    import torch

    if "avx512f" in Path("/proc/cpuinfo").read_text():
        return torch.compile(layers, backend="zentorch", dynamic=True)
    # Its compiler does nothing on this processor, but its kernels run.
    linear, (first, _, last) = torch.ops.zentorch.zentorch_linear_unary, layers
    return lambda x: linear(linear(x, first.weight, first.bias).relu_(), last.weight, last.bias)


def zendnn_network():
    import torch
    import zentorch  # noqa: F401 (it registers the backend)

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    layers = (torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 512))
    network = on_zendnn(torch.nn.Sequential(*layers).eval())
    x = torch.randn(64, 256)
    network(x)
    with torch.profiler.profile() as profiler:
        result = network(x)
    assert any(event.name.startswith("zentorch::") for event in profiler.events())
    return network, x, result


def print_result():
    print(zendnn_network()[2].numpy().tobytes().hex())


def print_result_on_the_pool():
    import torch

    inferpool.install("torch")
    network, x, result = zendnn_network()
    assert in_pool(result)
    inferpool.configure(limit=inferpool.stats().live_bytes + 24 * MIB)
    # The first layer's output does not fit, and then the second's.
    for rows in (8192, 4096):
        assert inferpool.is_limit_error(error_of(network, torch.ones(rows, 256)))
        assert torch.equal(network(x), result)
    assert inferpool.stats().overdrawn_bytes == 0
    print(result.numpy().tobytes().hex())


def test_its_tensors_reach_the_pool_and_keep_their_values_and_it_survives_the_limit():
    plain, pooled = (
        run_python(f"import runpy; runpy.run_path({__file__!r})[{name!r}]()", timeout=600).stdout
        for name in ("print_result", "print_result_on_the_pool")
    )
    assert plain
    assert pooled == plain
