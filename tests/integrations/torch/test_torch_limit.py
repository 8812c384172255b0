import pytest

import inferpool
from inferpool import is_limit_error
from support import MIB
from support.hooked import (
    error_of,
    errors_when_each_request_is_refused,
    held_by,
    in_new_process_with_torch,
    in_pool,
)

pytestmark = pytest.mark.large

USUAL_WORDS = "DefaultCPUAllocator: can't allocate memory: you tried to allocate "


@in_new_process_with_torch
def test_a_refusal_is_torchs_usual_error_and_the_next_call_works():
    import torch

    usual = error_of(torch.empty, 1 << 58)
    inferpool.install("torch")
    from_the_system = error_of(torch.empty, 1 << 58)
    inferpool.configure(limit="16MiB")
    refusal = error_of(torch.empty, 8 * MIB)
    for error in (usual, from_the_system, refusal):
        assert type(error) is type(usual)
        assert USUAL_WORDS in str(error)
        assert is_limit_error(error) == (error is refusal)
    tensor = torch.ones(MIB)
    assert in_pool(tensor)
    assert is_limit_error(error_of(tensor.resize_, 8 * MIB))
    assert tensor.untyped_storage().nbytes() == 4 * MIB


@in_new_process_with_torch
def test_the_hook_holds_at_a_limit_too_small_for_its_proof():
    import torch

    inferpool.configure(limit=1)
    inferpool.install("torch")
    assert is_limit_error(error_of(torch.ones, 100))


@in_new_process_with_torch
def test_the_profiler_sees_a_refusal():
    import torch

    inferpool.configure(limit="16MiB")
    inferpool.install("torch")
    with torch.profiler.profile(profile_memory=True) as profiler:
        error_of(torch.empty, 8 * MIB)
    assert "[OutOfMemory]" in [event.name for event in profiler.events()]


def operations():
    import torch
    from torch.nn import functional

    image, weight = torch.randn(4, 8, 32, 32), torch.randn(8, 8, 3, 3, requires_grad=True)
    volume, kernel = torch.randn(8, 2, 6, 6, 6).double(), torch.randn(2, 2, 3, 3, 3).double()
    lstm = torch.nn.LSTM(32, 16).requires_grad_(False)
    return {
        "mkldnn convolution": lambda: functional.conv2d(image, weight),
        "mkldnn tensors": lambda: functional.max_pool2d(image.to_mkldnn().relu(), 2).to_dense(),
        "backward": lambda: torch.autograd.grad(functional.conv2d(image, weight).sum(), weight)[0],
        "attention": lambda: functional.scaled_dot_product_attention(image, image, image),
        "lstm": lambda: lstm(image[0])[0],
        "sort": lambda: image.sort(dim=1).values,
        "double convolution": lambda: functional.conv3d(volume, kernel),
    }


def check_refusals(name, operation):
    """Refuse each request of `operation` in turn, and return how many it makes."""
    expected = operation()
    inferpool.install("torch")
    verdicts = list(map(is_limit_error, errors_when_each_request_is_refused(operation)))
    assert verdicts, name
    assert all(verdicts), name
    assert operation().equal(expected), name
    assert held_by("torch") == 0, name
    inferpool.uninstall()
    return len(verdicts)


@in_new_process_with_torch
def test_any_request_of_an_operation_may_be_refused():
    for name, operation in operations().items():
        check_refusals(name, operation)


@in_new_process_with_torch
def test_a_request_may_be_refused_on_an_openmp_thread():
    import torch

    heads = torch.randn(8, 8, 32, 32, requires_grad=True)

    def backward():
        attention = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)
        return torch.autograd.grad(attention.sum(), heads)[0]

    requests = {}
    for threads in (1, 4):
        torch.set_num_threads(threads)
        requests[threads] = check_refusals(threads, backward)
    # Each thread of this kernel makes a tensor of its own inside the parallel region.
    assert requests[4] >= requests[1] + 3
