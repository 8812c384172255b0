"""AMD's zentf plug-in, which replaces TensorFlow's kernels with ZenDNN's."""

import numpy as np
import pytest

import inferpool
from support.tensorflow_forks import Forks, forked
from support.tensorflow_work import held, noise

pytestmark = pytest.mark.matrix


@pytest.fixture(scope="module")
def forks():
    server = Forks(TF_ENABLE_ZENDNN_OPTS="1", TF_ENABLE_ONEDNN_OPTS="0")
    yield server
    server.close()


def run_and_list_ops(graph, *arguments):
    """The result, and the ops of the graph as it was executed, after every rewrite."""
    from tensorflow.python.eager import context

    context.enable_run_metadata()
    result = graph(*arguments)
    executed = context.export_run_metadata().function_graphs
    context.disable_run_metadata()
    return result, {n.op for f in executed for part in f.partition_graphs for n in part.node}


@forked
def test_an_oversized_tensor_goes_through_zen_ops():
    import tensorflow as tf

    inferpool.install("tensorflow")
    weights, bias = noise(64, 1024), noise(1024)
    dense = tf.function(lambda x: tf.nn.relu(tf.nn.bias_add(x @ weights, bias)), autograph=False)
    tensor = inferpool.default_pool().empty((4096, 64), "float32", capacity="1MiB")
    tensor.numpy()[:] = np.nan  # reading the spare capacity would spoil the result
    address = tensor.address

    for rows in (256, 3, 1024):
        tensor.resize((rows, 64))
        assert tensor.address == address
        assert tensor.capacity >= 4 * tensor.nbytes
        shared = tf.experimental.dlpack.from_dlpack(tensor.__dlpack__())
        tensor.numpy()[:] = noise(rows, 64)  # after the export, so a copy would miss it
        result, ops = run_and_list_ops(dense, shared)
        assert "_ZenFusedMatMul" in ops, ops
        expected = np.maximum(noise(rows, 64) @ weights + bias, 0)
        np.testing.assert_allclose(result.numpy(), expected, atol=1e-4)
        with_result = held()
        del result, shared
        assert with_result - held() == expected.nbytes
        tensor.numpy()[:] = np.nan


def zen_convolution(hooked):
    import tensorflow as tf

    if hooked:
        inferpool.install("tensorflow")
    kernel = noise(3, 3, 8, 8)
    graph = tf.function(lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"), autograph=False)
    result, ops = run_and_list_ops(graph, tf.constant(noise(2, 16, 16, 8)))
    assert "_ZenConv2D" in ops, ops
    assert (inferpool.stats().allocations > 0) == hooked
    return result.numpy().tobytes()


def test_zen_results_are_bit_identical(forks):
    assert forks.call(zen_convolution, True) == forks.call(zen_convolution, False)
