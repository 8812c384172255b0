"""The operator or layer behind the peak, in real runtimes."""

import pytest

from support import MIB
from support.profiles import profiled

LAYERS = {"INFERPOOL_TRACE_LAYERS": "1"}

ONNX = """
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
def tensor(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 16])
nodes = [
    helper.make_node("Relu", ["x"], ["a"], "first"),
    helper.make_node("MatMul", ["a", "wide"], ["b"], "widen <b>"),
    helper.make_node("ReduceMax", ["b"], ["c"], "narrow", axes=[1]),
    helper.make_node("Add", ["c", "x"], ["y"], "last"),
]
weights = [numpy_helper.from_array(np.ones((16, 1024), "f4"), "wide")]
graph = helper.make_graph(nodes, "layer", [tensor("x")], [tensor("y")], weights)
model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
options = onnxruntime.SessionOptions()
session = onnxruntime.InferenceSession(model.SerializeToString(), options)
assert not options.enable_profiling
for batch in 8, 64, 4096, 32:
    assert (session.run(None, {"x": np.ones((batch, 16), "f4")})[0] == 17).all()
"""

TORCH = """
import torch
torch.set_num_threads(1)
block = torch.nn.Sequential(torch.nn.Linear(16, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 16))
model = torch.nn.Sequential(torch.nn.Linear(16, 16), block)
with torch.inference_mode():
    for batch in 8, 64, 4096, 32:
        model(torch.ones(batch, 16))
"""


def test_an_operator_is_named_in_a_later_run_than_the_first(tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    report = profiled(tmp_path, ONNX, env=LAYERS | {"TMPDIR": str(scratch)})
    peak = report["at_peak"]
    assert (peak["layer"], peak["largest_blocks"][0]["layer"]) == ("widen <b> (MatMul)",) * 2
    assert report["requests"]["count"] == 4
    assert not list(scratch.glob("inferpool*"))


@pytest.mark.large
def test_a_layer_is_named_by_its_path_and_calls_are_sized(tmp_path):
    report = profiled(tmp_path, TORCH, env=LAYERS)
    assert report["at_peak"]["layer"] == "1.1 (ReLU)"
    layers = [block["layer"] for block in report["at_peak"]["largest_blocks"][:2]]
    assert layers == ["1.0 (Linear)", "1.1 (ReLU)"]
    assert report["requests"]["largest"][0]["name"] == "torch call Sequential 0=4096x16"
    assert report["scaling"]["per_item_bytes"] == pytest.approx(32 * MIB / 4096, rel=0.02)
