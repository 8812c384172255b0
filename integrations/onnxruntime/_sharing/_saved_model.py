"""Laying out the weights file of a model that ONNX Runtime has saved."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from inferpool.integrations.onnxruntime._protobuf import field, fields, message
from inferpool.integrations.onnxruntime._sharing._graphs import EXTERNAL_DATA, rewritten
from inferpool.integrations.onnxruntime._sharing._weight_layout import Span, rearrange

# Operators that are tested to compute the same from saved packed weights. Others pack their own.
PACKING_OPERATORS = frozenset(
    b"Attention ConvTranspose DynamicQuantizeLSTM DynamicQuantizeMatMul FusedGemm FusedMatMul GRU"
    b" Gemm LSTM MatMul MatMulInteger MatMulIntegerToFloat MatMulNBits PAttention"
    b" QAttention QGemm QLinearConv QLinearMatMul".split()
)

# Gives a span's new start, given whether runs read it. They do not read a packed weight's original.
_Move = Callable[[Span, bool], int]


def lay_out(saved: bytes, weights: Path) -> bytes:
    """Align the weights in their file, and drop the packed copies of untested operators."""
    is_read: dict[Span, bool] = {}

    def move_all(move: _Move) -> bytes:
        return rewritten(saved, "tensor", partial(_moved, os.fsencode(weights.name), move))

    def note(span: Span, is_read_by_runs: bool) -> int:
        is_read[span] = is_read.get(span, False) or is_read_by_runs
        return span.start

    move_all(note)
    starts = rearrange(weights, is_read)
    return move_all(lambda span, _: starts[span])


def _moved(file: bytes, move: _Move, tensor: bytes) -> bytes:
    def moved(offset: bytes, length: bytes, is_read: bool = True) -> bytes:
        return b"%d" % move(Span(int(offset), int(length)), is_read)

    rest, data, is_packed = b"", {}, False
    for number, value, whole in fields(tensor):
        if number == EXTERNAL_DATA:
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
    return rest + b"".join(field(EXTERNAL_DATA, pair) for pair in pairs)
