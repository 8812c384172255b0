import ctypes
from pathlib import Path

import pytest

import inferpool
from inferpool import is_limit_error
from support import MIB, run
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


def layout_of(tensor):
    storage = tensor.untyped_storage()
    return tensor.shape, tensor.stride(), tensor.storage_offset(), storage.nbytes()


@in_new_process_with_torch
def test_a_refused_resize_leaves_the_tensor_as_it_was():
    import torch

    large = torch.ones(2, 4, 1024, 256)
    growths = {
        "resize_": lambda tensor: tensor.resize_(large.shape),
        "a format": lambda tensor: tensor.resize_(large.shape, memory_format=torch.channels_last),
        "resize_as_": lambda tensor: tensor.resize_as_(large),
        "storage": lambda tensor: tensor.untyped_storage().resize_(8 * MIB),
        "add": lambda tensor: torch.add(large, 1, out=tensor),
        "cat": lambda tensor: torch.cat([large, large], out=tensor),
        "mm": lambda tensor: torch.mm(large.view(-1, 1), large[0, 0, :1, :1], out=tensor),
        "arange": lambda tensor: torch.arange(2 * MIB, out=tensor),
        "index_select": lambda tensor: torch.index_select(large, 0, torch.arange(2), out=tensor),
    }
    inferpool.install("torch")
    for name, grow in growths.items():
        block = torch.arange(12.0).view(3, 4)
        for tensor in (
            torch.empty(0),
            torch.tensor(7.0),
            block.clone().T[1:],
            block[:1].expand(5, 4),
        ):
            if name != "resize_" and 0 in tensor.stride():
                continue  # torch writes to no tensor whose elements overlap
            before = layout_of(tensor), tensor.tolist()
            inferpool.configure(limit="4MiB")
            assert is_limit_error(error_of(grow, tensor)), name
            assert (layout_of(tensor), tensor.tolist()) == before, name
            inferpool.configure(limit=None)
            grow(tensor)
            assert tensor.untyped_storage().nbytes() >= 8 * MIB, name
        del tensor, block


@in_new_process_with_torch
def test_a_resize_that_cannot_be_undone_overdraws():
    import torch

    inferpool.configure(limit="4MiB")
    inferpool.install("torch")
    for make, grow in [
        (lambda: torch.ones(1), lambda t: t.set_(t.untyped_storage(), 1, (2 * MIB,), (1,))),
        (lambda: torch.ones([1] * 20), lambda t: t.resize_(2 * MIB)),
    ]:
        tensor = grow(make())
        assert in_pool(tensor)
        assert tensor.untyped_storage().nbytes() >= 8 * MIB
        assert inferpool.stats().overdrawn_bytes >= 4 * MIB
        del tensor


@in_new_process_with_torch
def test_a_request_overdraws_where_an_exception_would_end_the_process(tmp_path):
    import torch

    home, library = Path(torch.__file__).parent, tmp_path / "extension.so"
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}"
    flags = ["-std=c++20", "-O1", "-fopenmp", "-shared", "-fPIC", abi, f"-I{home}/include"]
    run(
        [
            "c++",
            *flags,
            Path(__file__).with_name("extension.cpp"),
            home / "lib/libc10.so",
            "-o",
            library,
        ]
    )
    extension = ctypes.CDLL(library)
    inferpool.configure(limit="4MiB")
    inferpool.install("torch")
    for place in ("plainly", "under_noexcept", "under_openmp", "on_a_thread", "with_no_catch"):
        is_served = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_size_t)((place, extension))
        refusals = inferpool.stats().refusals
        assert is_served(8 * MIB) == (place != "plainly"), place
        assert inferpool.stats().refusals > refusals
    assert held_by("torch") == 0


@in_new_process_with_torch
def test_numpy_is_refused_in_python_code_that_torch_calls():
    import numpy as np
    import torch

    class Large(torch.autograd.Function):
        @staticmethod
        def forward(context):
            return np.ones(MIB)

    inferpool.configure(limit="4MiB")
    inferpool.install("numpy")
    assert is_limit_error(error_of(Large.apply))
