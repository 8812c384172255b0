"""With both on, only what cannot be split goes to disk."""

import numpy as np

import inferpool
from support.hooked import in_new_process
from support.onnx_models import random_floats


def start(spill_folder):
    """Returns a splittable function, and a list of the rows and spilled bytes of its runs."""
    inferpool.install("numpy")
    inferpool.configure(limit="8MiB", spill=spill_folder)
    runs = []

    @inferpool.splittable
    def spread(x, labels=None):
        products = x[:, :, None] * x[:, None, :]
        runs.append((len(x), inferpool.stats().spilled_bytes))
        return products.max(axis=2)

    return spread, runs


def expected(x):
    return np.maximum(x * x.max(axis=1, keepdims=True), x * x.min(axis=1, keepdims=True))


@in_new_process
def test_a_batch_is_split_and_not_spilled(spill_folder):
    spread, runs = start(spill_folder)
    x = random_floats(32, 512)
    np.testing.assert_array_equal(spread(x), expected(x))
    assert inferpool.stats().splits == 1
    assert {spilled for _, spilled in runs} == {0}


@in_new_process
def test_rows_that_are_each_too_large_are_spilled_one_by_one(spill_folder):
    spread, runs = start(spill_folder)
    x = random_floats(4, 1600)
    np.testing.assert_array_equal(spread(x), expected(x))
    assert [(rows, spilled > 0) for rows, spilled in runs] == [(1, True)] * 4


@in_new_process
def test_a_batch_that_cannot_be_split_is_spilled_whole(spill_folder):
    spread, runs = start(spill_folder)
    x = random_floats(32, 512)
    np.testing.assert_array_equal(spread(x, labels=[0] * 32), expected(x))
    assert [(rows, spilled > 0) for rows, spilled in runs] == [(32, True)]
    assert inferpool.stats().too_large_refusals == 0
