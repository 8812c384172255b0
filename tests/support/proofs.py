"""Checking the proof of independent rows against ONNX Runtime itself."""

import io

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from inferpool.integrations.splitting._proof.graph import read_model
from inferpool.integrations.splitting._proof.walk import prove

_MICROSOFT = "ms."


def node(operator, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and `_` is an input or output that is left out."""
    domain = "com.microsoft" if operator.startswith(_MICROSOFT) else None
    inputs, outputs = ([name.strip("_") for name in each.split()] for each in (inputs, outputs))
    operator = operator.removeprefix(_MICROSOFT)
    return helper.make_node(operator, inputs, outputs, domain=domain, **attributes)


def model_of(nodes, feed, constants=None, outputs=None, opset=21, declared=None):
    """Every input may have rows, unless `declared` has a shape for it that says otherwise."""
    declared = declared or {}
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(value.dtype), declared.get(name)
        )
        for name, value in feed.items()
    ]
    results = map(helper.make_empty_tensor_value_info, outputs or filter(None, nodes[-1].output))
    weights = [numpy_helper.from_array(np.asarray(v), k) for k, v in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, list(results), weights)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def proof_of(model, feed, outputs=None, **more):
    data = model if isinstance(model, bytes) else model.SerializeToString()
    read = read_model(io.BytesIO(data))
    shapes = {name: value.shape for name, value in feed.items()}
    return prove(read, shapes, outputs or read.graph.outputs, **more)


def session_of(model, optimize=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    data = model if isinstance(model, bytes) else model.SerializeToString()
    return onnxruntime.InferenceSession(data, options)


def assert_holds(proof, session, feed, outputs=None, tolerance=1e-4):
    """Pieces of every size give their rows of the whole call's results, in the shapes proved."""
    assert not isinstance(proof, str), proof
    whole, batch = session.run(outputs, feed), proof.batch
    assert [each.shape for each in whole] == [each.shape_for(batch) for each in proof.outputs]
    pieces = [range(batch)[at : at + n] for n in range(1, batch) for at in range(0, batch, n)]
    for rows in pieces:
        cut = {name: feed[name].take(rows, axis) for name, axis in proof.inputs.items()}
        results = session.run(outputs, feed | cut)
        for found, expected, output in zip(results, whole, proof.outputs, strict=True):
            if output.rows:
                axis, outer = output.rows
                places = np.arange(expected.shape[axis]).reshape(outer, batch, -1)
                expected = expected.take(places[:, rows].ravel(), axis)
            assert found.shape == expected.shape
            np.testing.assert_allclose(found * 1.0, expected * 1.0, tolerance, tolerance)
