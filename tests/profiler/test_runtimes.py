"""Profiles of real runtimes and models."""

import numpy as np
import pytest
from onnx import helper

from inferpool.integrations._runtimes import RUNTIMES
from inferpool.profiler._recording import _RUNTIME_PACKAGES
from support import MIB
from support.onnx_models import serialize
from support.profiles import line_of, profiled, report_of, verdicts

ONNX_SERVER = """
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
def tensor(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 256])
nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Relu", ["h"], ["y"])]
weights = [numpy_helper.from_array(np.ones((256, 256), "f4"), "w")]
graph = helper.make_graph(nodes, "layer", [tensor("x")], [tensor("y")], weights)
model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
session = onnxruntime.InferenceSession(model.SerializeToString())
inputs = np.ones((32768, 256), "f4")
for batch in 64, 512, 128, 256, 32768, 64, 512, 256:
    session.run(None, {"x": inputs[:batch]})  # run
"""

MINILM = """
import onnxruntime
from huggingface_hub import hf_hub_download
path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
session = onnxruntime.InferenceSession(path)
random = np.random.default_rng(0)
for _ in range(15):
    ids = np.ones((random.integers(1, 5), random.integers(8, 128)), "int64")
    session.run(None, {"input_ids": ids, "attention_mask": ids, "token_type_ids": 0 * ids})
"""

TORCH = """
import torch
torch.set_num_threads(1)
layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
model, kept = torch.nn.TransformerEncoder(layer, 4).eval(), []
def serve(leaks):
    for number in range(12):
        with inferpool.mark(f"request {number}"), torch.set_grad_enabled(leaks):
            output = model(torch.ones(1 + number % 3, 64, 256))  # call
            kept.append(output.mean())
serve(leaks=False)
inferpool.configure(trace=None)
with inferpool.profile("leak.ipool"):
    serve(leaks=True)
"""


def test_a_report_looks_past_the_lines_of_every_runtime():
    assert set(RUNTIMES) <= set(_RUNTIME_PACKAGES)


def test_onnx_runtime_runs_are_marked_with_their_shapes(tmp_path):
    report = profiled(tmp_path, ONNX_SERVER)
    assert verdicts(report) == ["oversized_request"]
    assert report["findings"][0]["request"] == "onnxruntime run x=32768x256"
    assert report["requests"]["count"] == 8
    block = next(b for b in report["at_peak"]["largest_blocks"] if b["runtime"] == "onnxruntime")
    assert block["bytes"] >= 32 * MIB
    assert (block["line"], block["line_is_mark"]) == (line_of(tmp_path, "run"), True)


@pytest.mark.large
def test_minilm_with_varying_shapes_is_healthy(tmp_path):
    report = profiled(tmp_path, MINILM)
    assert verdicts(report) == ["healthy"]
    assert report["requests"]["count"] == 15
    assert report["at_peak"]["long_lived_bytes"] > 30 * MIB


@pytest.mark.large
def test_torch_is_healthy_until_it_keeps_autograd_graphs(tmp_path):
    report = profiled(tmp_path, TORCH)
    assert (verdicts(report), report["savings"]) == (["healthy"], [])
    (leak,) = report_of(tmp_path / "leak.ipool")["findings"]
    assert leak["verdict"] == "tensor_leak"
    assert (leak["line"], leak["line_is_mark"]) == (line_of(tmp_path, "call", "serve"), True)


@pytest.mark.large
def test_gradients_and_new_shapes_in_torch_get_their_savings(tmp_path):
    source = """
        import torch
        torch.set_num_threads(1)
        model = torch.nn.Sequential(*(torch.nn.Conv2d(16, 16, 3) for _ in range(4))).eval()
        with torch.inference_mode():
            for width in range(1400, 1800):
                model(torch.ones(2, 16, 10, width))
        model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(30))).eval()
        model.register_forward_hook(lambda *_: time.sleep(0.2))  # for a sample at the peak
        model(torch.ones(1 << 16, 16))
    """
    savings = {each["option"]: each["bytes"] for each in profiled(tmp_path, source)["savings"]}
    assert savings["with torch.inference_mode():"] == pytest.approx(28 * 4 * MIB, rel=0.25)
    assert "ONEDNN_PRIMITIVE_CACHE_CAPACITY=16 LRU_CACHE_CAPACITY=16" in savings


@pytest.mark.parametrize(("files", "verdict"), [(1, "duplicate_model"), (8, "healthy")])
def test_sessions_of_one_model_are_told_from_those_of_several(tmp_path, files, verdict):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    for number in range(files):
        weights = {"w": np.full((256, 16384), number, "f4")}
        (tmp_path / f"{number}.onnx").write_bytes(serialize(nodes, ["x"], ["y"], weights))
    source = f"""
        from onnxruntime import InferenceSession
        sessions = [InferenceSession(f"{{number % {files}}}.onnx") for number in range(8)]
        for session in sessions * 3:
            session.run(None, {{"x": np.ones((2, 256), "f4")}})
    """
    report = profiled(tmp_path, source)
    assert report["verdict"] == verdict
    options = [each["option"] for each in report["savings"]]
    assert ("INFERPOOL_SHARE_WEIGHTS=on" in options) == (verdict != "healthy")
