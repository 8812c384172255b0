"""The interpreter exits while a daemon thread works on pool memory in each runtime.

On any allocator, PyTorch and ONNX Runtime abort if a call of theirs returns while Python shuts
down, or if it starts another operator. So their threads stay in one kernel.
"""

import pytest

from support import run_python

IN_PYTHON = """
allocations = 100
def work():
    while True:
        exercise()
        inferpool.default_pool().empty(2**18).numpy()[:] = 1
"""
IN_ONNXRUNTIME = """
import numpy, onnxruntime
from support.onnx_models import serialize, helper
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
model = serialize([helper.make_node("MatMul", ["x", "x"], ["y"])], ["x"], ["y"])
session = onnxruntime.InferenceSession(model, options)
x = numpy.zeros((16384, 16384), "float32")
allocations, work = 1, lambda: session.run(None, {"x": x})
"""
IN_TORCH = """
import torch
torch.set_num_threads(1)
x = torch.empty(16384, 16384)
allocations, work = 1, lambda: torch.mm(x, x)
"""
PROGRAM = """
import sys, threading, time, inferpool
from inferpool.integrations._runtimes import hook_of

__import__(sys.argv[1])
exercise = hook_of(sys.argv[1]).exercise
kept = exercise(), inferpool.default_pool().zeros(2**20).numpy()
exec(sys.argv[2])
before = inferpool.stats().allocations
threading.Thread(target=work, daemon=True).start()
deadline = time.monotonic() + 120
while inferpool.stats().allocations < before + allocations:
    assert time.monotonic() < deadline
    time.sleep(0.01)
assert inferpool.stats().by_runtime[sys.argv[1]] >= 2**20
"""


@pytest.mark.parametrize(
    ("runtime", "work"),
    [
        pytest.param("numpy", IN_PYTHON, id="numpy"),
        pytest.param("onnxruntime", IN_ONNXRUNTIME, id="onnxruntime"),
        pytest.param("torch", IN_TORCH, id="torch", marks=pytest.mark.large),
        pytest.param("tensorflow", IN_PYTHON, id="tensorflow", marks=pytest.mark.large),
    ],
)
def test_exit_with_live_tensors_and_a_busy_daemon_thread(runtime, work):
    run_python(PROGRAM, runtime, work, env={"INFERPOOL_ENABLE": runtime})
