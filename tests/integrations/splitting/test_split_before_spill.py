"""Only what cannot be split goes to disk. Under one number, splitting also comes before waiting."""

import uuid

import numpy as np
import psutil

import inferpool
from inferpool._request_core import room_is_contested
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
def test_one_number_splits_a_large_call_only_beside_another():
    spread, runs = start("off", one_number_with_room(96))
    x = random_floats(56, 512)
    teach(large=48, small=1)
    for name, mebibytes, splits in [("small", 1, 0), ("large", 48, 1), ("small", 1, 1)]:
        other = Held(name, mebibytes)
        np.testing.assert_array_equal(spread(x), expected(x))
        assert inferpool.stats().splits == splits
        other.end()
    assert max(rows for rows, _ in runs[2:-1]) <= 24  # after two rows, and the whole call
    assert inferpool.stats().refusals == 0


def rows_and_whether_others_see_them_as_large(x):
    runs = []

    @inferpool.splittable
    def spread(x):
        runs.append((len(x), in_background(room_is_contested).result()))
        return (x[:, :, None] * x[:, None, :]).max(axis=2)

    np.testing.assert_array_equal(spread(x), expected(x))
    assert runs[0][0] == 2  # to measure them
    return runs[1:]


@in_new_process
def test_a_piece_of_a_new_size_reserves_its_rows_worth_and_no_guess():
    start("off", {"limit": "64MiB", "split": "7MiB"})
    assert rows_and_whether_others_see_them_as_large(random_floats(48, 512)) == [(6, False)] * 8


@in_new_process
def test_under_one_number_so_does_a_whole_call():
    start("off", one_number_with_room(128))
    assert rows_and_whether_others_see_them_as_large(random_floats(10, 512)) == [(10, False)]
