"""A model of one node, written out as protobuf so that the hook needs no `onnx` package."""

from __future__ import annotations

from inferpool.integrations.onnxruntime._protobuf import message

_FLOAT32 = 1
_IR_VERSION = 8
_OPSET = 13


def one_node_model(operator: str, domain: str = "") -> bytes:
    """The model y = operator(x), on float32 tensors of any shape."""
    float_tensor = message({1: message({1: _FLOAT32})})
    graph: dict[int, int | str | bytes] = {
        1: message({1: "x", 2: "y", 4: operator, 7: domain}),  # the node
        2: "inferpool",  # the graph's name
        11: message({1: "x", 2: float_tensor}),  # its input
        12: message({1: "y", 2: float_tensor}),  # its output
    }
    opset = message({1: domain, 2: 1 if domain else _OPSET})
    return message({1: _IR_VERSION, 7: message(graph), 8: opset})
