"""Layers of convolutional and recurrent networks, which have a set place for the batch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from inferpool.integrations.splitting._proof.rules import Call, rule
from inferpool.integrations.splitting._proof.values import (
    MIXES,
    UNSUPPORTED,
    Shape,
    Value,
    require,
)


def _windows(call: Call, sizes: Shape, kernel: Sequence[int]) -> list[tuple[int, ...]]:
    """For each axis of the image: its size, the kernel's reach, the stride and the two pads."""
    count = len(sizes)
    pads = call.get("pads") or [0] * 2 * count
    require(call.get("auto_pad", "") in ("", "NOTSET") or not any(pads), UNSUPPORTED)
    dilations, strides = (call.get(name) or [1] * count for name in ("dilations", "strides"))
    reaches = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilations, strict=True)]
    return list(zip(sizes, reaches, strides, pads[:count], pads[count:], strict=True))


def _slid(call: Call, kernel: Sequence[int], channels: int | None = None) -> Value:
    shape, is_last = call[0].shape, call.get("channels_last")
    sizes = []
    for size, reach, stride, before, after in _windows(call, _image(call), kernel):
        if call.get("auto_pad", "").startswith("SAME"):
            # The runtime's pooling pads as if there were no dilation.
            is_dilated = max(call.get("dilations") or [1]) > 1
            require(not (call.get("ceil_mode") or is_dilated), UNSUPPORTED)
            sizes.append(-(-size // stride))
            continue
        room = size + before + after - reach
        steps = -(-room // stride) if call.get("ceil_mode") else room // stride
        # Versions differ on a window that is larger than the image, or starts past its end.
        require(room >= 0 and (channels or steps * stride < size + before), UNSUPPORTED)
        sizes.append(steps + 1)
    channels = channels or shape[-1 if is_last else 1]
    return Value((shape[0], *sizes, channels) if is_last else (shape[0], channels, *sizes))


def _image(call: Call) -> Shape:
    return call[0].shape[1:-1] if call.get("channels_last") else call[0].shape[2:]


@rule("Conv ConvInteger QLinearConv", "FusedConv QLinearConv")
def _convolution(call: Call) -> Value:
    channels, _, *kernel = call[3 if "QLinear" in call.operator else 1].shape
    rows = call.batched({0: 0, 3: 0} if call.operator.endswith("FusedConv") else {0: 0})
    return _slid(call, kernel, channels)._replace(rows=rows)


@rule("ConvTranspose")
def _transposed_convolution(call: Call) -> Value:
    require(
        call.get("auto_pad", "NOTSET") == "NOTSET" and not call.get("output_shape"), UNSUPPORTED
    )
    _, channels, *kernel = call[1].shape
    extras = call.get("output_padding") or [0] * len(kernel)
    sizes = (
        (size - 1) * stride + reach - before - after + extra
        for (size, reach, stride, before, after), extra in zip(
            _windows(call, _image(call), kernel), extras, strict=True
        )
    )
    return Value((call[0].shape[0], channels * call.get("group", 1), *sizes), call.batched({0: 0}))


@rule("AveragePool LpPool MaxPool", "QLinearAveragePool")
def _pool(call: Call) -> Value:
    """MaxPool's second output is left out: its indices count from the start of the batch."""
    return _slid(call, call.get("kernel_shape"))._replace(rows=call.batched({0: 0}))


@rule("GlobalAveragePool GlobalLpPool GlobalMaxPool", "QLinearGlobalAveragePool")
def _global_pool(call: Call) -> Value:
    return _slid(call, _image(call))._replace(rows=call.batched({0: 0}))


@rule("BatchNormalization GroupNormalization InstanceNormalization LRN")
def _normalization(call: Call) -> Value:
    is_training = call.get("training_mode") or call.output_count > 1
    require(not is_training, "takes its statistics from the whole batch")
    return Value(call[0].shape, call.batched({0: 0}))


@rule("Resize Upsample", steps=True)
def _resize(call: Call) -> Value:
    value, rows = call[0], call.batched({0: 0})
    mode = call.get("coordinate_transformation_mode", "")
    is_plain = call.get("keep_aspect_ratio_policy", "stretch") == "stretch" and not call.get("axes")
    require(is_plain and not mode.startswith("tf_") and not value.has_step, UNSUPPORTED)
    # With fewer axes, the runtime interpolates along all of them.
    require(not rows or value.rank >= 4 or call.get("mode", "nearest") == "nearest", MIXES)
    if (sizes := call.optional(3)) and sizes.size:
        result = call.shape(3)
    else:
        scales = np.array(call.numbers(1 if call.opset < 11 else 2, "scales"), "f4")
        require(not rows or scales[0] == 1, MIXES)
        result = Value(tuple(int(size) for size in scales * np.array(value.shape, "f4")), rows)
    if rows or result.rows:
        require(rows and result.has_rows_on(0) and result.shape[0] == value.shape[0], MIXES)
    return Value(result.shape, rows)


@rule("GRU LSTM RNN")
def _recurrent(call: Call) -> list[Value]:
    require(not call.get("layout"), UNSUPPORTED)
    rows = call.batched({0: 1, 4: 0, 5: 1, 6: 1})
    (length, batch, _), (directions, gates, hidden) = call[0].shape, call[2].shape
    call.scratch = length * batch * gates * directions
    state = Value((directions, batch, hidden), rows)
    return [Value((length, *state.shape), rows and rows.at(2)), state, state]
