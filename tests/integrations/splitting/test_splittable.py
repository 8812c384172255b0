"""`inferpool.splittable` on functions of NumPy arrays."""

import asyncio
from collections import namedtuple

import numpy as np
import pytest

import inferpool
from support import MIB
from support.admission import is_too_large
from support.hooked import error_of, in_new_process
from support.onnx_models import random_floats

X = random_floats(64, 512)
Pair = namedtuple("Pair", "first second")


def spread(x, scale=1):
    """Takes 1 MiB for each row."""
    return (x[:, :, None] * x[:, None, :]).max(axis=2) * scale


def start(**settings):
    inferpool.install("numpy")
    inferpool.configure(**settings)


@in_new_process
def test_a_function_is_split_only_when_it_must_be():
    whole, split = spread(X, 2), inferpool.splittable(spread)
    assert split.__name__ == "spread"
    for settings, splits in ({}, 0), ({"limit": "128MiB"}, 0), ({"limit": "16MiB"}, 1):
        start(**settings)
        np.testing.assert_array_equal(split(X, scale=2), whole, strict=True)
        assert inferpool.stats().splits == splits


@in_new_process
def test_a_size_splits_a_first_call_that_needs_more_and_no_other():
    whole = spread(X)
    start(split="8MiB")
    np.testing.assert_array_equal(inferpool.splittable(spread)(X[:6]), whole[:6])
    assert inferpool.stats().splits == 0
    np.testing.assert_array_equal(inferpool.splittable(spread)(X), whole)
    assert inferpool.stats().splits == 1
    assert inferpool.stats().peak_live_bytes < 9 * MIB


@in_new_process
def test_containers_keep_their_form():
    class Model:
        @inferpool.splittable
        def predict(self, batch, *, shift):
            y = spread(batch["x"][0]) + shift
            return {"pair": Pair(y, None), "list": [y.argmax(axis=1), batch["names"]]}

    batch = {"x": (X,), "names": np.array([str(n) for n in range(64)], object)}
    whole = Model().predict(batch, shift=X[:1])
    start(limit="16MiB")
    found = Model().predict(batch, shift=X[:1])
    assert (inferpool.stats().splits, type(found["pair"])) == (1, Pair)
    np.testing.assert_equal(found, whole)


@in_new_process
def test_a_call_that_breaks_the_rule_runs_whole():
    calls = {
        "differ in length": (lambda x, w: spread(x) @ w, X, random_floats(512, 4)),
        "given a list": (lambda x, n: spread(x) * np.array(n)[:, None], X, [*range(64)]),
        "given a MaskedArray": (lambda x, m: spread(x) + m.data, X, np.ma.array(X)),
        "one row for each row": (lambda x: spread(x).sum(axis=0), X),
        "differ in type or shape": (lambda x: spread(x)[:, : len(x)], X),
    }
    for why, (function, *arguments) in calls.items():
        start(limit=None, split="16MiB")
        found = inferpool.splittable(function)(*arguments)
        np.testing.assert_array_equal(found, function(*arguments))
        start(limit="24MiB", split="auto")
        error = error_of(inferpool.splittable(function), *arguments)
        assert is_too_large(error)
        assert why in "".join([str(error), *getattr(error, "__notes__", ())])
    assert (inferpool.stats().splits, inferpool.stats().too_large_refusals) == (0, len(calls))


@in_new_process
def test_an_error_is_the_whole_calls():
    @inferpool.splittable
    def checked(x):
        if (bad := np.flatnonzero(x[:, 0] == X[40, 0])).size:
            raise ValueError(f"row {bad[0]} is bad")
        return spread(x)

    start(split="8MiB")
    assert str(error_of(checked, X)) == "row 40 is bad"


def test_only_what_can_be_split_is_taken():
    async def later(x):
        return x

    for wrong in (later, lambda x: (yield x), dict, 3):
        with pytest.raises(TypeError, match="plain function or a PyTorch module"):
            inferpool.splittable(wrong)


@in_new_process
def test_a_failure_on_another_thread_counts_once_with_the_request_around_it():
    start(limit="512KiB")

    async def serve():
        async with inferpool.request("outer"):
            await asyncio.to_thread(inferpool.splittable(spread), X)

    assert is_too_large(error_of(asyncio.run, serve()))
    assert inferpool.stats().too_large_refusals == 1


@in_new_process
def test_a_function_that_was_split_does_not_wait_for_the_programs_own_results():
    start(limit="16MiB")
    split = inferpool.splittable(spread)
    split(X)
    with inferpool.request("earlier"):
        kept = np.ones(9 * MIB, "uint8")
    np.testing.assert_array_equal(split(X[:10]), np.concatenate([spread(x[None]) for x in X[:10]]))
    assert (inferpool.stats().splits, kept[0]) == (2, 1)
    assert inferpool.stats().waited_seconds < 1
