"""Running tests of the ONNX Runtime hook in their own processes, and what they check there."""

import itertools
import queue
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnxruntime import OrtValue

import inferpool
from inferpool._ffi import lib
from support import run
from support.isolation import fresh_interpreter, isolated
from support.onnx_models import rows, two_branches

VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
SHRINK = "memory.enable_memory_arena_shrinkage"
NATIVE_TESTS = Path(__file__).parents[1] / "integrations/onnxruntime"
SHIM_SOURCES = Path(__file__).parents[2] / "integrations/onnxruntime/native"


def in_fresh_process(test):
    """Run the test in a child, which must end well and print nothing."""
    return isolated(test, fresh_interpreter, silent=True)


def since(*version):
    """Marks a test of something that older releases do not have."""
    return pytest.mark.skipif(version > VERSION, reason=f"new in ONNX Runtime {version}")


def build_library(source, folder):
    library = folder / "library.so"
    run(["c++", "-std=c++17", "-shared", "-fPIC", f"-I{SHIM_SOURCES}", source, "-o", library])
    return str(library)


def options_with(entries=None, **attributes):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # a failed run is logged as well as raised
    for name, value in ({"intra_op_num_threads": 2} | attributes).items():
        setattr(options, name, value)
    # Spinning workers starve each other on a small machine.
    quiet = {"session.intra_op.allow_spinning": "0", "session.inter_op.allow_spinning": "0"}
    for key, value in (quiet | (entries or {})).items():
        options.add_session_config_entry(key, value)
    return options


def new_session(options=None, model=None):
    return onnxruntime.InferenceSession(model or two_branches(), options or options_with())


def run_plainly(session, inputs, run_options=None):
    return session.run(None, inputs, run_options)[0]


def run_with_binding(session, inputs, run_options=None):
    binding = session.io_binding()
    for name, value in inputs.items():
        binding.bind_cpu_input(name, value)
    binding.bind_output("y")
    session.run_with_iobinding(binding, run_options)
    return binding.copy_outputs_to_cpu()[0]


def run_with_values(session, inputs, run_options=None):
    values = {name: OrtValue.ortvalue_from_numpy(value) for name, value in inputs.items()}
    return session.run_with_ort_values(None, values, run_options)[0].numpy().copy()


def run_in_background(session, inputs, run_options=None):
    answers = queue.Queue()

    def callback(outputs, _, error):
        answers.put(RuntimeError(error) if error else outputs[0].copy())

    session.run_async(None, inputs, callback, None, run_options)
    answer = answers.get(timeout=60)
    if isinstance(answer, Exception):
        raise answer
    return answer


WAYS_TO_RUN = (run_plainly, run_with_binding, run_with_values, run_in_background)


def live_bytes():
    return inferpool.stats().by_runtime.get("onnxruntime", 0)


def pooled_bytes_of(output):
    """Old releases return a copy of an output, and later ones a view."""
    return output.nbytes if VERSION >= (1, 19) else 0


def refuse_nth(nth, persist=False):
    lib.inferpool_private_refuse_nth(inferpool.default_pool()._handle, nth, persist)


def assert_same(result, expected):
    assert (result.shape, result.tobytes()) == (expected.shape, expected.tobytes())


def hook_after_a_reference_run():
    """Install the hook, and return what `two_branches` gave for `rows()` without it."""
    expected = np.array(run_plainly(new_session(), rows()))
    inferpool.install("onnxruntime")
    return expected


def uses_pool(session, expected, way=run_plainly, run_options=None):
    """Run `two_branches`, check the result, and tell whether its tensors were in the pool."""
    inferpool.reset_peak()
    before = inferpool.stats().live_bytes
    assert_same(way(session, rows(), run_options), expected)
    return inferpool.stats().peak_live_bytes - before >= 2 * expected.nbytes


def refuse_each_in_turn(action, expected):
    """Refuse each request of `action`, once and for good. Count how often it raised or finished."""
    outcomes = Counter()
    idle = live_bytes()
    for persist in (False, True):
        for nth in itertools.count(1):
            refusals = inferpool.stats().refusals
            refuse_nth(nth, persist)
            outcome = _outcome_of(action, expected)
            refuse_nth(0)
            _wait_for_live_bytes(idle)
            if inferpool.stats().refusals == refusals:
                break
            outcomes[outcome] += 1
            assert_same(action(), expected)
    inferpool.default_pool().check()
    return outcomes


def _outcome_of(action, expected):
    try:
        result = action()
    except Exception as error:
        if not inferpool.is_limit_error(error):
            raise
        return "raised"
    assert_same(result, expected)
    return "finished"


def _wait_for_live_bytes(count):
    """A background run frees its outputs only after the callback has returned."""
    deadline = time.monotonic() + 20
    while live_bytes() != count:
        assert time.monotonic() < deadline, f"{live_bytes() - count} bytes leaked"
        time.sleep(0.001)
