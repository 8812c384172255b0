"""The shim's functions, and ONNX Runtime's extension module."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

from inferpool._errors import HookError
from inferpool.integrations._shims import load_shim

Method = Callable[..., Any]

# Every session, whichever Python class or library makes it, is made of this module's classes.
extension: Any = import_module("onnxruntime.capi._pybind_state")
version_text: str = import_module("onnxruntime").__version__
version = tuple(int(number) for number in re.findall(r"\d+", version_text)[:2])

_shim = load_shim("onnxruntime")
_shim.shim_flush_denormals.restype = ctypes.c_bool
_shim.shim_is_accelerator.restype = ctypes.c_bool
_shim.shim_reason_to_leave_alone.restype = ctypes.c_char_p


def entry_or_none(get_entry: Callable[[str], str], key: str) -> str | None:
    """An entry of session or run options, whose getters raise for one that is not set."""
    try:
        return get_entry(key)
    except RuntimeError:
        return None


def is_accelerator(provider: str) -> bool:
    return bool(_shim.shim_is_accelerator(provider.encode()))


def reason_to_leave_alone(options: Any, *, only_accelerators: bool = False) -> str | None:
    """Why a session stays off the pool, if it does. The rules are in native/policy.cpp."""
    keys = ("session.use_env_allocators", "session.disable_cpu_ep_fallback")
    entries = (entry_or_none(options.get_session_config_entry, key) for key in keys)
    values = (None if entry is None else entry.encode() for entry in entries)
    reason: bytes | None = _shim.shim_reason_to_leave_alone(*values, only_accelerators)
    return reason.decode() if reason else None


def turn_telemetry_off() -> None:
    """Call this before making a session that the program did not ask for.

    It stays off, since nothing tells whether the program had turned it off already.
    """
    extension.disable_telemetry_events()


def _call(name: str, *arguments: object) -> None:
    function = _shim[name]
    function.restype = ctypes.c_char_p
    if problem := function(*arguments):
        raise HookError(problem.decode(errors="replace"))


def enable() -> None:
    _call("shim_enable")


def disable() -> None:
    _shim.shim_disable()


def share(session: object, *, with_pool: bool) -> None:
    """Remove the shared CPU allocator from the session's environment, and perhaps put ours."""
    if version >= (1, 23):
        _call("shim_share", with_pool)
    else:
        # pybind11 keeps the address of the C++ object right behind Python's header.
        address = ctypes.c_void_p.from_address(id(session) + object.__basicsize__)
        _call("shim_share_through_session", with_pool, address)


def check_probe(*, may_lack_threads: bool) -> None:
    """Raise what the probe operator found wrong when it last ran on this thread."""
    _call("shim_take_probe_result", may_lack_threads)


def flush_denormals(flush: bool) -> bool:
    """Set whether this thread treats denormal numbers as zero; return whether it did before."""
    return bool(_shim.shim_flush_denormals(flush))
