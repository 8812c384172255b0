"""The ONNX Runtime hook: every new session takes its CPU tensors from the default pool."""

from __future__ import annotations

import os
from typing import Any

import numpy
from onnxruntime import OrtValue

from inferpool._errors import HookError
from inferpool.integrations._shims import shim_path
from inferpool.integrations.onnxruntime import _denormals, _native, _patches, _sessions, _sharing
from inferpool.integrations.onnxruntime._tiny_model import one_node_model

_LOG_ONLY_FATAL = 4


def install() -> None:
    if _native.version < (1, 17):
        raise HookError(f"it is version {_native.version_text}, and 1.17 or later is needed")
    if os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1":
        raise HookError("with ORT_LOAD_CONFIG_FROM_MODEL=1, sessions ignore their options")
    _patches.apply()
    _sharing.prepare()
    _native.enable()
    _sessions.enabled = True
    try:
        with _denormals.around_probes():
            # Parallel loops share out their work in one of two ways, each with its own code.
            _probe(dynamic_block_base=0)
            _probe(dynamic_block_base=1)
    except BaseException:
        uninstall()
        raise


def uninstall() -> None:
    _sessions.enabled = False
    _native.disable()


def exercise() -> object:
    return _run(one_node_model("Neg"), _options(), length=1 << 20)


def _probe(dynamic_block_base: int) -> None:
    """Run the shim's operator in a session that is made as any other is."""
    options = _options()
    options.register_custom_ops_library(shim_path("onnxruntime"))
    options.log_severity_level = _LOG_ONLY_FATAL
    options.add_session_config_entry("session.dynamic_block_base", str(dynamic_block_base))
    options.add_session_config_entry(_denormals.OPTION, "1")
    _run(one_node_model("Probe", "inferpool"), options, length=1)
    # The program's global pool may have one thread, and then no loop is ever shared.
    _native.check_probe(may_lack_threads=options.intra_op_num_threads == 0)


def _options() -> Any:
    options = _native.extension.SessionOptions()
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def _run(model: bytes, options: Any, length: int) -> object:
    _native.turn_telemetry_off()
    try:
        session = _native.extension.InferenceSession(options, model, False, False)
    except RuntimeError as error:
        if "use_per_session_threads" not in str(error):
            raise
        # The program has set up global thread pools, and every session must use them.
        options.use_per_session_threads = False
        options.intra_op_num_threads = 0
        session = _native.extension.InferenceSession(options, model, False, False)
    session.initialize_session(["CPUExecutionProvider"], [{}], set())
    x = OrtValue.ortvalue_from_numpy(numpy.ones(length, numpy.float32))
    # Old releases copy the outputs of a plain run out of the pool.
    return session.run_with_ort_values({"x": x._get_c_value()}, ["y"], None)
