import sys

import numpy as np
import pytest

import inferpool
from support import MIB
from support.hooked import held_by, in_new_process, in_pool

pytestmark = pytest.mark.large


@in_new_process
def test_ops_copy_a_pooled_array_as_they_copy_any_other():
    sys.modules["jax"] = None  # TensorFlow would import it, and arrays would not be aligned
    inferpool.install("numpy", "tensorflow")
    import tensorflow as tf

    before = held_by("numpy")
    for operation in (tf.stop_gradient, lambda array: tf.expand_dims(array, 0), tf.constant):
        array = np.ones(MIB, np.float32)
        assert in_pool(array)
        assert array.ctypes.data % 64 == 0
        result = operation(array)
        array[:] = 2
        assert (result.numpy() == 1).all()
    del array
    assert held_by("numpy") == before
