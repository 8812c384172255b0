"""A model for each operator that packs its weights, with sizes that leave tensors misaligned."""

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from support.onnx_models import random_floats, serialize

K, N = 333, 211
MICROSOFT = "com.microsoft"
SCALE, ZERO, SIGNED_ZERO = np.float32(0.02), np.uint8(120), np.int8(0)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min // 2, limits.max // 2, shape, dtype)


def floats(*shape):
    return random_floats(*shape, seed=sum(shape)) / 8


def _type_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _one(operator, x, *weights, output=None, domain=None, **attributes):
    names = ["" if weight is None else f"w{at}" for at, weight in enumerate(weights)]
    node = helper.make_node(operator, ["x", *names], ["y"], domain=domain, **attributes)
    given = {name: np.asarray(w) for name, w in zip(names, weights, strict=True) if name}
    types = {"x": _type_of(x.dtype)}, {"y": _type_of(output or x.dtype)}
    return serialize([node], *types, given, domain=domain), {"x": x}


def _contributed(*arguments, **attributes):
    return _one(*arguments, domain=MICROSOFT, **attributes)


def _few_bits(bits, level, rows, zero_points, dtype=np.float32):
    depth, width, blocks = 512, 320, 16
    return _contributed(
        "MatMulNBits",
        floats(rows, depth).astype(dtype),
        integers(np.uint8, width, blocks, 4 * bits),
        floats(width * blocks).astype(dtype),
        integers(np.uint8, width * blocks * bits // 8) if zero_points else None,
        None,
        floats(width).astype(dtype),
        K=depth,
        N=width,
        bits=bits,
        block_size=32,
        accuracy_level=level,
    )


def _half_precision():
    steps = [("MatMul", "w"), ("Add", "b"), ("Tanh",), ("Mul", "b"), ("Transpose",), ("Softmax",)]
    names = ["x", *(f"t{at}" for at in range(len(steps) - 1)), "y"]
    nodes = [
        helper.make_node(operator, [names[at], *weights], [names[at + 1]])
        for at, (operator, *weights) in enumerate(steps)
    ]
    weights = {"w": floats(K, N).astype(np.float16), "b": floats(N).astype(np.float16)}
    model = serialize(nodes, ["x"], ["y"], weights, TensorProto.FLOAT16)
    return model, {"x": floats(5, K).astype(np.float16)}


def _twins(model, feed, varied):
    """The model's node twice, with weights that are the same but for one."""
    proto = ModelProto.FromString(model)
    graph, twin = proto.graph, proto.graph.node.add()
    twin.CopyFrom(graph.node[0])
    for tensor in list(graph.initializer):
        value = numpy_helper.to_array(tensor)
        value = np.asarray(value + 1 if tensor.name == varied else value)
        graph.initializer.append(numpy_helper.from_array(value, f"{tensor.name} twin"))
    twin.input[1:] = [name and f"{name} twin" for name in twin.input[1:]]
    twin.output[0] = "z"
    graph.output.add(name="z", type=graph.output[0].type)
    return proto.SerializeToString(), feed


def packed_models():
    """By a name that starts with the operator's: a model and its input."""
    models = _single_operators()
    # Packed weights are looked up by a hash, which must not confuse two that differ later.
    for name, varied in (
        ("MatMulNBits 4 4 7 True", "w1"),
        ("MatMulNBits 4 4 7 True", "w2"),
        ("MatMulNBits 8 4 7 True", "w1"),
        ("MatMulNBits 4 0 7 True", "w1"),
        ("QLinearConv uint8", "w4"),
        ("LSTM", "w1"),
    ):
        models[f"{name} twins {varied}"] = _twins(*models[name], varied)
    return models


def _single_operators():
    x, quantized = floats(5, K), integers(np.uint8, 5, K)
    w, signed = floats(K, N), integers(np.int8, K, N)
    sequence, image = floats(4, 1, K), floats(1, 48, 9, 9)
    scales, zeros = np.full(1, SCALE), np.zeros(1, np.int8)
    linear = (SCALE, ZERO, signed, SCALE, SIGNED_ZERO)
    return {
        "MatMul": _one("MatMul", x, w),
        "MatMul double": _one("MatMul", x.astype(np.float64), w.astype(np.float64)),
        "MatMul half": _half_precision(),
        "Gemm": _one("Gemm", x, floats(N, K), floats(N), transB=1),
        "FusedGemm": _contributed("FusedGemm", x, w, floats(N), activation="Relu"),
        "FusedMatMul": _contributed("FusedMatMul", x, w, alpha=0.5),
        "MatMulInteger": _one("MatMulInteger", quantized, signed, output=np.int32),
        "QLinearMatMul": _one("QLinearMatMul", quantized, *linear, np.float32(1), ZERO),
        "QGemm": _contributed("QGemm", quantized, *linear, output=np.float32),
        "DynamicQuantizeMatMul": _contributed("DynamicQuantizeMatMul", x, signed, SCALE),
        "MatMulIntegerToFloat": _contributed(
            "MatMulIntegerToFloat", quantized, signed, SCALE, SCALE, output=np.float32
        ),
        "Conv": _one("Conv", image, floats(64, 48, 3, 3), floats(64)),
        "ConvTranspose": _one("ConvTranspose", image, floats(48, 65, 3, 3)),
        **{
            f"QLinearConv {np.dtype(dtype)}": _one(
                "QLinearConv",
                integers(np.uint8, 1, 48, 9, 9),
                *(SCALE, ZERO, integers(dtype, 176, 48, 3, 3), SCALE, dtype(0), SCALE * 50, ZERO),
            )
            for dtype in (np.int8, np.uint8)
        },
        "LSTM": _one("LSTM", sequence, floats(1, 260, K), floats(1, 260, 65), hidden_size=65),
        "GRU": _one("GRU", sequence, floats(1, 195, K), floats(1, 195, 65), hidden_size=65),
        "DynamicQuantizeLSTM": _contributed(
            "DynamicQuantizeLSTM",
            sequence,
            *(integers(np.int8, 1, K, 260), integers(np.int8, 1, 65, 260), *[None] * 5),
            *(scales, zeros, scales, zeros),
            hidden_size=65,
        ),
        "Attention": _contributed(
            "Attention", sequence, floats(K, 3 * K), floats(3 * K), num_heads=3
        ),
        "QAttention": _contributed(
            "QAttention",
            integers(np.uint8, 1, 4, K),
            *(integers(np.int8, K, 3 * K), floats(3 * K), SCALE / 9, SCALE / 9),
            output=np.float32,
            num_heads=3,
        ),
        "LayerNormalization": _one("LayerNormalization", floats(2, K * N), floats(K * N)),
        **{
            f"MatMulNBits {bits} {level} {rows} {zero_points}": _few_bits(
                bits, level, rows, zero_points
            )
            for bits in (4, 8)
            for level in (0, 4)
            for rows, zero_points in ((1, False), (7, True))
        },
        "MatMulNBits half": _few_bits(4, 4, 3, True, np.float16),
    }
