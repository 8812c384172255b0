import re
import runpy
import sys
from pathlib import Path

import numpy as np

import inferpool
from support.dnnl_kit import activate, assert_close, build, gelu_slope, noise, output_of

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_one_oversized_tensor_serves_every_shape():
    lines = output_of(sys.executable, EXAMPLES / "oversized_tensor.py").splitlines()
    shapes, addresses = zip(*(line.rsplit(" ", 1) for line in lines), strict=True)
    assert shapes == ("(1, 128)", "(64, 128)", "(7, 128)", "(2048, 128)")
    assert len(set(addresses)) == 1


def test_the_network_learns_and_takes_no_memory_after_its_first_step():
    output = output_of(sys.executable, EXAMPLES / "gelu_network.py", OMP_WAIT_POLICY="passive")
    losses, peaks = zip(*re.findall(r"loss (\S+), peak (\d+)", output), strict=True)
    assert float(losses[-1]) < float(losses[0]) / 10
    assert len(peaks) == 4
    assert len(set(peaks)) == 1


def test_the_networks_gradients_match_numpy():
    make = runpy.run_path(EXAMPLES / "gelu_network.py")["Network"]
    network = make(inferpool.Pool(), np.random.default_rng(0))
    x, target = noise(17, 32), noise(17, 8)
    network.backpropagate(x, target)
    network.descend(0.1)  # so that the biases are not zero
    network.backpropagate(x, target)

    w1, b1, w2, b2 = (t.numpy() for t in (network.w1, network.b1, network.w2, network.b2))
    hidden = activate(x @ w1 + b1, "gelu")
    error = (hidden @ w2 + b2 - target) / len(x)
    back = error @ w2.T * gelu_slope(x @ w1 + b1)
    expected = (x.T @ back, back.sum(0), hidden.T @ error, error.sum(0))
    for gradient, right in zip(network.gradients, expected, strict=True):
        assert_close(gradient, right)


def test_the_c_program(tmp_path):
    assert output_of(build(EXAMPLES / "onednn_matmul.c", tmp_path / "matmul")).splitlines() == [
        *(f"{rows} rows: the last value is {2 * 3 * 64}" for rows in (1, 16, 256)),
        "4096 rows: too large for the block",
        "0 bytes are still live",
    ]
