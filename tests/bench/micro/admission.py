"""What a request costs when it need not wait. Run with `pytest tests/bench/micro/admission.py`."""

import os

import numpy
import pytest

import inferpool
from support.onnx_models import one_operator
from support.onnx_sessions import new_session, options_with

LIMITS = {
    "none": {},
    "own": {"limit": "1GiB"},
    "own, split off": {"limit": "1GiB", "split": "off"},
    "own, split at a size": {"limit": "1GiB", "split": "64MiB"},
    "shared": {"shared_limit": "1GiB", "group": f"micro-{os.getpid()}"},
}


@pytest.fixture(params=LIMITS, autouse=True)
def limit(request, benchmark):
    benchmark.group = request.function.__name__
    inferpool.configure(**LIMITS[request.param])
    yield
    inferpool.configure(limit=None, shared_limit=None, group=None, split="auto")
    inferpool.uninstall()


def test_decorated_call(benchmark):
    assert benchmark(inferpool.request("call", 1)(lambda: 1)) == 1


def test_with_block(benchmark):
    def block():
        with inferpool.request("block", 1):
            return 1

    assert benchmark(block) == 1


def test_onnxruntime_run(benchmark):
    inferpool.install("onnxruntime")
    session = new_session(options_with(intra_op_num_threads=1), one_operator("Neg"))
    assert benchmark(session.run, ["y"], {"x": numpy.ones((2, 4), "float32")})[0].sum() == -8


def test_module_call(benchmark):
    torch = pytest.importorskip("torch")
    inferpool.install("torch")
    x = torch.ones(2, 4)
    assert benchmark(torch.nn.Sequential(), x) is x
