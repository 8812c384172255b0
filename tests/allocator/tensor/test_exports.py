import ctypes
import struct

import ml_dtypes
import numpy as np
import pytest

from support import MIB, run_python

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def version_and_flags(capsule):
    header = ctypes.string_at(capsule_pointer(capsule, b"dltensor_versioned"), 32)
    major, _minor, _owner, _deleter, flags = struct.unpack("IIPPQ", header)
    return major, flags


class LegacyProducer:
    """Hides the keywords of DLPack 1.0, so that a consumer falls back to the old capsule."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


def test_array_protocol_honours_dtype_and_copy(pool):
    tensor = pool.zeros((2, 3), capacity=MIB)
    shared = np.asarray(tensor), np.asarray(tensor, "f4"), np.array(tensor, copy=False)
    assert {(each.shape, each.ctypes.data) for each in shared} == {((2, 3), tensor.address)}

    copies = np.array(tensor), np.asarray(tensor, "f8"), tensor.__array__(copy=True)
    tensor.numpy().fill(1)
    assert [(each.dtype, each.any()) for each in copies] == [("f4", 0), ("f8", 0), ("f4", 0)]
    with pytest.raises(ValueError, match="without a copy"):
        tensor.__array__("f8", copy=False)


@pytest.mark.parametrize("producer", [lambda tensor: tensor, LegacyProducer], ids=["new", "legacy"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)], ids=str)
@pytest.mark.parametrize("dtype", "?bhilqBHILQefdFD")
def test_dlpack_shares_exactly_the_logical_shape(pool, producer, shape, dtype):
    tensor = pool.empty(shape, dtype, capacity="4KiB")
    tensor.numpy().flat = np.arange(24)
    array = np.from_dlpack(producer(tensor))
    assert (array.shape, array.dtype, array.ctypes.data) == (shape, dtype, tensor.address)
    assert np.array_equal(array, tensor.numpy())
    del array, tensor
    assert pool.stats().live_bytes == 0


def test_max_version_chooses_the_capsule(pool):
    tensor = pool.empty(2)
    for old in (None, (0, 8)):
        assert '"dltensor"' in repr(tensor.__dlpack__(max_version=old))
    for new in ((1, 0), (1, 3), (2, 0)):
        assert version_and_flags(tensor.__dlpack__(max_version=new, copy=False)) == (1, 0)


def test_a_dlpack_copy_is_flagged_and_holds_nothing_of_the_tensor(pool):
    class Copying(LegacyProducer):
        def __dlpack__(self, **options):
            return self.tensor.__dlpack__(**options | {"copy": True})

    tensor = pool.empty(0)
    tensor.append([1, 2])
    assert version_and_flags(tensor.__dlpack__(max_version=(1, 0), copy=True)) == (1, 2)
    duplicate = np.from_dlpack(Copying(tensor))
    tensor.resize(MIB)
    tensor.numpy().fill(0)
    assert duplicate.tolist() == [1, 2]


def test_dlpack_stays_on_the_cpu(pool):
    tensor = pool.empty(2)
    assert "dltensor" in repr(tensor.__dlpack__(dl_device=tensor.__dlpack_device__()))
    with pytest.raises(BufferError, match=r"cannot go to \(2, 0\)"):
        tensor.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream must be None"):
        tensor.__dlpack__(stream=1)


@pytest.mark.parametrize("dtype", ["g", ">f4", "M8[s]", "S2", "i4,f4", ml_dtypes.float8_e5m2])
def test_dlpack_refuses_dtypes_that_it_cannot_name(pool, dtype):
    with pytest.raises(BufferError, match="DLPack has no dtype"):
        pool.empty(2, dtype).__dlpack__()


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_an_unconsumed_capsule_gives_up_its_hold(pool, max_version):
    capsule = pool.empty(MIB, "u1").__dlpack__(max_version=max_version)
    assert pool.stats().live_bytes == MIB
    del capsule
    assert pool.stats().live_bytes == 0


def test_deleters_need_neither_the_gil_nor_the_interpreter():
    done = run_python("""
        import ctypes, inferpool
        from ctypes import c_char_p, c_void_p, py_object, pythonapi

        libc, USED = ctypes.CDLL(None), c_char_p(b"used_dltensor_versioned")
        pythonapi.PyCapsule_GetPointer.restype = c_void_p

        def consume(tensor):
            capsule = py_object(tensor.__dlpack__(max_version=(1, 0)))
            managed = pythonapi.PyCapsule_GetPointer(capsule, b"dltensor_versioned")
            pythonapi.PyCapsule_SetName(capsule, USED)
            return c_void_p.from_address(managed + 16), c_void_p(managed)

        pool, thread = inferpool.Pool(), c_void_p()
        deleter, managed = consume(pool.empty(1 << 20))
        print(pool.stats().frees)
        assert libc.pthread_create(ctypes.byref(thread), None, deleter, managed) == 0
        libc.pthread_join(thread, None)
        print(pool.stats().frees, flush=True)

        # C exit handlers run after the interpreter has gone, the last one first.
        at_exit = getattr(libc, "__cxa_atexit")
        text = inferpool.Pool().zeros(1 << 20, "u1")
        text.numpy()[:5] = list(b"alive")
        at_exit(*consume(text), None)
        at_exit(libc.puts, c_void_p(text.address), None)
    """)
    assert (done.stdout.split(), done.stderr) == (["0", "1", "alive"], "")


def test_onnx_runtime_shares_the_memory(pool):
    import onnxruntime

    if not hasattr(onnxruntime.OrtValue, "from_dlpack"):
        pytest.skip("Python 3.10 has no ONNX Runtime that takes DLPack")
    tensor = pool.zeros((2, 3), capacity=MIB)
    value = onnxruntime.OrtValue.from_dlpack(tensor)
    assert (value.data_ptr(), value.shape()) == (tensor.address, [2, 3])
    assert value.tensor_size_in_bytes() == 24
    del tensor
    assert pool.stats().live_bytes == MIB
    del value
    assert pool.stats().live_bytes == 0
