"""A refusal anywhere is an error that the caller gets, and the process goes on unharmed."""

import onnxruntime
import pytest

import inferpool
from inferpool._ffi import lib
from inferpool._native import text_of
from support import MIB, onnx_models
from support.onnx_models import rows
from support.onnx_sessions import (
    WAYS_TO_RUN,
    hook_after_a_reference_run,
    in_fresh_process,
    new_session,
    options_with,
    refuse_each_in_turn,
    run_in_background,
    run_plainly,
    since,
    uses_pool,
)


@pytest.mark.parametrize("mode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"])
@in_fresh_process
def test_each_allocation_of_a_run(mode):
    expected = hook_after_a_reference_run()
    mode = getattr(onnxruntime.ExecutionMode, mode)
    session = new_session(options_with(execution_mode=mode, inter_op_num_threads=2))
    for way in WAYS_TO_RUN:
        outcomes = refuse_each_in_turn(lambda way=way: way(session, rows()), expected)
        assert outcomes["raised"] >= 8
        assert outcomes["finished"] == 0


@in_fresh_process
def test_each_allocation_of_making_a_session():
    expected = hook_after_a_reference_run()
    for entries in (
        {},
        {"session.use_device_allocator_for_initializers": "1"},
        {"session.prepack.enable_parallel": "1"},
    ):
        options = options_with(entries)
        outcomes = refuse_each_in_turn(
            lambda o=options: run_plainly(new_session(o), rows()), expected
        )
        assert outcomes.total() >= 14  # the run's own and three weights, each in two ways
        assert options.enable_mem_pattern


@since(1, 20)
@in_fresh_process
def test_each_allocation_of_an_operator_that_allocates_on_workers():
    model, inputs = onnx_models.half_precision_attention()
    expected = run_plainly(new_session(model=model), inputs)
    inferpool.install("onnxruntime")
    session = new_session(options_with(intra_op_num_threads=3), model)
    for way in (run_plainly, run_in_background):
        outcomes = refuse_each_in_turn(lambda way=way: way(session, inputs), expected)
        assert outcomes["raised"] > 0
        assert outcomes["finished"] > 0


@in_fresh_process
def test_an_oversized_request_at_a_real_limit():
    expected = hook_after_a_reference_run()
    inferpool.configure(limit="8MiB", split="off")
    session = new_session()
    oversized = rows(16 * MIB // (4 * onnx_models.WIDTH))
    for way in WAYS_TO_RUN:
        with pytest.raises(Exception, match=r"refused .*live.*INFERPOOL_LIMIT") as caught:
            way(session, oversized)
        assert inferpool.is_limit_error(caught.value)
        if way is not run_in_background:
            assert text_of(lib.inferpool_last_error()) in str(caught.value)
        assert uses_pool(session, expected, way)
    assert inferpool.stats().refusals == len(WAYS_TO_RUN)  # nothing was tried again


@in_fresh_process
def test_a_repeated_shape_needs_no_more_than_the_first_time():
    inferpool.install("onnxruntime")
    session = new_session()
    counts = []
    for _ in range(3):
        inferpool.reset_peak()
        before = inferpool.stats().allocations
        run_plainly(session, rows())
        counts.append((inferpool.stats().peak_live_bytes, inferpool.stats().allocations - before))
    assert counts == [counts[0]] * 3
