"""A session's options: whether they allow sharing, what they add to the key, and copies of them."""

from __future__ import annotations

import os
from typing import Any

from inferpool.integrations.onnxruntime._native import extension
from inferpool.integrations.onnxruntime._records import of_options
from inferpool.integrations.onnxruntime._session_options import ADD_ENTRY, PROPERTIES
from inferpool.integrations.weights._errors import NotSharedError

# These change neither the graph nor the packing. All others are part of the key.
_UNKEYED_PROPERTIES = (
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "enable_profiling",
    "inter_op_num_threads",
    "intra_op_num_threads",
    "log_severity_level",
    "log_verbosity_level",
    "logid",
    "profile_file_prefix",
    "use_per_session_threads",
)
_UNKEYED_ENTRIES = (
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op.",
    "session.intra_op.",
    "session.intra_op_thread_affinities",
    "session.use_env_allocators",
)
_UNKEYED_VARIABLES = (
    "ORT_DISABLE_TELEMETRY",
    "ORT_INTER_OP_NUM_THREADS",
    "ORT_INTRA_OP_NUM_THREADS",
)
# Any other entry with these prefixes may write a file, read one, or change a graph a second time.
_RISKY_PREFIXES = ("session.", "ep.")
_KEYED_ENTRIES = (
    "session.allow_released_opsets_only",
    "session.disable_aot_function_inlining",
    "session.disable_double_qdq_remover",
    "session.disable_prepacking",
    "session.disable_qdq_constant_folding",
    "session.disable_quant_qdq",
    "session.enable_dq_matmulnbits_fusion",
    "session.enable_quant_qdq_cleanup",
    "session.graph_optimizations_loop_level",
    "session.qdq_matmulnbits_",
    "session.qdqisint8allowed",
    "session.set_denormal_as_zero",
    "session.strict_shape_type_inference",
    "session.use_device_allocator_for_initializers",
    "session.x64quantprecision",
)


class Options:
    """As they were at one moment, whatever another thread does to the program's."""

    def __init__(self, given: Any) -> None:
        given = given or extension.SessionOptions()
        calls = of_options(given).calls
        if calls is None:
            raise NotSharedError("its SessionOptions were made before the hook was installed")
        if others := [call.method for call in calls if call.arguments is None]:
            raise NotSharedError(f"its options use {others[0]}()")
        self.properties = {name: getattr(given, name) for name in PROPERTIES}
        if self.properties["optimized_model_filepath"]:
            raise NotSharedError("it has its own optimized_model_filepath")
        if self.properties["execution_order"] != extension.ExecutionOrder.DEFAULT:
            raise NotSharedError("it has its own execution_order, which a saved model would lose")
        replayable = [(method, arguments) for method, arguments in calls if arguments]
        self._overrides = [call for call in replayable if call[0] != ADD_ENTRY]
        pairs = (arguments for method, arguments in replayable if method == ADD_ENTRY)
        self.entries = {os.fsdecode(key): os.fsdecode(value) for key, value in pairs}
        for key, value in self.entries.items():
            is_known = key.startswith(_UNKEYED_ENTRIES + _KEYED_ENTRIES)
            is_known |= (key, value) == ("session.load_model_format", "ONNX")
            if key.startswith(_RISKY_PREFIXES) and not is_known:
                raise NotSharedError(f"its options have {key}={value}")

    def identity(self) -> list[object]:
        return [
            {
                name: str(of)
                for name, of in self.properties.items()
                if name not in _UNKEYED_PROPERTIES
            },
            {key: of for key, of in self.entries.items() if not key.startswith(_UNKEYED_ENTRIES)},
            [(method, str(name), int(size)) for method, (name, size) in self._overrides],
            {
                name: value
                for name, value in os.environ.items()
                if name.startswith(("ORT_", "MLAS_")) and name not in _UNKEYED_VARIABLES
            },
        ]

    def copy(self, entries: dict[str, str] | None = None, **properties: object) -> Any:
        options = extension.SessionOptions()
        for name, value in (self.properties | properties).items():
            if getattr(options, name) != value:
                setattr(options, name, value)
        for key, value in (self.entries | (entries or {})).items():
            options.add_session_config_entry(key, value)
        for method, arguments in self._overrides:
            getattr(options, method)(*arguments)
        return options
