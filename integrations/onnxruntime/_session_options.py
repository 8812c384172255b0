"""Changing a program's SessionOptions for one session only.

Python can neither copy options nor remove an entry from them. So the entry that the hook adds
stays, but reads as absent, and is switched off before it could change another session.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import onnxruntime

from inferpool.integrations.onnxruntime._native import extension
from inferpool.integrations.onnxruntime._patching import Method, entry_or_none, wrap_method

USE_SHARED = "session.use_env_allocators"

_SHARING_CALLS = (
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "register_execution_provider_library",
)

_get_entry = extension.SessionOptions.get_session_config_entry
_add_entry = extension.SessionOptions.add_session_config_entry

_with_our_entry: WeakSet[object] = WeakSet()
# One each, so that sessions with different options load side by side.
_locks: WeakKeyDictionary[object, threading.RLock] = WeakKeyDictionary()
_program_shares_allocators = False


def patch() -> None:
    wrap_method(extension.SessionOptions, "get_session_config_entry", _get_programs_entry)
    wrap_method(extension.SessionOptions, "add_session_config_entry", _add_programs_entry)
    for name in _SHARING_CALLS:
        wrap_method(onnxruntime, name, _note_sharing)
    os.register_at_fork(after_in_child=_locks.clear)


@contextmanager
def asking_for_the_pool(options: Any) -> Iterator[None]:
    """Around the making of a session, which copies its options."""
    with _lock_of(options):
        if entry_or_none(options.get_session_config_entry, USE_SHARED) is None:
            _with_our_entry.add(options)
        _set_use_shared(options, "1")
        # A pattern asks for all of a run's tensors as one block, which is more than is ever live.
        patterns, options.enable_mem_pattern = options.enable_mem_pattern, False
        try:
            yield
        finally:
            options.enable_mem_pattern = patterns


@contextmanager
def as_the_program_set_them(options: Any) -> Iterator[None]:
    """Around the making of a session that does not use the pool."""
    if options not in _locks and options not in _with_our_entry:
        yield
        return
    with _lock_of(options):
        # Not always, since ONNX Runtime logs each overwrite, and the entry is otherwise idle.
        if options in _with_our_entry and _program_shares_allocators:
            _set_use_shared(options, "0")
        yield


def _lock_of(options: object) -> threading.RLock:
    return _locks.setdefault(options, threading.RLock())


def _set_use_shared(options: object, value: str) -> None:
    if entry_or_none(lambda key: _get_entry(options, key), USE_SHARED) != value:
        _add_entry(options, USE_SHARED, value)


def _get_programs_entry(original: Method, options: object, key: str) -> Any:
    is_ours = key == USE_SHARED and options in _with_our_entry
    return original(extension.SessionOptions() if is_ours else options, key)


def _add_programs_entry(original: Method, options: object, key: str, value: str) -> None:
    if key == USE_SHARED and options in _with_our_entry:
        _set_use_shared(options, value)
        _with_our_entry.discard(options)
    else:
        original(options, key, value)


def _note_sharing(original: Method, *arguments: Any, **named: Any) -> Any:
    global _program_shares_allocators
    _program_shares_allocators = True
    return original(*arguments, **named)
