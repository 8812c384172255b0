"""Run options that ask to shrink the CPU arena, which fails for a session that has none.

Options can be neither copied nor listed, they may also serve sessions that do have an arena, and
`terminate` is set on them in mid-run. So each has a twin that follows every change but that one.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from inferpool.integrations.onnxruntime._native import extension
from inferpool.integrations.onnxruntime._patching import Method, entry_or_none, wrap_method

_SHRINK = "memory.enable_memory_arena_shrinkage"

_twins: WeakKeyDictionary[object, Any] = WeakKeyDictionary()
_shrinking: WeakSet[object] = WeakSet()


def patch() -> None:
    wrap_method(extension.RunOptions, "__init__", _construct)
    wrap_method(extension.RunOptions, "add_run_config_entry", _add_entry)
    wrap_method(extension.RunOptions, "add_active_adapter", _change_both)
    wrap_method(extension.RunOptions, "__setattr__", _set_attribute)


def without_cpu_shrinkage(options: Any) -> Any:
    """What to give a session on the pool in place of `options`."""
    if options in _twins:
        return _twins[options] if options in _shrinking else options
    # Made before the hook, so there is no twin, and no way but to change it.
    devices = entry_or_none(options.get_run_config_entry, _SHRINK)
    if devices and devices != _without_cpu(devices):
        options.add_run_config_entry(_SHRINK, _without_cpu(devices))
    return options


def _without_cpu(devices: str) -> str:
    return ";".join(device for device in devices.split(";") if device.split(":")[0] != "cpu")


def _construct(original: Method, options: object) -> None:
    original(options)
    twin = extension.RunOptions.__new__(extension.RunOptions)
    original(twin)
    _twins[options] = twin


def _add_entry(original: Method, options: object, key: str, value: str) -> None:
    original(options, key, value)
    if options in _twins:
        if key == _SHRINK:
            _shrinking.add(options)
            value = _without_cpu(value)
        original(_twins[options], key, value)


def _change_both(original: Method, options: object, *arguments: object) -> None:
    original(options, *arguments)
    if options in _twins:
        original(_twins[options], *arguments)


def _set_attribute(original: Method, options: object, name: str, value: object) -> None:
    if hasattr(extension.RunOptions, name):
        _change_both(original, options, name, value)
    else:  # a subclass's own
        original(options, name, value)
