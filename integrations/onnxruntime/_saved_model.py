"""Mending and reading a model that ONNX Runtime has saved with its weights in one file."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from inferpool.integrations.onnxruntime._protobuf import field, fields, message
from inferpool.integrations.onnxruntime._weight_layout import Span, rearrange

_Move = Callable[[Span, bool], int]

# For each kind of message, the fields that lead to nodes and to initializers.
_PARTS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {6: "graph", 11: "graph"},
    "tensor": {},
}
_EXTERNAL_DATA = 13
_NODE_WIRING = (1, 2, 4, 7)  # inputs, outputs, operator and domain
# Those that are tested to compute the same from saved packed weights. Others pack their own.
PACKING_OPERATORS = frozenset(
    b"Attention ConvTranspose DynamicQuantizeLSTM DynamicQuantizeMatMul FusedGemm FusedMatMul GRU"
    b" Gemm LSTM MatMul MatMulInteger MatMulIntegerToFloat MatMulNBits PAttention"
    b" QAttention QGemm QLinearConv QLinearMatMul".split()
)


def _rewrite(data: bytes, kind: str, wanted: str, change: Callable[[bytes], bytes]) -> bytes:
    parts = _PARTS[kind]
    data = b"".join(
        field(number, _rewrite(value, parts[number], wanted, change)) if number in parts else whole
        for number, value, whole in fields(data)
    )
    return change(data) if kind == wanted else data


def wiring_of(model: Path) -> list[bytes]:
    """Each node's operator and connections, in an order of their own."""
    nodes = []

    def note(node: bytes) -> bytes:
        wiring = (
            whole for number, value, whole in fields(node) if number in _NODE_WIRING and value
        )
        nodes.append(b"".join(wiring))
        return b""

    _rewrite(model.read_bytes(), "model", "node", note)
    return sorted(nodes)


def mend(model: Path, weights: Path) -> None:
    """Give the weights better places in their file, and keep only packing that is trusted."""
    saved, is_read = model.read_bytes(), dict[Span, bool]()

    def move_all(move: _Move) -> bytes:
        return _rewrite(saved, "model", "tensor", partial(_moved, os.fsencode(weights.name), move))

    def note(span: Span, is_read_by_requests: bool) -> int:
        is_read[span] = is_read.get(span, False) or is_read_by_requests
        return span.start

    move_all(note)
    starts = rearrange(weights, is_read)
    model.write_bytes(move_all(lambda span, _: starts[span]))


def _moved(file: bytes, move: _Move, tensor: bytes) -> bytes:
    def moved(offset: bytes, length: bytes, is_read_by_requests: bool = True) -> bytes:
        return b"%d" % move(Span(int(offset), int(length)), is_read_by_requests)

    rest, data, is_packed = b"", {}, False
    for number, value, whole in fields(tensor):
        if number == _EXTERNAL_DATA:
            pair = {part: text for part, text, _ in fields(value)}
            data[pair[1]] = pair.get(2, b"")
        else:
            rest += whole
    if data.get(b"location") != file:
        return tensor
    for key in [key for key in data if key.startswith(b"prepacked")]:
        name, *blobs = data[key].split(b"|")  # OPERATOR+HASH|OFFSET;LENGTH;CHECKSUM|...
        if name.partition(b"+")[0] in PACKING_OPERATORS:
            places = (blob.split(b";") for blob in blobs)
            blobs = [b";".join([moved(at[0], at[1]), *at[1:]]) for at in places]
            data[key], is_packed = b"|".join([name, *blobs]), True
        else:
            del data[key]
    data[b"offset"] = moved(data[b"offset"], data[b"length"], not is_packed)
    pairs = (message({1: key, 2: value}) for key, value in data.items())
    return rest + b"".join(field(_EXTERNAL_DATA, pair) for pair in pairs)
