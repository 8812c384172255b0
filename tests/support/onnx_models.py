"""Small ONNX models, built on the spot, and the inputs that go with them."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WIDTH = 64


def serialize(nodes, inputs, outputs, weights=None, dtype=TensorProto.FLOAT, domain=None):
    """A model whose inputs and outputs have any shape. Either may map names to their types."""

    def declare(names):
        types = names if isinstance(names, dict) else dict.fromkeys(names, dtype)
        return [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()]

    initializers = [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", declare(inputs), declare(outputs), initializers)
    opsets = [helper.make_opsetid("", 17), *([helper.make_opsetid(domain, 1)] if domain else [])]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def random_floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def two_branches():
    """y = f(x) for x of [rows, WIDTH], with weights to repack and two branches that join."""
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["a"]),
        helper.make_node("Tanh", ["a"], ["left"]),
        helper.make_node("MatMul", ["x", "second"], ["b"]),
        helper.make_node("Softmax", ["b"], ["right"]),
        helper.make_node("Concat", ["left", "right"], ["both"], axis=1),
        helper.make_node("MatMul", ["both", "third"], ["y"]),
    ]
    weights = {
        "first": random_floats(WIDTH, WIDTH, seed=1),
        "second": random_floats(WIDTH, WIDTH, seed=2),
        "third": random_floats(2 * WIDTH, WIDTH, seed=3),
    }
    return serialize(nodes, ["x"], ["y"], weights)


def rows(count=256):
    """The input of `two_branches`. Its output has the same shape."""
    return {"x": random_floats(count, WIDTH)}


def one_operator(name, domain=None, **attributes):
    node = helper.make_node(name, ["x"], ["y"], domain=domain, **attributes)
    return serialize([node], ["x"], ["y"], domain=domain)


def half_precision_attention(heads=8, head_size=32, length=48):
    """A model and its input. This operator allocates inside its parallel loops."""
    query = random_floats(1, length, heads * head_size).astype(np.float16)
    inputs = {
        "query": query,
        "key": query[:, ::-1].copy(),
        "value": -query,
        "lengths": np.array([length - 1], np.int32),
        "total": np.array([length], np.int32),
    }
    node = helper.make_node(
        "GroupQueryAttention",
        ["query", "key", "value", "", "", "lengths", "total"],
        ["y", "keys", "values"],
        domain="com.microsoft",
        num_heads=heads,
        kv_num_heads=heads,
    )
    types = {name: helper.np_dtype_to_tensor_dtype(value.dtype) for name, value in inputs.items()}
    model = serialize([node], types, node.output, dtype=TensorProto.FLOAT16, domain="com.microsoft")
    return model, inputs
