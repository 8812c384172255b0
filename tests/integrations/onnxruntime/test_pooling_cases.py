"""The Python hook pools the same sessions as the C++ hook."""

import contextlib
import io

import onnxruntime
from onnxruntime.capi import _pybind_state as extension

import inferpool
from support.onnx_models import two_branches
from support.onnx_sessions import (
    SHRINK,
    hook_after_a_reference_run,
    in_fresh_process,
    options_with,
    uses_pool,
)
from support.pooling_cases import CASES

ACCELERATORS = ["TensorrtExecutionProvider", "CUDAExecutionProvider"]


def pretend_that_accelerators_start():
    """They take no node, so the CPU runs the model."""
    available, initialize = (
        extension.get_available_providers(),
        extension.InferenceSession.initialize_session,
    )
    asked = []

    def initialize_on_the_cpu(session, providers, options, disabled):
        asked[:] = providers
        initialize(session, ["CPUExecutionProvider"], [{}], disabled)

    extension.get_available_providers = lambda: ACCELERATORS + available
    extension.register_tensorrt_plugins_as_custom_ops = lambda *arguments: None
    extension.InferenceSession.initialize_session = initialize_on_the_cpu
    extension.InferenceSession.get_providers = lambda session: list(asked)


@in_fresh_process
def test_each_case():
    pretend_that_accelerators_start()
    expected = hook_after_a_reference_run()
    inferpool.configure(verbose=True)
    shrinking = onnxruntime.RunOptions()
    shrinking.add_run_config_entry(SHRINK, "cpu:0")
    for name, (providers, entries, reason) in CASES.items():
        names = [f"{provider}ExecutionProvider" for provider in providers]
        with contextlib.redirect_stderr(io.StringIO()) as said:
            session = onnxruntime.InferenceSession(two_branches(), options_with(entries), names)
        assert reason in said.getvalue() if reason else not said.getvalue(), name
        assert uses_pool(session, expected, run_options=shrinking) == (not reason), name
    inferpool.configure(verbose=False)
