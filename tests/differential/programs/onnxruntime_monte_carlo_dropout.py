import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

rng, heads = np.random.default_rng(0), ["a", "b", "c"]
values = {f"w{head}": rng.standard_normal((256, 256), "f") for head in heads}
values |= {"ratio": np.array(0.5, "f"), "training": np.array(True)}
nodes = [helper.make_node("MatMul", ["x", f"w{head}"], [f"m{head}"]) for head in heads]
nodes += [helper.make_node("Dropout", [f"m{h}", "ratio", "training"], [h]) for h in heads]
x, *outputs = (helper.make_tensor_value_info(name, 1, ["n", 256]) for name in ("x", *heads))
weights = [numpy_helper.from_array(value, name) for name, value in values.items()]
graph = helper.make_graph(nodes, "heads", [x], outputs, weights)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
onnx.save(model, "model.onnx")

for source in ("model.onnx", model.SerializeToString()):
    onnxruntime.set_seed(5)
    session = onnxruntime.InferenceSession(source)
    for _ in range(2):
        print([float(y.sum()) for y in session.run(None, {"x": np.ones((512, 256), "f")})])
del session
