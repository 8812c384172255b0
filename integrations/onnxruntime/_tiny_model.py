"""A model of one node, written out as protobuf so that the hook needs no `onnx` package."""

from __future__ import annotations

_FLOAT32 = 1
_IR_VERSION = 8
_OPSET = 13


def one_node_model(operator: str, domain: str = "") -> bytes:
    """The model y = operator(x), on float32 tensors of any shape."""
    float_tensor = _message({1: _message({1: _FLOAT32})})
    graph: dict[int, int | str | bytes] = {
        1: _message({1: "x", 2: "y", 4: operator, 7: domain}),  # the node
        2: "inferpool",  # the graph's name
        11: _message({1: "x", 2: float_tensor}),  # its input
        12: _message({1: "y", 2: float_tensor}),  # its output
    }
    opset = _message({1: domain, 2: 1 if domain else _OPSET})
    return _message({1: _IR_VERSION, 7: _message(graph), 8: opset})


def _message(fields: dict[int, int | str | bytes]) -> bytes:
    return b"".join(_field(number, value) for number, value in fields.items())


def _field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    rest = number >> 7
    return bytes([number & 0x7F | 0x80]) + _varint(rest) if rest else bytes([number])
