"""The hooks, under primitives and graphs made as a user would make them."""

import ctypes
import gc
from ctypes import byref, c_int, c_int64, c_void_p
from pathlib import Path

import numpy as np
import pytest

import inferpool
from inferpool._ffi import ffi, lib
from inferpool.integrations import onednn
from inferpool.integrations.onednn._api import Dnnl, Version, dims
from inferpool.integrations.onednn._layouts import _tags
from inferpool.integrations.onednn._library import library
from support.dnnl_kit import Guarded, assert_close, build, library_path, noise, tensor_of

IMAGE, KERNEL = noise(2, 4, 8, 8), noise(6, 4, 3, 3)


class Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


class User:
    """A program with its own binding and its own engine."""

    def __init__(self):
        self.dnnl = ctypes.CDLL(str(library_path()))
        self.engine = self.make("engine_create", Dnnl.cpu, ctypes.c_size_t(0))
        self.stream = self.make("stream_create", self.engine, 1)

    def make(self, name, *arguments):
        handle = c_void_p()
        assert self.dnnl[f"dnnl_{name}"](byref(handle), *arguments) == 0
        return handle

    def descriptor(self, shape, tag="abcd"):
        return self.make("memory_desc_create_with_tag", 4, dims(shape), Dnnl.f32, _tags()[tag])

    def convolution(self, scratchpad_mode):
        attributes = self.make("primitive_attr_create")
        self.dnnl.dnnl_primitive_attr_set_scratchpad_mode(attributes, scratchpad_mode)
        x, weights, y = map(self.descriptor, (IMAGE.shape, KERNEL.shape, (2, 6, 6, 6)))
        return self.make(
            "convolution_forward_primitive_desc_create",
            *(self.engine, Dnnl.forward_inference, Dnnl.convolution_direct, x, weights, None, y),
            *(dims((1, 1)), dims(()), dims(()), dims(()), attributes),
        )

    def execute(self, description, **memories):
        bound = [Argument(Dnnl[f"ARG_{role}"], memory.handle) for role, memory in memories.items()]
        primitive = self.make("primitive_create", description)
        arguments = (Argument * len(bound))(*bound)
        assert self.dnnl.dnnl_primitive_execute(primitive, self.stream, len(bound), arguments) == 0
        assert self.dnnl.dnnl_stream_wait(self.stream) == 0


@pytest.fixture(scope="module")
def user():
    return User()


def test_a_users_convolution_on_oversized_tensors_and_a_pool_scratchpad(user):
    pool = inferpool.Pool()
    out = Guarded(pool, 1 << 16)
    out.tensor.resize((2, 6, 6, 6))
    tensors = {
        "SRC": tensor_of(pool, IMAGE, capacity="64KiB"),
        "WEIGHTS": tensor_of(pool, KERNEL),
        "DST": out.tensor,
    }
    description = user.convolution(Dnnl.scratchpad_mode_user)
    scratchpad = onednn.scratchpad(description, pool)
    assert pool.stats().by_runtime["onednn"] > 0

    wrapped = {role: onednn.memory(t, user.descriptor(t.shape)) for role, t in tensors.items()}
    user.execute(description, SCRATCHPAD=scratchpad, **wrapped)
    del scratchpad
    assert not pool.stats().by_runtime.get("onednn")
    assert_close(out.tensor, onednn.convolution(IMAGE, KERNEL).numpy())
    assert out.tail_is_untouched()


def test_a_padded_layout_is_sized_by_its_descriptor(user):
    pool = inferpool.Pool()
    x = tensor_of(pool, noise(1, 3, 8, 8))
    plain, blocked = user.descriptor(x.shape), user.descriptor(x.shape, "aBcd8b")
    with pytest.raises(inferpool.CapacityError, match=f"{x.capacity} bytes.* needs 2048") as caught:
        onednn.memory(x, blocked)
    assert caught.tb is not None
    x.resize((9, 3, 8, 8))

    out = Guarded(pool, 4096)
    engine = user.engine
    description = user.make("reorder_primitive_desc_create", plain, engine, blocked, engine, None)
    source, target = onednn.memory(x, plain, engine), onednn.memory(out.tensor, blocked, engine)
    user.execute(description, SRC=source, DST=target)
    out.tensor.resize((8, 8, 8))
    np.testing.assert_array_equal(out.tensor.numpy()[..., :3], x.numpy()[0].transpose(1, 2, 0))
    assert not out.tensor.numpy()[..., 3:].any()
    assert out.tail_is_untouched()


def test_memory_is_an_export(user):
    pool = inferpool.Pool()
    t = pool.empty((1, 3, 8, 8))
    memory, data = onednn.memory(t, user.descriptor(t.shape)), c_void_p()
    user.dnnl.dnnl_memory_get_data_handle(memory, byref(data))
    assert data.value == t.address
    with pytest.raises(BufferError):
        t.resize(1 << 20)
    t.release()
    assert pool.stats().live_bytes > 0
    del memory
    assert pool.stats().live_bytes == 0


def test_handles_may_be_ctypes_cffi_or_addresses(user):
    t, descriptor = inferpool.Pool().empty(64), user.descriptor((1, 1, 2, 2))
    typed = ctypes.cast(descriptor, ctypes.POINTER(Argument))
    for form in (descriptor.value, typed, ffi.cast("void *", descriptor.value)):
        assert onednn.memory(t, form).handle
    for bad, error in [("nchw", TypeError), (None, TypeError), (c_void_p(), ValueError)]:
        with pytest.raises(error, match="oneDNN handle"):
            onednn.memory(t, bad)
    with pytest.raises(TypeError, match=r"must be an inferpool\.Tensor"):
        onednn.memory(IMAGE, descriptor)


def test_descriptors_of_unknown_size_are_refused(user):
    t, whole = inferpool.Pool().empty(1024), user.descriptor((100, 3, 8, 8))
    last = user.make("memory_desc_create_submemory", whole, dims((1, 3, 8, 8)), dims((99,)))
    for descriptor, message in [
        (user.descriptor((1, 3, 8, 8), "any"), "no dense layout"),
        (user.descriptor((-(1 << 63), 3, 8, 8)), "run-time dimensions"),
        (last, "sub-memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            onednn.memory(t, descriptor)


def test_scratchpads_that_are_empty_unused_or_refused(user):
    attributes, same = user.make("primitive_attr_create"), user.descriptor((1, 1, 2, 2))
    user.dnnl.dnnl_primitive_attr_set_scratchpad_mode(attributes, Dnnl.scratchpad_mode_user)
    copy = (same, user.engine, same, user.engine, attributes)
    assert onednn.scratchpad(user.make("reorder_primitive_desc_create", *copy)).handle
    with pytest.raises(ValueError, match="dnnl_scratchpad_mode_user"):
        onednn.scratchpad(user.convolution(0))
    lib.inferpool_private_refuse_nth(inferpool.default_pool()._handle, 1, False)
    with pytest.raises(inferpool.PoolLimitError):
        onednn.scratchpad(user.convolution(Dnnl.scratchpad_mode_user))


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    target = tmp_path_factory.mktemp("graph") / "graph.so"
    built = ctypes.CDLL(str(build(Path(__file__).parent / "graph.c", target, "-shared", "-fPIC")))
    built.header_allocator.restype = c_void_p
    return built


@pytest.fixture(params=["python", "header"])
def run_graph(request, graphs):
    from_python = request.param == "python"
    allocator = onednn.graph_allocator() if from_python else c_void_p(graphs.header_allocator())

    def run(expected, *inputs):
        """Check the partition's result, and give the pool's counters from before and after."""
        arrays = [*inputs, np.empty_like(expected)]
        shapes = (c_int64 * 4 * 3)(*(array.shape for array in arrays))
        data = (c_void_p * 3)(*(array.ctypes.data for array in arrays))
        gc.collect()  # or the garbage of other tests could be freed between the readings
        inferpool.reset_peak()
        before = inferpool.stats()
        assert graphs.run_partition(allocator, ctypes.c_size_t(len(inputs)), shapes, data) == 0
        after = inferpool.stats()
        assert_close(arrays[-1], expected)
        assert after.live_bytes == before.live_bytes
        return before, after

    return run


def test_a_compiled_partition_allocates_from_the_pool(run_graph):
    before, after = run_graph(onednn.convolution(IMAGE, KERNEL).numpy(), IMAGE, KERNEL)
    assert after.peak_live_bytes > before.live_bytes


def test_a_partition_that_asks_for_no_bytes(run_graph):
    before, after = run_graph(np.maximum(IMAGE, 0), IMAGE)
    # 3.2 asks for blocks of size 0 here, and later versions for none.
    if Version.from_address(library().functions["version"]()).minor == 2:
        assert after.allocations > before.allocations
    assert after.peak_live_bytes == before.live_bytes


def test_a_partition_survives_a_refusal(run_graph):
    expected = onednn.convolution(IMAGE, KERNEL).numpy()
    lib.inferpool_private_refuse_nth(inferpool.default_pool()._handle, 1, False)
    before, after = run_graph(expected, IMAGE, KERNEL)
    assert after.refusals == before.refusals + 1


@pytest.mark.parametrize("refused", [False, True])
@pytest.mark.parametrize("size", [0, 1000])
def test_graph_blocks_are_aligned_and_tagged(size, refused):
    shim = library().shim
    allocate = shim["inferpool_onednn_graph_allocate"]
    allocate.restype, allocate.argtypes = c_void_p, [ctypes.c_size_t] * 2
    lib.inferpool_private_refuse_nth(inferpool.default_pool()._handle, refused, False)
    block = allocate(size, 4096)
    assert block % 4096 == 0
    assert inferpool.stats().by_runtime.get("onednn", 0) == size
    shim.inferpool_onednn_graph_free(c_void_p(block))
    assert not inferpool.stats().by_runtime.get("onednn")
