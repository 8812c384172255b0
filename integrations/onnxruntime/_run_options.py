"""Run options that ask to shrink the CPU arena, which fails for a session that has none.

Options can be neither copied nor listed, they may also serve sessions that do have an arena, and
`terminate` is set on them in mid-run. So each has a copy that follows every change but that one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from inferpool.integrations.onnxruntime._native import Method, entry_or_none, extension

_SHRINK = "memory.enable_memory_arena_shrinkage"


@dataclass
class _Record:
    copy: Any
    shrinks: bool = False
    has_adapter: bool = False


_records: WeakKeyDictionary[object, _Record] = WeakKeyDictionary()


def without_cpu_shrinkage(options: Any) -> Any:
    """What to give a session on the pool in place of `options`."""
    if record := _records.get(options):
        return record.copy if record.shrinks else options
    # Options that predate the hook have no copy, so they must be changed.
    devices = entry_or_none(options.get_run_config_entry, _SHRINK)
    if devices and devices != _without_cpu(devices):
        options.add_run_config_entry(_SHRINK, _without_cpu(devices))
    return options


def may_have_adapters(options: object) -> bool:
    return options not in _records or _records[options].has_adapter


def _without_cpu(devices: str) -> str:
    return ";".join(device for device in devices.split(";") if device.split(":")[0] != "cpu")


def construct(original: Method, options: object) -> None:
    original(options)
    copy = extension.RunOptions.__new__(extension.RunOptions)
    original(copy)
    _records[options] = _Record(copy)


def add_entry(original: Method, options: object, key: str, value: str) -> None:
    original(options, key, value)
    if record := _records.get(options):
        original(record.copy, key, _without_cpu(value) if key == _SHRINK else value)
        record.shrinks |= key == _SHRINK


def _change_both(original: Method, options: object, *arguments: object) -> None:
    original(options, *arguments)
    if record := _records.get(options):
        original(record.copy, *arguments)


def add_adapter(original: Method, options: object, adapter: object) -> None:
    _change_both(original, options, adapter)
    if record := _records.get(options):
        record.has_adapter = True


def set_attribute(original: Method, options: object, name: str, value: object) -> None:
    if hasattr(extension.RunOptions, name):
        _change_both(original, options, name, value)
    else:  # an attribute of a subclass
        original(options, name, value)
