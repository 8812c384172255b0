import copy
import io
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import inferpool
from inferpool.integrations._runtimes import hook_of
from support import MIB, run_python
from support.hooked import ARRAY_OFFSET, held_by, in_new_process_with_torch, in_pool
from support.page_advice import needs_huge_pages, wants_huge_pages

pytestmark = pytest.mark.large


@in_new_process_with_torch
def test_every_kind_of_storage_is_pooled():
    import torch

    inferpool.install("torch")
    original = torch.ones(MIB, dtype=torch.uint8)
    for make in (
        original.clone,
        lambda: copy.deepcopy(original),
        lambda: torch.UntypedStorage(MIB),
        lambda: torch.tensor([0] * MIB, dtype=torch.uint8),
        lambda: torch.zeros(MIB // 4),
    ):
        made = make()
        assert in_pool(made)
        assert made.data_ptr() % 64 == 0
        assert held_by("torch") == 2 * MIB
        del made
    assert in_pool(torch.tensor(1.0))
    assert torch.empty(0).data_ptr() == 0
    result = hook_of("torch").exercise()
    assert held_by("torch") - MIB == result.numel() * 4 >= MIB


def training_step():
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(2), nn.Linear(900, 32)),
        nn.TransformerEncoderLayer(32, 4, 64, batch_first=True),
    )
    output = model(torch.randn(4, 3, 32, 32))
    output.square().sum().backward()
    return [output, *(parameter.grad for parameter in model.parameters())]


@in_new_process_with_torch
def test_results_are_identical():
    expected = training_step()
    inferpool.install("torch")
    for result, unhooked in zip(training_step(), expected, strict=True):
        assert in_pool(result)
        assert result.equal(unhooked)


@in_new_process_with_torch
def test_threads_older_and_newer_than_the_hook_are_pooled():
    import torch

    with ThreadPoolExecutor(1) as older, ThreadPoolExecutor(1) as newer:
        assert not in_pool(older.submit(torch.ones, MIB).result())
        inferpool.install("torch")
        assert in_pool(older.submit(torch.ones, MIB).result())
        assert in_pool(newer.submit(torch.ones, MIB).result())


def memory_events():
    import torch
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        (torch.ones(MIB) + 1).sum()
    # Old releases time events too coarsely to tell which of several brief ops made a scalar.
    usages = ((event.name, event.cpu_memory_usage) for event in profiler.events())
    return [(name, usage) for name, usage in usages if abs(usage) >= MIB]


@in_new_process_with_torch
def test_the_profiler_sees_the_same_memory_events():
    expected = memory_events()
    assert {("aten::ones", 4 * MIB), ("[memory]", -4 * MIB)} <= set(expected)
    inferpool.install("torch")
    assert memory_events() == expected
    assert inferpool.stats().peak_live_bytes >= 8 * MIB


@in_new_process_with_torch
def test_forked_data_loader_workers_are_pooled():
    import torch

    inferpool.install("torch")
    rows = torch.arange(16.0 * 50_000).view(16, -1)

    def collate(samples):
        batch = torch.stack(samples) * 2
        return batch, in_pool(batch), os.getpid()

    loader = torch.utils.data.DataLoader(
        rows, batch_size=4, num_workers=2, collate_fn=collate, multiprocessing_context="fork"
    )
    batches, pooled, workers = zip(*loader, strict=True)
    assert torch.cat(batches).equal(rows * 2)
    assert all(pooled)
    assert len(set(workers) - {os.getpid()}) == 2


@in_new_process_with_torch
def test_share_memory_moves_a_tensor_out_of_the_pool():
    import torch

    inferpool.install("torch")
    tensor = torch.ones(MIB)
    assert in_pool(tensor)
    tensor.share_memory_()
    assert held_by("torch") == 0
    child = torch.multiprocessing.get_context("fork").Process(target=tensor[:1].fill_, args=(5,))
    child.start()
    child.join()
    assert tensor.sum() == MIB + 4


@in_new_process_with_torch
@pytest.mark.parametrize("zipped", [True, False])
def test_save_and_load(zipped):
    import torch

    inferpool.install("torch")
    tensor, file = torch.randn(MIB), io.BytesIO()
    torch.save(tensor, file, _use_new_zipfile_serialization=zipped)
    file.seek(0)
    loaded = torch.load(file)
    assert in_pool(loaded)
    assert loaded.equal(tensor)


@in_new_process_with_torch
def test_resize_moves_a_tensor_into_and_out_of_the_pool():
    import torch

    tensor = torch.arange(100)
    inferpool.install("torch")
    for length in (1000, MIB):
        tensor.resize_(length)
        assert held_by("torch") == 8 * length
    inferpool.uninstall()
    tensor.resize_(2 * MIB)
    assert held_by("torch") == 0
    assert tensor[:100].tolist() == list(range(100))


@in_new_process_with_torch
def test_mkldnn_tensors_are_freed_by_their_owner():
    """They are the ones that go through `raw_allocate` and `raw_deleter`."""
    import torch

    image, weight = torch.randn(2, 8, 64, 64), torch.randn(8, 8, 3, 3)
    older = image.to_mkldnn()
    expected = torch.conv2d(older, weight.to_mkldnn()).to_dense()
    inferpool.install("torch")
    pooled = torch.conv2d(older, weight.to_mkldnn())
    del older
    assert held_by("torch") >= 4 * expected.numel()
    inferpool.uninstall()
    assert pooled.to_dense().equal(expected)
    del pooled
    assert held_by("torch") == 0


@in_new_process_with_torch
def test_compiled_code_is_pooled(tmp_path):
    os.environ |= {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    import torch

    inferpool.install("torch")
    # Scalar code spares the test most of the compiler's time.
    options = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}
    compiled = torch.compile(lambda x: (x @ x + 1).relu(), fullgraph=True, options=options)
    matrix = torch.randn(256, 256)
    result = compiled(matrix)
    assert list(tmp_path.rglob("*.so"))
    inferpool.uninstall()
    unhooked = compiled(matrix)
    assert in_pool(result)
    assert not in_pool(unhooked)
    assert result.equal(unhooked)


@in_new_process_with_torch
def test_tensors_outlive_install_and_uninstall():
    import torch

    older = torch.ones(MIB)
    inferpool.install("torch")
    pooled = older + 1
    del older
    inferpool.uninstall()
    assert not in_pool(torch.ones(MIB))
    assert pooled.sum() == 2 * MIB
    del pooled
    assert held_by("torch") == 0
    inferpool.install("torch")
    assert in_pool(torch.ones(MIB))


@in_new_process_with_torch
def test_torch_reuses_what_numpy_frees():
    import numpy as np
    import torch

    inferpool.configure(release_after="never")
    inferpool.install("numpy", "torch")
    array = np.ones(32 * MIB, np.uint8)
    assert (held_by("numpy"), held_by("torch")) == (32 * MIB + ARRAY_OFFSET, 0)
    del array
    tensor = torch.ones(32 * MIB, dtype=torch.uint8)
    assert (held_by("numpy"), held_by("torch")) == (0, tensor.numel())
    assert inferpool.stats().peak_resident_bytes < 40 * MIB


def test_exit_with_live_tensors_is_clean():
    done = run_python("""
        import inferpool
        inferpool.install("torch")
        import torch

        kept = [torch.ones(1 << 20), torch.ones(8, 8).to_mkldnn(), torch.ones(9).numpy()]
        kept.append(kept)
        torch.conv2d(torch.ones(2, 8, 64, 64), torch.ones(8, 8, 3, 3))
        print(inferpool.stats().by_runtime["torch"])
    """)
    assert int(done.stdout) >= 4 * MIB
    assert done.stderr == ""


@needs_huge_pages
@pytest.mark.parametrize("setting", ["0", "1"])
@in_new_process_with_torch
def test_huge_pages_follow_torchs_variable(setting):
    import torch

    os.environ["THP_MEM_ALLOC_ENABLE"] = setting
    inferpool.install("torch")
    tensor = torch.empty(128 * MIB, dtype=torch.uint8)
    assert in_pool(tensor)
    assert wants_huge_pages(tensor.data_ptr() + 100 * MIB) == (setting == "1")
