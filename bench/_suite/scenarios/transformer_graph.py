"""An encoder with MiniLM's widths and seeded weights, so that the demo needs no download."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy

VOCABULARY = 4096
_LAYERS = 3
_WIDTH = 384
_HEADS = 12


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._random = numpy.random.default_rng(0)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        from onnx import helper

        output = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def constant(self, value: Any, dtype: str = "float32") -> str:
        from onnx import numpy_helper

        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(numpy.asarray(value, dtype), name))
        return name

    def weights(self, *shape: int) -> str:
        return self.constant(self._random.normal(0, 0.04, shape))

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        product = self.op("MatMul", x, self.weights(inputs, outputs))
        return self.op("Add", product, self.weights(outputs))

    def heads(self, x: str, order: list[int]) -> str:
        shape = self.constant([0, 0, _HEADS, _WIDTH // _HEADS], "int64")
        split = self.op("Reshape", self.dense(x, _WIDTH, _WIDTH), shape)
        return self.op("Transpose", split, perm=order)

    def attention(self, x: str) -> str:
        scores = self.op("MatMul", self.heads(x, [0, 2, 1, 3]), self.heads(x, [0, 2, 3, 1]))
        scaled = self.op("Mul", scores, self.constant((_WIDTH // _HEADS) ** -0.5))
        mixed = self.op("MatMul", self.op("Softmax", scaled), self.heads(x, [0, 2, 1, 3]))
        joined = self.op("Transpose", mixed, perm=[0, 2, 1, 3])
        flat = self.op("Reshape", joined, self.constant([0, 0, _WIDTH], "int64"))
        return self.dense(flat, _WIDTH, _WIDTH)

    def feed_forward(self, x: str) -> str:
        wide = self.dense(x, _WIDTH, 4 * _WIDTH)
        erf = self.op("Erf", self.op("Div", wide, self.constant(2**0.5)))
        gated = self.op("Mul", wide, self.op("Add", erf, self.constant(1)))
        return self.dense(self.op("Mul", gated, self.constant(0.5)), 4 * _WIDTH, _WIDTH)

    def add_and_normalize(self, x: str, change: str) -> str:
        scale = self.constant(numpy.ones(_WIDTH))
        return self.op("LayerNormalization", self.op("Add", x, change), scale, self.weights(_WIDTH))


def build(folder: Path) -> str:
    from onnx import TensorProto, helper, save

    graph = _Graph()
    x = graph.op("Gather", graph.weights(VOCABULARY, _WIDTH), "input_ids")
    for _ in range(_LAYERS):
        x = graph.add_and_normalize(x, graph.attention(x))
        x = graph.add_and_normalize(x, graph.feed_forward(x))
    tokens = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])
    states = helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", "length", _WIDTH])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "transformer", [tokens], [states], graph.constants),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,  # onnx writes a newer one by default than many runtimes read
    )
    path = str(folder / "transformer.onnx")
    save(model, path)
    return path
