"""Recording what a program does to its SessionOptions, and changing them for one session only.

Python can neither copy options nor remove an entry from them. So the entry that the hook adds
stays, but reads as absent, and is switched off before it could change another session.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from inferpool.integrations.onnxruntime._native import Method, entry_or_none, extension
from inferpool.integrations.onnxruntime._records import Call, of_options

USE_SHARED = "session.use_env_allocators"
ADD_ENTRY = "add_session_config_entry"

_MEMBERS = {name: of for name, of in vars(extension.SessionOptions).items() if name[0] != "_"}
PROPERTIES = tuple(name for name, member in _MEMBERS.items() if isinstance(member, property))
# Found by listing, so that a method of a later release is not overlooked.
SETTERS = tuple(
    name for name in _MEMBERS if name not in PROPERTIES and not name.startswith(("get_", "has_"))
)
_REPLAYABLE = (
    ADD_ENTRY,
    "add_free_dimension_override_by_denotation",
    "add_free_dimension_override_by_name",
)

_unpatched_get_entry = extension.SessionOptions.get_session_config_entry
_unpatched_add_entry = extension.SessionOptions.add_session_config_entry

_program_shares_allocators = False


def construct(original: Method, options: object) -> None:
    original(options)
    of_options(options).calls = ()


def get_default(original: Method) -> object:
    options = original()
    of_options(options).calls = ()
    return options


def get_entry(original: Method, options: object, key: str) -> Any:
    is_hidden = key == USE_SHARED and of_options(options).has_hooks_entry
    return original(extension.SessionOptions() if is_hidden else options, key)


def change(name: str, original: Method, options: object, *arguments: Any, **named: Any) -> Any:
    record, result = of_options(options), None
    if name == ADD_ENTRY and arguments[:1] == (USE_SHARED,) and record.has_hooks_entry:
        _set_use_shared(options, *arguments[1:])
        record.has_hooks_entry = False
    else:
        result = original(options, *arguments, **named)
    if name == "add_provider":
        record.providers += arguments[:1]
    elif name == "add_provider_for_devices":
        record.providers += tuple(device.ep_name for device in arguments[0])
    if record.calls is not None:
        record.calls += (Call(name, arguments if name in _REPLAYABLE else None),)
    return result


def register_allocator(original: Method, *arguments: Any, **named: Any) -> Any:
    global _program_shares_allocators
    _program_shares_allocators = True
    return original(*arguments, **named)


@contextmanager
def asking_for_the_pool(options: Any) -> Iterator[None]:
    """Around the construction of a pooled session, which copies its options."""
    record = of_options(options)
    with record.lock:
        if entry_or_none(options.get_session_config_entry, USE_SHARED) is None:
            record.has_hooks_entry = True
        _set_use_shared(options, "1")
        # A pattern asks for all of a run's tensors as one block, which is more than is ever live.
        patterns, options.enable_mem_pattern = options.enable_mem_pattern, False
        try:
            yield
        finally:
            options.enable_mem_pattern = patterns


@contextmanager
def as_the_program_set_them(options: Any) -> Iterator[None]:
    """Around the construction of a session that does not use the pool."""
    record = of_options(options)
    with record.lock:
        # ONNX Runtime logs each overwrite, and with no shared allocator the entry has no effect.
        if record.has_hooks_entry and _program_shares_allocators:
            _set_use_shared(options, "0")
        yield


def _set_use_shared(options: object, value: str) -> None:
    if entry_or_none(partial(_unpatched_get_entry, options), USE_SHARED) != value:
        _unpatched_add_entry(options, USE_SHARED, value)
