import numpy as np
import pytest

import inferpool
from support import MIB
from support.hooked import ARRAY_OFFSET, held_by, in_new_process, in_pool

pytestmark = pytest.mark.large


def two_adam_steps():
    from thinc.api import Adam

    weights, gradient = np.random.default_rng(0).normal(size=(2, MIB // 4)).astype(np.float32)
    optimizer = Adam(0.01)
    for _ in range(2):
        weights, _ = optimizer((0, "W"), weights, gradient.copy())
    return weights, optimizer.mom1[0, "W"], optimizer.mom2[0, "W"]


@in_new_process
def test_thinc_runs_on_the_pool():
    from thinc.api import NumpyOps

    expected = two_adam_steps()
    inferpool.install("numpy")
    ops = NumpyOps()

    ops.alloc((512, 512)).fill(1)
    zeros = ops.alloc((512, 512))
    assert held_by("numpy") == MIB + ARRAY_OFFSET
    assert not zeros.any()

    assert ops.asarray(zeros) is zeros
    tensor = inferpool.default_pool().empty((512, 512), "float32")
    assert ops.asarray(tensor.numpy()).ctypes.data == tensor.address

    for result, unhooked in zip(two_adam_steps(), expected, strict=True):
        assert in_pool(result)
        assert result.any()
        assert np.array_equal(result, unhooked)
