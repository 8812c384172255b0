"""Run options under the hook, and what the profiler sees of runs."""

import numpy as np
import onnxruntime
import pytest

import inferpool
from inferpool._mark_notes import FIRST_NOTE_DEPTH
from inferpool.integrations.onnxruntime._runs import shapes_of
from inferpool.profiler._reader import read_profile
from support import run_python
from support.onnx_models import WIDTH, rows
from support.onnx_sessions import (
    SHRINK,
    WAYS_TO_RUN,
    hook_after_a_reference_run,
    in_fresh_process,
    new_session,
    options_with,
    run_plainly,
    uses_pool,
)


def shrinking(devices="cpu:0"):
    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    options.add_run_config_entry(SHRINK, devices)
    return options


@in_fresh_process
def test_the_arena_shrinkage_option():
    early_options = shrinking()
    without_arena = new_session(options_with(enable_cpu_mem_arena=False))
    expected = hook_after_a_reference_run()
    session = new_session()
    options = shrinking()
    for way in WAYS_TO_RUN:
        assert uses_pool(session, expected, way, options)
        assert uses_pool(session, expected, way, onnxruntime.RunOptions())
    assert uses_pool(session, expected, run_options=shrinking("cpu"))
    assert options.get_run_config_entry(SHRINK) == "cpu:0"

    # Errors show that the entry still reaches other sessions, and other devices.
    with pytest.raises(Exception, match="arena"):
        run_plainly(without_arena, rows(), options)
    with pytest.raises(Exception, match="gpu:0"):
        run_plainly(session, rows(), shrinking("cpu:0;gpu:0"))

    options.terminate = True
    with pytest.raises(Exception, match="terminate flag"):
        run_plainly(session, rows(), options)
    options.terminate = False

    onnxruntime.set_default_logger_severity(3)  # it warns when an entry is overwritten
    assert uses_pool(session, expected, run_options=early_options)
    inferpool.uninstall()
    assert not uses_pool(session, expected, run_options=shrinking())


@in_fresh_process
def test_a_profile_marks_each_synchronous_run(tmp_path):
    inferpool.install("onnxruntime")
    session = new_session()
    by_address, x = session.io_binding(), rows(9)["x"]
    by_address.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    by_address.bind_output("y")

    with inferpool.profile(tmp_path / "run.ipool"):
        for count, way in enumerate(WAYS_TO_RUN, 1):
            way(session, rows(count))
        session.run_with_iobinding(by_address)
        by_address.clear_binding_inputs()
        with pytest.raises(Exception, match=r"[Mm]issing|feed"):
            session.run_with_iobinding(by_address)
        inferpool.uninstall()
        run_plainly(session, rows())
    profile = read_profile(tmp_path / "run.ipool")
    shaped = [f"onnxruntime run x={count}x{WIDTH}" for count in (1, 2, 3, 9)]
    marks, is_run = profile.marks, profile.marks.depth < FIRST_NOTE_DEPTH
    assert list(np.array(profile.names_of(marks))[is_run]) == [*shaped, "onnxruntime run"]
    assert list((marks.end > marks.begin)[is_run]) == [True] * 4 + [False]


def test_inputs_without_a_shape_are_left_out():
    inputs = {"scalar": np.float32(1), "sequence": [np.ones(2)], "map": {1: 2.0}, "absent": None}
    assert shapes_of(inputs) == {"scalar": ()}


def test_marking_imports_no_runtime():
    run_python("""
        import sys, inferpool.integrations.onnxruntime._runs
        assert "onnxruntime" not in sys.modules
    """)
