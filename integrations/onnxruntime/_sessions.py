"""Putting each new session on the pool."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import onnxruntime

from inferpool._ffi import lib
from inferpool._pool import default_pool
from inferpool.integrations import _notices
from inferpool.integrations.onnxruntime import _denormals, _exemptions, _native
from inferpool.integrations.onnxruntime._patching import Method, entry_or_none, wrap_method
from inferpool.integrations.onnxruntime._session_options import (
    USE_SHARED,
    as_the_program_set_them,
    asking_for_the_pool,
)

_ONLY_ACCELERATORS = (
    "it asks only for accelerators; to pool the nodes that they leave to the CPU, "
    "add CPUExecutionProvider to its providers"
)

enabled = False
# The extension's sessions that have the pool's allocator, which they keep for life.
pooled: weakref.WeakSet[object] = weakref.WeakSet()

_lock = threading.RLock()
_initializing = 0
# The extension's session copies its options before it is told its providers.
_for_accelerator = ContextVar("inferpool_session_for_accelerator", default=False)


def patch() -> None:
    wrap_method(onnxruntime.InferenceSession, "_create_inference_session", _create)
    session = _native.extension.InferenceSession
    wrap_method(session, "__init__", _construct)
    wrap_method(session, "initialize_session", _initialize)
    if package := getattr(_native.extension, "ModelPackageComponentContext", None):
        wrap_method(package, "_create_session", _create_from_package)
    os.register_at_fork(after_in_child=_forget_other_threads)


def _forget_other_threads() -> None:
    global _lock, _initializing
    _lock, _initializing = threading.RLock(), 0


def _create(original: Method, owner: Any, providers: Any, *rest: Any, **named: Any) -> None:
    available = _native.extension.get_available_providers()
    if not enabled or not _exemptions.asks_only_for_accelerators(providers, available):
        original(owner, providers, *rest, **named)
        return
    without_session = dict(vars(owner))
    token = _for_accelerator.set(True)
    try:
        original(owner, providers, *rest, **named)
    finally:
        _for_accelerator.reset(token)
    started = owner.get_providers()
    if _exemptions.has_accelerator(started):
        _say_left_alone(_ONLY_ACCELERATORS)
        return
    # All the work is the CPU's after all. The first session goes before the second loads.
    vars(owner).clear()
    vars(owner).update(without_session)
    original(owner, started, None, *rest[1:], **named)


def _construct(original: Method, session: Any, options: Any, *rest: Any, **named: Any) -> None:
    if not isinstance(options, _native.extension.SessionOptions):
        original(session, options, *rest, **named)
    elif _for_accelerator.get() or not _wants_the_pool(options):
        with as_the_program_set_them(options):
            original(session, options, *rest, **named)
    else:
        lib.inferpool_private_model_loading(default_pool()._handle)
        with asking_for_the_pool(options):
            original(session, options, *rest, **named)
        if entry_or_none(session.session_options.get_session_config_entry, USE_SHARED) == "1":
            _adopt(session)
        else:
            _warn_of_miss("takes its options from the model (ORT_LOAD_CONFIG_FROM_MODEL)")
    _denormals.session_made(session)


def _initialize(original: Method, session: object, *rest: Any, **named: Any) -> None:
    if session in pooled:
        with _pool_on_offer(session):
            original(session, *rest, **named)
    else:
        original(session, *rest, **named)


def _create_from_package(original: Method, component: object, sess_options: Any = None) -> Any:
    if not isinstance(sess_options, _native.extension.SessionOptions):
        if enabled and sess_options is None:
            # Options of ours would replace those that the package holds.
            _warn_of_miss("comes from a model package and was given no SessionOptions")
        return original(component, sess_options)
    if not _wants_the_pool(sess_options):
        with as_the_program_set_them(sess_options):
            return original(component, sess_options)
    with asking_for_the_pool(sess_options), _pool_on_offer(None):
        session = original(component, sess_options)
    _adopt(session)
    return session


def _wants_the_pool(options: Any) -> bool:
    if enabled and (reason := _exemptions.reason_in(options)):
        _say_left_alone(reason)
        return False
    return enabled


def _adopt(session: object) -> None:
    pooled.add(session)
    # This runs after the session's destructor, which leaves its weights free in libc's heap.
    dropped = lib.inferpool_private_model_dropped
    weakref.finalize(session, dropped, default_pool()._handle).atexit = False


def _warn_of_miss(reason: str) -> None:
    _notices.warn_of_miss(f"inferpool: this ONNX Runtime session {reason}")


def _say_left_alone(reason: str) -> None:
    _notices.print_verbose_line(f"an ONNX Runtime session is left alone: {reason}")


@contextmanager
def _pool_on_offer(session: object) -> Iterator[None]:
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
