"""A program's own library of operators, which also allocates inside a parallel loop."""

import pytest

import inferpool
from support.onnx_models import one_operator, random_floats
from support.onnx_sessions import (
    NATIVE_TESTS,
    build_library,
    in_fresh_process,
    new_session,
    options_with,
    refuse_each_in_turn,
    run_in_background,
    run_plainly,
)


@pytest.fixture
def library(tmp_path):
    return build_library(NATIVE_TESTS / "operators.cpp", tmp_path)


@in_fresh_process
def test_refusals_in_a_loop_let_the_run_finish(library):
    inferpool.install("onnxruntime")
    inputs = {"x": random_floats(64)}
    for entries in ({}, {"session.dynamic_block_base": "4"}):
        for way, threads in ((run_plainly, 2), (run_in_background, 3)):
            options = options_with(entries, intra_op_num_threads=threads)
            options.register_custom_ops_library(library)
            session = new_session(options, one_operator("Double", "tests"))
            outcomes = refuse_each_in_turn(lambda w=way, s=session: w(s, inputs), 2 * inputs["x"])
            # The output is outside the loop, and each thread's scratch inside.
            assert outcomes == {"raised": 2, "finished": 4}
