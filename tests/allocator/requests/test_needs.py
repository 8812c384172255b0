"""What is learned of a request's need, and how that carries over to other sizes."""

from functools import partial

import numpy as np
import pytest

import inferpool
from inferpool._admission import estimate, run_request
from support import MIB
from support.admission import is_too_large, take
from support.hooked import error_of, in_new_process

KIND = 1


def inputs_of(length):
    return np.broadcast_to(np.uint8(0), (1, length))


def call(length, mib):
    run_request(partial(take, mib), b"model", KIND, inputs_of(length))


def expected_mib(length):
    return estimate(KIND, inputs_of(length)).need / MIB


@in_new_process
def test_a_refused_call_bounds_larger_ones_and_says_nothing_of_smaller_ones():
    inferpool.configure(limit="100MiB")
    call(100, 20)
    call(200, 40)
    assert is_too_large(error_of(call, 8000, 101))
    assert expected_mib(150) == pytest.approx(31.5, rel=0.02)
    assert estimate(KIND, inputs_of(7000)).least == 40 * MIB
    assert estimate(KIND, inputs_of(8100)).least == 101 * MIB


@in_new_process
def test_a_measurement_replaces_a_bound():
    inferpool.configure(limit="100MiB")
    assert is_too_large(error_of(call, 100, 101))
    call(100, 40)
    assert expected_mib(100) == pytest.approx(42)


@in_new_process
def test_frequent_small_calls_do_not_push_out_what_is_known_of_large_ones():
    inferpool.configure(limit="100MiB")
    for length in (*range(20, 60), 1000, 2000, 4000, *[*range(20, 60)] * 3):
        call(length, length / 100 if length < 100 else (length / 1000) ** 2 * 4)
    assert expected_mib(2000) == pytest.approx(16.8, rel=0.02)


@in_new_process
def test_a_block_that_only_the_calls_own_inputs_keep_out_is_too_large_at_once():
    inferpool.configure(limit="100MiB")
    inputs = take(20).numpy()
    error = error_of(run_request, partial(take, 90), b"model", KIND, inputs)
    assert is_too_large(error)
    assert inferpool.stats().waited_ns == 0
