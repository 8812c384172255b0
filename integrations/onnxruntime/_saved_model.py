"""Mending and reading a model that ONNX Runtime has saved with its weights in one file."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from inferpool.integrations.onnxruntime._protobuf import field, fields, message
from inferpool.integrations.weights._errors import StoreError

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
_ALIGNMENT = 64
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
    """Align each tensor as it would be in memory, since vectorized sums can depend on that."""
    with weights.open("r+b") as file:
        mender = _Mender(file)
        model.write_bytes(_rewrite(model.read_bytes(), "model", "tensor", mender.mend_tensor))


class _Mender:
    def __init__(self, weights: BinaryIO) -> None:
        self._weights, self._saved_bytes = weights, weights.seek(0, os.SEEK_END)
        self._moved: dict[tuple[int, int], int] = {}

    def mend_tensor(self, tensor: bytes) -> bytes:
        rest, data = b"", {}
        for number, value, whole in fields(tensor):
            if number == _EXTERNAL_DATA:
                pair = {part: text for part, text, _ in fields(value)}
                data[pair[1]] = pair.get(2, b"")
            else:
                rest += whole
        if data.get(b"location") != os.fsencode(Path(self._weights.name).name):
            return tensor
        data[b"offset"] = self._aligned(data[b"offset"], data[b"length"])
        for key in [key for key in data if key.startswith(b"prepacked")]:
            name, *blobs = data[key].split(b"|")  # OPERATOR+HASH|OFFSET;LENGTH;CHECKSUM|...
            places = (blob.split(b";") for blob in blobs)
            if name.partition(b"+")[0] in PACKING_OPERATORS:
                blobs = [b";".join([self._aligned(*at[:2]), *at[1:]]) for at in places]
                data[key] = b"|".join([name, *blobs])
            else:
                del data[key]
        pairs = (message({1: key, 2: value}) for key, value in data.items())
        return rest + b"".join(field(_EXTERNAL_DATA, pair) for pair in pairs)

    def _aligned(self, offset: bytes, length: bytes) -> bytes:
        place = start, size = int(offset), int(length)
        if start + size > self._saved_bytes:
            raise StoreError("the weights were not written whole; the store's disk may be full")
        if start % _ALIGNMENT == 0:
            return offset
        if place not in self._moved:
            self._weights.seek(start)
            content = self._weights.read(size)
            end = self._weights.seek(0, os.SEEK_END)
            self._moved[place] = self._weights.seek(end + -end % _ALIGNMENT)
            self._weights.write(content)
        return b"%d" % self._moved[place]
