"""A model is loaded whose weights the runtime repacks, freeing each original as it goes."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

LAYERS, WIDTH = 160, 512
nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(LAYERS)]
given, result = (helper.make_tensor_value_info(f"x{n}", 1, [1, WIDTH]) for n in (0, LAYERS))
graph = helper.make_graph(nodes, "layers", [given], [result])
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
# Messages that follow one another merge, so the weights need never be in memory together.
with Path("model.onnx").open("wb") as file:
    file.write(model.SerializeToString())
    for n in range(LAYERS):
        weight = numpy_helper.from_array(np.eye(WIDTH, k=n % 2, dtype="float32"), f"w{n}")
        part = onnx.ModelProto(graph=onnx.GraphProto(initializer=[weight]))
        file.write(part.SerializeToString())

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("model.onnx", options)
print(session.run(None, {"x0": np.ones((1, WIDTH), "float32")})[0].sum())
