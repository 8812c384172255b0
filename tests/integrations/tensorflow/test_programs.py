"""Whole programs under INFERPOOL_ENABLE, from their first import to their exit."""

import json

import pytest

from support import MIB, run_python

pytestmark = pytest.mark.large

ALL_FOUR = """
import json, sys
exec(sys.argv[1])
import numpy as np, onnxruntime, tensorflow as tf, torch
import inferpool
from support.onnx_models import rows, two_branches

array = np.ones(1 << 20, "float32")
session = onnxruntime.InferenceSession(two_branches())
(output,) = session.run(None, rows(1 << 14))
from_tensorflow = tf.ones((1024, 1024)) @ tf.ones((1024, 1024))
from_torch = torch.ones(1024, 1024) @ torch.ones(1024, 1024)
assert (from_tensorflow.numpy() == 1024).all() and (from_torch == 1024).all()
print(json.dumps(inferpool.stats().by_runtime))
inferpool.default_pool().check()
"""


@pytest.mark.parametrize(
    "first_imports",
    ["import torch, keras", "from tensorflow.python.framework import ops; import torch"],
    ids=["torch, then tensorflow inside keras", "a submodule of tensorflow, then torch"],
)
def test_four_runtimes_share_the_pool_and_exit_with_live_tensors(first_imports):
    env = {"INFERPOOL_ENABLE": "1", "KERAS_BACKEND": "tensorflow"}
    done = run_python(ALL_FOUR, first_imports, env=env)
    by_runtime = json.loads(done.stdout)
    for runtime in ("numpy", "onnxruntime", "tensorflow", "torch"):
        assert by_runtime[runtime] // MIB == 4, by_runtime
    assert "inferpool" not in done.stderr


def test_keras_on_torch_gives_the_same_results():
    program = """
        import keras, inferpool
        from support.hooked import in_pool
        from support.tensorflow_work import as_bytes, keras_adam_step, keras_predict

        def results():
            return [as_bytes(workload()()) for workload in (keras_predict, keras_adam_step)]

        unhooked = results()
        inferpool.install("torch")
        assert results() == unhooked
        assert inferpool.stats().peak_live_bytes > 3 * sum(map(len, unhooked[1]))  # with Adam's two
        assert in_pool(keras.ops.ones(8))
    """
    run_python(program, env={"KERAS_BACKEND": "torch"})
