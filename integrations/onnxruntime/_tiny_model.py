"""Models of a node or two, written out as protobuf so that the hook needs no `onnx` package."""

from __future__ import annotations

from collections.abc import Sequence

from inferpool.integrations.onnxruntime._protobuf import field, message

_FLOAT32 = 1
_IR_VERSION = 8
_OPSET = 13


def node(operator: str, inputs: Sequence[str], output: str, domain: str = "") -> bytes:
    """The node has the name of its output."""
    sources = b"".join(field(1, name) for name in inputs)
    return sources + message({2: output, 3: output, 4: operator, 7: domain})


def tiny_model(nodes: Sequence[bytes], outputs: Sequence[str], domain: str = "") -> bytes:
    """The input is x. It and the outputs are float32 tensors of any shape."""
    float_tensor = message({1: message({1: _FLOAT32})})
    graph = [
        *(field(1, each) for each in nodes),
        field(2, "inferpool"),  # the graph's name
        field(11, message({1: "x", 2: float_tensor})),
        *(field(12, message({1: name, 2: float_tensor})) for name in outputs),
    ]
    opset = message({1: domain, 2: 1 if domain else _OPSET})
    return message({1: _IR_VERSION, 7: b"".join(graph), 8: opset})


def one_node_model(operator: str, domain: str = "") -> bytes:
    """The model y = operator(x)."""
    return tiny_model([node(operator, ["x"], "y", domain)], ["y"], domain)
