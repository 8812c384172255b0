import gc
import io
import pickle
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import inferpool
from inferpool import is_limit_error
from support import MIB
from support.hooked import (
    error_of,
    errors_when_each_request_is_refused,
    held_by,
    in_new_process,
    in_pool,
)

MORE_THAN_ANY_SYSTEM_HAS = 1 << 60


@in_new_process
def test_a_refusal_is_numpys_usual_error_and_the_next_call_works():
    usual = error_of(np.empty, MORE_THAN_ANY_SYSTEM_HAS, np.uint8)
    inferpool.configure(limit="16MiB")
    inferpool.install("numpy")
    for make in (np.empty, np.zeros):
        error = error_of(make, 32 * MIB, np.uint8)
        assert type(error) is type(usual)
        assert str(error).startswith("Unable to allocate 32.0 MiB")
        assert error.__notes__[0].startswith("inferpool: refused ")
        assert is_limit_error(error)
        assert is_limit_error(pickle.loads(pickle.dumps(error)))
        assert in_pool(make(8 * MIB, np.uint8))
    assert not is_limit_error(usual)


@in_new_process
def test_the_hook_holds_at_a_limit_too_small_for_its_proof():
    inferpool.configure(limit=1)
    inferpool.install("numpy")
    assert is_limit_error(error_of(np.ones, MIB))
    assert np.ones(100).sum() == 100


@in_new_process
def test_a_refusal_costs_the_dtype_no_reference():
    model, dtype = np.empty(MIB), np.dtype(">f8")
    kept = [dtype] * 10
    references = sys.getrefcount(dtype)
    inferpool.configure(limit=1)
    inferpool.install("numpy")
    assert is_limit_error(error_of(np.empty_like, model, kept[0]))
    gc.collect()
    assert sys.getrefcount(dtype) >= references


@in_new_process
def test_a_refused_resize_leaves_the_array_intact():
    inferpool.configure(limit="16MiB")
    inferpool.install("numpy")
    for length in (10, MIB // 8):
        array = np.arange(length)
        assert is_limit_error(error_of(array.resize, 32 * MIB, refcheck=False))
        assert np.array_equal(array, np.arange(length))


@in_new_process
def test_each_error_keeps_its_verdict_later_and_on_other_threads():
    inferpool.install("numpy")
    array = np.ones(MIB, np.uint8)
    requests = [
        lambda: np.empty(MORE_THAN_ANY_SYSTEM_HAS, np.uint8),
        lambda: array.resize(MORE_THAN_ANY_SYSTEM_HAS, refcheck=False),
    ]
    with ThreadPoolExecutor(1) as thread:
        inferpool.configure(limit="16MiB")
        refusals = [thread.submit(request).exception() for request in requests]
        others = [thread.submit(lambda: bytearray(MORE_THAN_ANY_SYSTEM_HAS)).exception()]
        for _ in range(2000):
            error_of(np.empty, 32 * MIB)
        inferpool.configure(limit=None)
        others += [thread.submit(request).exception() for request in requests]
        inferpool.uninstall()
        others += [thread.submit(request).exception() for request in requests]
    assert all(isinstance(error, MemoryError) for error in refusals + others)
    assert all(map(is_limit_error, refusals))
    assert not any(map(is_limit_error, [*others, MemoryError()]))


@in_new_process
def test_calls_that_numpy_cannot_fail_safely_overdraw():
    numbers = np.random.default_rng(0).normal(size=(9000, 2))
    operations = [
        lambda table: table.sort(axis=0),
        lambda table: table.sort(axis=0, kind="stable"),
        lambda table: table.partition(5, axis=0),
        lambda table: table[:, 0].put([1], 7),
        lambda table: np.putmask(table[:, 0], numbers[:, 1] > 0, 7),
    ]
    cases = [(op, numbers.astype(dtype)) for op in operations for dtype in ("f8", ">f8", object)]
    inferpool.install("numpy")
    for operation, table in cases:
        inferpool.configure(limit=None)
        expected = table.copy()
        operation(expected)
        inferpool.configure(limit=1)
        operation(table)
        assert table.tolist() == expected.tolist()
    assert inferpool.stats().refusals >= len(cases)
    # Other copies of the same column are refused as ever.
    for copy in (np.copy, np.ascontiguousarray, np.argsort, np.argmax, np.empty_like):
        assert is_limit_error(error_of(copy, numbers[:, 0]))


@in_new_process
def test_any_request_of_an_operation_may_be_refused():
    matrix = np.random.default_rng(0).normal(size=(150, 150))
    text = " ".join(["1"] * 20_000)
    pickled = pickle.dumps(matrix.astype(">f8"), protocol=2)
    operations = [
        lambda: np.clip(matrix * 2 + matrix.T, 0, 1).astype(np.float32),
        lambda: np.concatenate([matrix, matrix])[::2].copy(),
        lambda: matrix[matrix > -9],
        lambda: np.unique(matrix, return_inverse=True),
        lambda: np.sort(matrix.ravel().astype(">f8")),
        lambda: np.argsort(matrix.ravel().astype(">f8")),
        lambda: np.argpartition(matrix.ravel().astype(">f8"), 5),
        lambda: np.argsort(matrix.astype(object).ravel()[::2]),
        lambda: np.percentile(matrix.reshape(-1, 2), [5, 50], axis=0),
        lambda: np.einsum("ij,jk", matrix, matrix),
        lambda: np.linalg.svd(matrix),
        lambda: np.fft.fft2(matrix),
        lambda: np.random.default_rng(0).normal(size=20_000),
        lambda: np.fromiter(iter(range(20_000)), float),
        lambda: np.fromstring(text, sep=" "),
        lambda: np.loadtxt(io.StringIO(text.replace(" ", "\n"))),
        lambda: pickle.loads(pickled),
    ]
    inferpool.install("numpy")
    for operation in operations:
        expected = pickle.dumps(operation())
        errors = list(errors_when_each_request_is_refused(operation))
        assert errors
        for error in errors:
            assert isinstance(error, MemoryError), traceback.format_exception(error)
            assert is_limit_error(error), traceback.format_exception(error)
        assert pickle.dumps(operation()) == expected
    del errors, error
    assert held_by("numpy") == 0
