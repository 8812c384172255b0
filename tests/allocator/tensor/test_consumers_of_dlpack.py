"""Each runtime reads an oversized tensor in place, at its logical shape, and lets it go."""

import pytest

from support import run_python

pytestmark = pytest.mark.large

# In a child, so that its exit also covers exports that are alive at shutdown.
CHECK = """
import gc, numpy as np, inferpool
{setup}

pool = inferpool.Pool()
for dtype in ("float32", "bfloat16", "float16", "int32", "uint8", "complex64"):
    for take in consumers:
        tensor = pool.empty((2, 3), dtype, capacity="1MiB")
        tensor.numpy()[:] = [[1, 2, 3], [4, 5, 6]]
        taken = take(tensor)
        assert address(taken) == tensor.address, dtype
        assert tuple(taken.shape) == (2, 3) and dtype in str(taken.dtype)
        try:
            tensor.resize(1 << 22)
        except BufferError:
            tensor.release()
        else:
            raise AssertionError("grew under an export")
        assert as_list(taken + taken) == [[2, 4, 6], [8, 10, 12]]
        del taken
        gc.collect()
        assert pool.stats().live_bytes == 0, dtype

for shape in ((), (0, 3)):
    assert tuple(consumers[0](pool.zeros(shape)).shape) == shape
assert as_list(consumers[0](pool.zeros(2, "bool"))) == [False, False]
survivor = consumers[0](inferpool.Pool().zeros(1 << 20))
"""

SETUPS = {
    "torch": """
import torch
consumers = [torch.from_dlpack, lambda tensor: torch.from_dlpack(tensor.__dlpack__())]
address, as_list = torch.Tensor.data_ptr, torch.Tensor.tolist
""",
    "tensorflow": """
import ctypes, tensorflow as tf
consumers = [lambda tensor: tf.experimental.dlpack.from_dlpack(tensor.__dlpack__())]
as_list = lambda taken: taken.numpy().tolist()
def address(taken):
    capsule = tf.experimental.dlpack.to_dlpack(taken)
    pointer_in = ctypes.pythonapi.PyCapsule_GetPointer
    pointer_in.restype = ctypes.POINTER(ctypes.c_void_p)
    return pointer_in(ctypes.py_object(capsule), b"dltensor")[0]
""",
    "jax": """
import jax
consumers = [jax.dlpack.from_dlpack, lambda tensor: jax.numpy.from_dlpack(tensor, copy=False)]
address, as_list = lambda taken: taken.unsafe_buffer_pointer(), lambda taken: taken.tolist()
""",
}


@pytest.mark.parametrize("runtime", SETUPS)
def test_zero_copy(runtime):
    run_python(CHECK.format(setup=SETUPS[runtime]))
