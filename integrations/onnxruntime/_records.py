"""What the hook knows of each session and each SessionOptions. Neither can be asked for it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary


class Call(NamedTuple):
    method: str
    arguments: tuple[Any, ...] | None  # None unless the call can be replayed on a copy


@dataclass
class OptionsRecord:
    # The methods that the program has called. None if the options predate the hook.
    calls: tuple[Call, ...] | None = None
    providers: tuple[str, ...] = ()
    # Whether `session.use_env_allocators` was set by the hook, not by the program.
    has_hooks_entry: bool = False
    # Held while a session copies the options, since the hook changes them for that moment.
    lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def may_have_custom_operators(self) -> bool:
        return self.calls is None or Call("register_custom_ops_library", None) in self.calls

    @property
    def overrides_the_model(self) -> bool:
        methods = (call.method for call in self.calls or ())
        return any("initializer" in name or "dimension_override" in name for name in methods)


@dataclass
class SessionRecord:
    # A pooled session keeps the pool's allocator for life.
    is_pooled: bool = False
    # A custom operator may have side effects, so its run must not be repeated.
    may_have_custom_operators: bool = True
    # Whether its options replace initializers or fix dimensions, which the file does not show.
    overrides_the_model: bool = False
    # The absolute path that the program gave, also if the session was loaded from the weight store,
    # and that file's status just before the load. The file may have been replaced since.
    model_path: str | None = None
    model_status: os.stat_result | None = None
    # The model without its weights, once a split has been wanted, or why it cannot be read.
    graph: Any = None
    # A weak reference to the public InferenceSession, if there is one.
    owner: Callable[[], Any] = lambda: None
    # Removes the folder of the operators' profile, which the first run reads.
    remove_profile: Callable[[], object] | None = None

    @property
    def model(self) -> str | bytes | None:
        """A path, or the bytes for as long as the public InferenceSession keeps them."""
        return self.model_path or getattr(self.owner(), "_model_bytes", None)


# By the extension's session, which is the `_sess` of a public one. None for one before the hook.
sessions: WeakKeyDictionary[object, SessionRecord] = WeakKeyDictionary()
_options: WeakKeyDictionary[object, OptionsRecord] = WeakKeyDictionary()


def of_options(options: object) -> OptionsRecord:
    return _options.setdefault(options, OptionsRecord())


def _renew_locks() -> None:
    for record in _options.values():
        record.lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)
