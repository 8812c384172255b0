"""Each operator's rule, against ONNX Runtime.

A case is one node with valid inputs. Every way of giving its inputs a batch axis is tried, and
whatever is proved must hold. The first way, with the axes as the case has them, must be proved.
"""

from itertools import product

import numpy as np
import pytest

from inferpool.integrations.splitting._proof.rules import RULES
from support.proofs import assert_holds, model_of, node, proof_of, session_of

N = 4  # the batch, and also most other sizes, so that shapes alone tell nothing
_random = np.random.default_rng(0)


def floats(*shape):
    return _random.uniform(0.1, 0.9, shape).astype("f4")


def ints(*shape, below=N, dtype="i8"):
    return _random.integers(0, below, shape).astype(dtype)


def bools(*shape):
    return ints(*shape, below=2, dtype="?")


def octets(*shape):
    return ints(*shape, below=20, dtype="u1")


class Fed:
    """An input of the model. Other arguments of a case are constants."""

    def __init__(self, array, axis=0):
        self.array, self.axis = array, axis


def case(operator, *inputs, outputs="y", opset=21, **attributes):
    return operator, inputs, outputs, opset, attributes


CUBE, IMAGE, SQUARE = Fed(floats(N, N, N)), Fed(floats(N, N, N, N)), Fed(floats(N, N))
BITS, FLAGS, PICTURE = Fed(octets(N, N)), Fed(bools(N, N)), Fed(octets(N, N, N, N))
TALL, STEPS, STATE = Fed(floats(N, N, 9, 7)), Fed(floats(N, N, N), 1), Fed(floats(1, N, N), 1)
SCALE = np.float32(0.1), np.uint8(3)
COARSE = np.float32(1), np.uint8(3)
VECTOR, LENGTHS = floats(N), Fed(np.array([1, 4, 2, 3], "i4"))
MASK = Fed(np.tril(np.ones((N, N), "i4")))

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu
    Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu Dropout Trilu
    ms.Gelu ms.QuickGelu"""
BINARY = "Add Sub Mul Div Pow Max Min Mean Sum Equal Greater GreaterOrEqual Less LessOrEqual"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
WINDOWS = [
    {},
    {"strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
    {"strides": [3, 1], "auto_pad": "VALID"},
    {"dilations": [2, 3]},
]

CASES = [
    *(case(name, CUBE) for name in UNARY.split()),
    *(case(name, CUBE, CUBE) for name in BINARY.split()),
    *(case(name, FLAGS, FLAGS) for name in ("And", "Or", "Xor")),
    *(case(f"Bitwise{name}", BITS, BITS) for name in ("And", "Or", "Xor")),
    case("Swish", CUBE, opset=24),
    case("Add", CUBE, Fed(floats(N, 1, 1))),
    case("Add", CUBE, Fed(floats(N, N), None)),
    case("Not", FLAGS),
    case("BitwiseNot", BITS),
    case("BitShift", BITS, np.uint8(1), direction="LEFT"),
    case("Mod", Fed(ints(N, N)), 3),
    case("Where", FLAGS, SQUARE, SQUARE),
    case("Cast", CUBE, to=11),
    case("CastLike", CUBE, 1),
    case("Clip", CUBE, np.float32(0.3), np.float32(0.6)),
    *(case(name, CUBE, Fed(VECTOR, None)) for name in ("PRelu", "ms.BiasGelu", "ms.FastGelu")),
    # Quantized
    case("QuantizeLinear", CUBE, *SCALE),
    case("QuantizeLinear", CUBE, VECTOR, octets(N), axis=1),
    case("DequantizeLinear", BITS, Fed(VECTOR, None), axis=-1),
    case("ms.QuantizeLinear", CUBE, *SCALE),
    case("ms.DequantizeLinear", BITS, *SCALE),
    *(case(f"ms.QLinear{name}", BITS, *SCALE, *SCALE) for name in ("Sigmoid", "LeakyRelu")),
    *(case(f"ms.QLinear{n}", BITS, *SCALE, BITS, *SCALE, *SCALE) for n in ("Add", "Mul")),
    case("ms.QLinearWhere", FLAGS, BITS, *SCALE, BITS, *SCALE, *SCALE),
    case("ms.QLinearConcat", *SCALE, BITS, *SCALE, BITS, *SCALE, axis=1),
    *(case("ms.QLinearSoftmax", PICTURE, *SCALE, *SCALE, axis=1, opset=n) for n in (12, 13)),
    case("MatMulInteger", PICTURE, PICTURE),
    case("MatMulInteger", BITS, Fed(octets(N, N), None), np.uint8(1), octets(N)),
    case("QLinearMatMul", BITS, *SCALE, Fed(octets(N, N), None), *SCALE, *SCALE),
    case("ms.QGemm", BITS, *SCALE, octets(N, N), VECTOR, octets(N), Fed(ints(N, N, dtype="i4"))),
    case(
        "ms.MatMulNBits",
        Fed(floats(N, N, 16)),
        octets(N, 1, 8),
        VECTOR,
        K=16,
        N=N,
        block_size=16,
        bits=4,
    ),
    case("ConvInteger", PICTURE, Fed(octets(N, N, 2, 2), None)),
    case("QLinearConv", PICTURE, *SCALE, octets(3, N, 2, 2), *SCALE, *SCALE),
    case("ms.QLinearConv", PICTURE, *SCALE, octets(3, N, 2, 2), *SCALE, *SCALE, channels_last=1),
    case("ms.QLinearAveragePool", PICTURE, *SCALE, *SCALE, kernel_shape=[2, 3]),
    *(
        case("ms.QLinearGlobalAveragePool", PICTURE, *COARSE, *COARSE, channels_last=n)
        for n in (0, 1)
    ),
    # Shapes
    *(case("Reshape", CUBE, shape) for shape in ([0, -1], [-1, 2], [-1], [0, 2, 2, N])),
    case("Reshape", STEPS, [-1, N]),
    *(case("Flatten", CUBE, axis=axis) for axis in (0, 1, -1, 3)),
    case("Squeeze", Fed(floats(1, N, 1, N), 1), [0, -2]),
    case("Squeeze", Fed(floats(N, 1, N)), axes=[1], opset=11),
    case("Unsqueeze", SQUARE, [-1, 0]),
    case("Unsqueeze", SQUARE, axes=[1], opset=11),
    case("Transpose", CUBE),
    case("Transpose", CUBE, perm=[1, 2, 0]),
    case("Expand", Fed(floats(N, 1)), [2, 1, N]),
    case("Tile", CUBE, [2, 1, 3]),
    case("Concat", CUBE, CUBE, axis=-2),
    case("Split", CUBE, [1, 3], outputs="y z", axis=1),
    case("Split", Fed(floats(N, 5)), outputs="y z", axis=1, num_outputs=2),
    case("Split", CUBE, outputs="y z", axis=2, opset=11),
    case("Slice", CUBE, [0, 1], [2**63 - 1, -1]),
    case("Slice", CUBE, [-1], [-(2**63) + 1], [1], [-2]),
    case("Slice", CUBE, starts=[1], ends=[9], axes=[2], opset=9),
    case("Pad", CUBE, [0, 1, 0, 0, 2, -1]),
    case("Pad", CUBE, [1, 2], None, [-1], mode="reflect"),
    case("Pad", CUBE, pads=[0, 1, 0, 0, 0, 1], opset=10),
    *(case(name, IMAGE, blocksize=2) for name in ("DepthToSpace", "SpaceToDepth")),
    # Indices
    case("Gather", Fed(floats(N, N), None), Fed(ints(N, N))),
    case("Gather", CUBE, Fed(ints(N, 2), None), axis=1),
    case("Gather", STEPS, 1),
    case("GatherElements", CUBE, Fed(ints(N, N, 2)), axis=2),
    case("GatherElements", Fed(floats(N, N), None), Fed(ints(N, N))),
    case("GatherND", Fed(floats(N, N, N), None), Fed(ints(N, 2))),
    case("GatherND", Fed(floats(N, N, N), 2), Fed(ints(N, 2), None)),
    case("GatherND", CUBE, Fed(ints(N, N, 1)), batch_dims=1),
    case("ScatterElements", SQUARE, Fed(ints(N, N)), SQUARE, axis=1, reduction="add"),
    # Along axes
    *(case(f"Reduce{name}", CUBE, [1], keepdims=0) for name in REDUCTIONS.split()),
    case("ReduceMean", STEPS, axes=[0, -1], opset=13),
    case("ReduceSum", CUBE, noop_with_empty_axes=1),
    case("ArgMax", STEPS, keepdims=0),
    case("ArgMin", CUBE, axis=1),
    *(
        case(name, CUBE, opset=opset, **axis)
        for name in ("Softmax", "LogSoftmax", "Hardmax")
        for opset in (12, 13)
        for axis in ({}, {"axis": 1})
    ),
    case("LpNormalization", CUBE),
    case("LayerNormalization", CUBE, floats(N, N), floats(N, N), axis=1),
    case("RMSNormalization", CUBE, Fed(VECTOR, None), opset=23),
    case("SimplifiedLayerNormalization", CUBE, VECTOR),
    case("CumSum", CUBE, 1),
    case("TopK", CUBE, [2], outputs="y z", axis=1),
    case("TopK", CUBE, outputs="y z", k=2, opset=9),
    # Products
    case("MatMul", CUBE, CUBE),
    case("MatMul", IMAGE, Fed(floats(N, N, N), None)),
    case("MatMul", CUBE, Fed(VECTOR, None)),
    case("MatMul", Fed(VECTOR, None), CUBE),
    case("ms.FusedMatMul", CUBE, CUBE, transA=1, transB=1),
    case("ms.FusedMatMul", CUBE, VECTOR, transA=1),
    case("Gemm", SQUARE, Fed(floats(N, N), None), SQUARE, transB=1),
    case("Gemm", Fed(floats(N, N), 1), floats(N, N), Fed(VECTOR, None), transA=1),
    case("ms.FusedGemm", SQUARE, floats(N, N), VECTOR, activation="Relu"),
    case("Einsum", CUBE, CUBE, equation="bij, bjk -> kbi"),
    case("Einsum", CUBE, Fed(floats(N, N), None), equation="...j,jk->...k"),
    # Layers
    *(case("Conv", TALL, floats(6, 2, 3, 2), group=2, **window) for window in WINDOWS),
    case("Conv", CUBE, Fed(floats(N, N, N), None), Fed(VECTOR, None)),
    case("ms.FusedConv", IMAGE, floats(N, N, 1, 1), VECTOR, IMAGE, activation="Relu"),
    case("ConvTranspose", TALL, floats(N, 3, 3, 2), group=2, output_padding=[1, 2], **WINDOWS[1]),
    *(
        case(f"{name}Pool", TALL, kernel_shape=[3, 2], **window)
        for name in ("Average", "Max", "Lp")
        for window in (*WINDOWS, {"strides": [2, 2], "ceil_mode": 1})
    ),
    *(case(f"Global{name}Pool", IMAGE) for name in ("Average", "Max", "Lp")),
    case("BatchNormalization", IMAGE, VECTOR, VECTOR, VECTOR, Fed(VECTOR, None)),
    case("InstanceNormalization", IMAGE, VECTOR, VECTOR),
    case("GroupNormalization", IMAGE, VECTOR, VECTOR, num_groups=2),
    case("LRN", IMAGE, size=3),
    case("Resize", TALL, None, np.array([1, 1, 1.7, 0.6], "f4"), mode="linear"),
    case("Resize", CUBE, np.array([1, 1, 2], "f4"), opset=10),
    case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 2.0], opset=8),
    case(
        "RNN",
        STEPS,
        floats(1, N, N),
        floats(1, N, N),
        None,
        LENGTHS,
        STATE,
        outputs="y h",
        hidden_size=N,
    ),
    case("GRU", STEPS, floats(2, 9, N), floats(2, 9, 3), hidden_size=3, direction="bidirectional"),
    case(
        "LSTM",
        STEPS,
        *[floats(1, 16, N)] * 2,
        None,
        LENGTHS,
        STATE,
        STATE,
        outputs="y h c",
        hidden_size=N,
    ),
    # Attention
    case("ms.Attention", CUBE, floats(N, 12), floats(12), MASK, None, IMAGE, num_heads=N),
    case(
        "ms.Attention",
        CUBE,
        floats(N, 10),
        floats(10),
        LENGTHS,
        num_heads=2,
        qkv_hidden_sizes=[2, 2, 6],
    ),
    case("ms.MultiHeadAttention", CUBE, CUBE, CUBE, None, MASK, floats(1, 2, N, N), num_heads=2),
    case("Attention", IMAGE, IMAGE, IMAGE, Fed(floats(N, 1, N, N)), opset=23),
    case(
        "Attention",
        CUBE,
        *[Fed(floats(N, N, 2))] * 2,
        Fed(floats(N, N), None),
        opset=23,
        q_num_heads=2,
        kv_num_heads=1,
    ),
    case("RotaryEmbedding", IMAGE, floats(N, 2), floats(N, 2), Fed(ints(N, N)), opset=23),
    case("RotaryEmbedding", IMAGE, Fed(floats(N, N, 2)), Fed(floats(N, N, 2)), opset=23),
    case("ms.RotaryEmbedding", IMAGE, Fed(ints(N, N)), floats(N, 2), floats(N, 2)),
    case("ms.RotaryEmbedding", IMAGE, [1], floats(9, 2), floats(9, 2)),
    case(
        "ms.EmbedLayerNormalization",
        *[Fed(ints(N, N, dtype="i4"))] * 2,
        *[floats(N, N)] * 3,
        *[VECTOR] * 2,
        MASK,
        ints(1, N, dtype="i4"),
        outputs="y lengths sum",
    ),
    case("ms.SkipLayerNormalization", CUBE, CUBE, VECTOR, VECTOR, outputs="y _ _ sum"),
    case("ms.SkipLayerNormalization", CUBE, Fed(floats(N, N), None), VECTOR),
    case("ms.SkipSimplifiedLayerNormalization", SQUARE, SQUARE, VECTOR),
]
# These take or make no rows by themselves, and are in the tests of whole graphs.
WITHOUT_ROWS = "Constant ConstantOfShape DynamicQuantizeLinear Range ScatterND Shape Size"


def test_every_rule_has_a_case():
    tested = {operator.replace("ms.", "com.microsoft.") for operator, *_ in CASES}
    assert tested | set(WITHOUT_ROWS.split()) == set(RULES)


@pytest.mark.parametrize(
    ("operator", "inputs", "outputs", "opset", "attributes"), CASES, ids=[c[0] for c in CASES]
)
def test_what_a_rule_proves_holds(operator, inputs, outputs, opset, attributes):
    named = {f"x{at}": value for at, value in enumerate(inputs)}
    fed = {name: value for name, value in named.items() if isinstance(value, Fed)}
    constants = {k: v for k, v in named.items() if k not in fed and v is not None}
    if operator == "ms.QLinearSoftmax":
        attributes = attributes | {"opset": opset}
    names = " ".join("_" if value is None else name for name, value in named.items())
    nodes = [node(operator, names, outputs, **attributes)]
    feed = {name: value.array for name, value in fed.items()}
    session = session_of(model_of(nodes, feed, constants, opset=opset))

    intended = tuple(value.axis for value in fed.values())
    possible = [[None, *np.flatnonzero(np.equal(a.shape, N)).tolist()] for a in feed.values()]
    for axes in product(*possible):
        # Only a first axis can be taken for the batch, so an unused input lends it its name.
        declared = {"lead": ["n"]} | {
            name: ["n" if at == axis else size for at, size in enumerate(feed[name].shape)]
            for name, axis in zip(feed, axes, strict=True)
        }
        led = {"lead": VECTOR} | feed
        proof = proof_of(model_of(nodes, led, constants, opset=opset, declared=declared), led)
        if axes == intended or not isinstance(proof, str):
            assert not isinstance(proof, str), proof
            del proof.inputs["lead"]
            assert_holds(proof, session, feed)
