"""Every function of ONNX Runtime that the hook wraps. Each has one wrapper."""

from __future__ import annotations

from functools import cache, partial, wraps
from typing import Any

import onnxruntime

from inferpool.integrations.onnxruntime import (
    _run_methods,
    _run_options,
    _session_options,
    _sessions,
    _sharing,
)
from inferpool.integrations.onnxruntime._native import Method, extension

_PATCHES: dict[object, dict[str, Method]] = {
    onnxruntime: {
        "create_and_register_allocator": _session_options.register_allocator,
        "create_and_register_allocator_v2": _session_options.register_allocator,
        "register_execution_provider_library": _session_options.register_allocator,
        "set_seed": _sharing.set_seed,
    },
    extension: {
        "get_default_session_options": _session_options.get_default,
        "set_seed": _sharing.set_seed,
    },
    extension.SessionOptions: {
        "__init__": _session_options.construct,
        "get_session_config_entry": _session_options.get_entry,
        **{name: partial(_session_options.change, name) for name in _session_options.SETTERS},
    },
    onnxruntime.InferenceSession: {"_create_inference_session": _sessions.create},
    extension.InferenceSession: {
        "__init__": _sessions.construct,
        "initialize_session": _sessions.initialize,
        **{name: partial(_run_methods.run, of) for name, of in _run_methods.SIGNATURES.items()},
    },
    getattr(extension, "ModelPackageComponentContext", None): {
        "_create_session": _sessions.create_from_package,
    },
    extension.RunOptions: {
        "__init__": _run_options.construct,
        "__setattr__": _run_options.set_attribute,
        "add_active_adapter": _run_options.add_adapter,
        "add_run_config_entry": _run_options.add_entry,
    },
    extension.SessionIOBinding: {
        "bind_input": _run_methods.bind_input,
        "bind_ortvalue_input": _run_methods.bind_input,
        "clear_binding_inputs": _run_methods.clear_inputs,
    },
}


@cache
def apply() -> None:
    """The patches are never removed: what was made under the hook needs them for life."""
    for owner, wrappers in _PATCHES.items():
        for name, wrapper in wrappers.items():
            if original := getattr(owner, name, None):  # older releases lack some
                setattr(owner, name, _wrapped(original, wrapper))


def _wrapped(original: Method, wrapper: Method) -> Method:
    @wraps(original)
    def method(*arguments: Any, **named: Any) -> Any:
        return wrapper(original, *arguments, **named)

    return method
