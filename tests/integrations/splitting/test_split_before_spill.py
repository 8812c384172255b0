"""Only what cannot be split goes to disk. Under one number, splitting also comes before waiting."""

import uuid

import numpy as np
import psutil

import inferpool
from inferpool._admission import estimate
from inferpool._request_core import free_part_of
from support import MIB
from support.admission import Held, in_background, teach
from support.hooked import in_new_process
from support.onnx_models import random_floats


def one_number_with_room(mebibytes):
    margin = 16
    held = psutil.Process().memory_full_info().pss
    return {"memory": held + (margin + mebibytes) * MIB, "group": uuid.uuid4().hex}


def start(spill_folder, limits=None):
    """Returns a splittable function, and a list of the rows and spilled bytes of its runs."""
    inferpool.install("numpy")
    inferpool.configure(**limits or {"limit": "8MiB"}, spill=spill_folder)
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


@in_new_process
def test_one_number_splits_what_it_can_and_spills_the_rest(spill_folder):
    spread, runs = start(spill_folder, one_number_with_room(32))
    x = random_floats(96, 512)
    np.testing.assert_array_equal(spread(x), expected(x))
    assert (inferpool.stats().splits, {spilled for _, spilled in runs}) == (1, {0})
    np.testing.assert_array_equal(spread(x, labels=[0] * 96), expected(x))
    assert runs[-1][0] == 96
    assert runs[-1][1] >= 96 * MIB


@in_new_process
def test_one_number_splits_a_call_that_would_wait_and_no_other():
    spread, runs = start("off", one_number_with_room(96))
    x = random_floats(56, 512)
    teach(large=48, small=1)
    for name, mebibytes, splits in [("small", 1, 0), ("large", 48, 1), ("small", 1, 1)]:
        other = Held(name, mebibytes)
        np.testing.assert_array_equal(spread(x), expected(x))
        assert inferpool.stats().splits == splits
        other.end()
    assert max(rows for rows, _ in runs[1:-1]) <= 24
    assert inferpool.stats().refusals == 0


@in_new_process
def test_a_piece_of_a_new_size_reserves_its_rows_worth_and_no_guess():
    inferpool.install("numpy")
    inferpool.configure(limit="64MiB", split="16MiB")
    free = []

    @inferpool.splittable
    def spread(x):
        free.append(in_background(free_part_of, estimate(0, ()).room).result())
        return (x[:, :, None] * x[:, None, :]).max(axis=2)

    spread(random_floats(48, 512))
    assert min(free[1:]) >= 36 * MIB  # the first run is of two rows, to measure them
