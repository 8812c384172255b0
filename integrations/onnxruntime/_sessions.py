"""Putting each new session on the pool.

The public InferenceSession calls `create`, which makes the extension's session in two steps:
`construct` copies the options and reads the model, and `initialize` picks providers and allocators.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from inferpool._ffi import lib
from inferpool._pool import default_pool
from inferpool.integrations import _notices
from inferpool.integrations.onnxruntime import _denormals, _native, _operators, _sharing, _splitting
from inferpool.integrations.onnxruntime._native import Method, entry_or_none, extension
from inferpool.integrations.onnxruntime._records import SessionRecord, of_options, sessions
from inferpool.integrations.onnxruntime._session_options import (
    USE_SHARED,
    as_the_program_set_them,
    asking_for_the_pool,
)

enabled = False

_lock = threading.RLock()
_initializing = 0
# Tells `construct` what only `create` can see, since providers are passed to `initialize`.
_is_for_accelerators = ContextVar("inferpool_session_is_for_accelerators", default=False)


def create(original: Method, owner: Any, *arguments: Any, **named: Any) -> None:
    given, path, status = owner._sess_options, owner._model_path, None
    if path:
        with suppress(OSError, ValueError):  # for ONNX Runtime to report
            path = os.fsdecode(path)
            path = path if path.startswith("/") else f"{os.getcwd()}/{path}"
            status = os.stat(path)
    load_time = time.time()
    load = partial(_load, original, owner, *arguments, **named)
    if not (enabled and _sharing.load_from_store(owner, load, *arguments, **named)):
        load()
    record = sessions.setdefault(owner._sess, SessionRecord())
    record.model_path, record.model_status, record.owner = path, status, weakref.ref(owner)
    record.overrides_the_model = bool(given) and of_options(given).overrides_the_model
    _splitting.read_graph_if_fresh(record, load_time)
    # The program may make another session from `get_session_options()`.
    of_options(owner._sess_options).calls = of_options(given).calls if given else ()


def _load(original: Method, owner: Any, providers: Any, *rest: Any, **named: Any) -> None:
    options = owner._sess_options or extension.SessionOptions()
    reason = enabled and _reason_from_providers(options, providers)
    if not reason:
        original(owner, providers, *rest, **named)
        return
    without_session = dict(vars(owner))
    token = _is_for_accelerators.set(True)
    try:
        original(owner, providers, *rest, **named)
    finally:
        _is_for_accelerators.reset(token)
    started = owner.get_providers()
    if any(map(_native.is_accelerator, started)):
        _say_left_alone(reason)
        return
    # No accelerator started, so load it again on the pool. Drop the first session before that.
    vars(owner).clear()
    vars(owner).update(without_session)
    original(owner, started, None, *rest[1:], **named)


def _reason_from_providers(options: Any, providers: object) -> str | None:
    """Why its providers keep a session off the pool. None if they do not, or its options do.

    `providers` is the program's argument, which ONNX Runtime has yet to check.
    """
    if not isinstance(options, extension.SessionOptions) or _native.reason_to_leave_alone(options):
        return None
    listed = providers if isinstance(providers, Sequence) else ()
    names = [each[0] if isinstance(each, tuple) and each else each for each in listed]
    available = extension.get_available_providers()
    usable = [name for name in names if name in available] or of_options(options).providers
    only_accelerators = bool(usable) and all(map(_native.is_accelerator, usable))
    return _native.reason_to_leave_alone(options, only_accelerators=only_accelerators)


def construct(original: Method, session: Any, options: Any, *rest: Any, **named: Any) -> None:
    if not isinstance(options, extension.SessionOptions):
        original(session, options, *rest, **named)  # raises the runtime's own TypeError
        return
    record = SessionRecord(may_have_custom_operators=of_options(options).may_have_custom_operators)
    wants_the_pool = not _is_for_accelerators.get() and _wants_the_pool(options)
    if wants_the_pool:
        lib.inferpool_private_model_loading(default_pool()._handle)
    adapted = asking_for_the_pool if wants_the_pool else as_the_program_set_them
    try:
        with adapted(options), _operators.profiling(session, record, options):
            original(session, options, *rest, **named)
        sessions[session] = record
        shown = session.session_options.get_session_config_entry
        if wants_the_pool and entry_or_none(shown, USE_SHARED) == "1":
            _note_pooled(session)
    finally:
        if wants_the_pool and not record.is_pooled:  # otherwise `initialize` ends the load
            lib.inferpool_private_model_loaded(default_pool()._handle)
    _denormals.apply_if_first(session)
    if wants_the_pool and not record.is_pooled:
        _warn_of_miss("takes its options from the model (ORT_LOAD_CONFIG_FROM_MODEL)")


def initialize(original: Method, session: object, *rest: Any, **named: Any) -> None:
    if session in sessions and sessions[session].is_pooled:
        with _pool_registered(session):
            original(session, *rest, **named)
    else:
        original(session, *rest, **named)


def create_from_package(original: Method, component: object, sess_options: Any = None) -> Any:
    if not isinstance(sess_options, extension.SessionOptions):
        if enabled and sess_options is None:
            # Options of ours would replace those that the package holds.
            _warn_of_miss("comes from a model package and was given no SessionOptions")
        return original(component, sess_options)
    if not _wants_the_pool(sess_options):
        with as_the_program_set_them(sess_options):
            return original(component, sess_options)
    lib.inferpool_private_model_loading(default_pool()._handle)
    with asking_for_the_pool(sess_options), _pool_registered(None):
        session = original(component, sess_options)
    _note_pooled(session)
    return session


def _wants_the_pool(options: Any) -> bool:
    if enabled and (reason := _native.reason_to_leave_alone(options)):
        _say_left_alone(reason)
        return False
    return enabled


def _note_pooled(session: object) -> None:
    sessions.setdefault(session, SessionRecord()).is_pooled = True
    # This runs after the session's destructor, which leaves its weights free in libc's heap.
    dropped = lib.inferpool_private_model_dropped
    weakref.finalize(session, dropped, default_pool()._handle).atexit = False


def _warn_of_miss(reason: str) -> None:
    _notices.warn_of_miss(f"inferpool: this ONNX Runtime session {reason}")


def _say_left_alone(reason: str) -> None:
    _notices.print_verbose_line(f"an ONNX Runtime session is left alone: {reason}")


@contextmanager
def _pool_registered(session: object) -> Iterator[None]:
    """Make the pool the environment's shared allocator while a session picks its own.

    Left there, it would clash with one that the program registers, or be displaced by it.
    """
    global _initializing
    with _lock:
        if not _initializing:
            _native.share(session, with_pool=True)
        _initializing += 1
    try:
        yield
    finally:
        with _lock:
            _initializing -= 1
            if not _initializing:
                _native.share(session, with_pool=False)
        # The weights have been repacked into the pool, and their originals freed.
        lib.inferpool_private_model_loaded(default_pool()._handle)


def _forget_other_threads() -> None:
    global _lock, _initializing
    _lock, _initializing = threading.RLock(), 0


os.register_at_fork(after_in_child=_forget_other_threads)
