"""Putting each new session on the pool."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from inferpool._ffi import lib
from inferpool._pool import default_pool
from inferpool.integrations.onnxruntime import _denormals, _native
from inferpool.integrations.onnxruntime._patching import Method, entry_or_none, wrap_method

_USE_SHARED = "session.use_env_allocators"

enabled = False
# The extension's sessions that have the pool's allocator, which they keep for life.
pooled: weakref.WeakSet[object] = weakref.WeakSet()

_lock = threading.RLock()
_initializing = 0


def patch() -> None:
    session = _native.extension.InferenceSession
    wrap_method(session, "__init__", _construct)
    wrap_method(session, "initialize_session", _initialize)
    if package := getattr(_native.extension, "ModelPackageComponentContext", None):
        wrap_method(package, "_create_session", _create_from_package)
    os.register_at_fork(after_in_child=_forget_other_threads)


def _forget_other_threads() -> None:
    global _lock, _initializing
    _lock, _initializing = threading.RLock(), 0


def _construct(original: Method, session: Any, options: Any, *rest: Any, **named: Any) -> None:
    if enabled and isinstance(options, _native.extension.SessionOptions):
        with _asking_for_the_pool(options):
            original(session, options, *rest, **named)
        if entry_or_none(session.session_options.get_session_config_entry, _USE_SHARED) == "1":
            _adopt(session)
        else:
            _warn_of_miss("takes its options from the model (ORT_LOAD_CONFIG_FROM_MODEL)")
    else:
        original(session, options, *rest, **named)
    _denormals.session_made(session)


def _initialize(original: Method, session: object, *rest: Any, **named: Any) -> None:
    if session in pooled:
        with _pool_on_offer(session):
            original(session, *rest, **named)
    else:
        original(session, *rest, **named)


def _create_from_package(original: Method, component: object, sess_options: Any = None) -> Any:
    if not enabled:
        return original(component, sess_options)
    if sess_options is None:
        # Options of ours would replace those that the package holds.
        _warn_of_miss("comes from a model package and was given no SessionOptions")
        return original(component, sess_options)
    with _asking_for_the_pool(sess_options), _pool_on_offer(None):
        session = original(component, sess_options)
    _adopt(session)
    return session


def _adopt(session: object) -> None:
    pooled.add(session)
    # This runs after the session's destructor, which leaves its weights free in libc's heap.
    dropped = lib.inferpool_private_model_dropped
    weakref.finalize(session, dropped, default_pool()._handle).atexit = False


def _warn_of_miss(reason: str) -> None:
    message = f"inferpool: this ONNX Runtime session {reason}; it runs on its own allocator"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


@contextmanager
def _asking_for_the_pool(options: Any) -> Iterator[None]:
    """Change the caller's options while a session copies them, since Python cannot."""
    with _lock:
        # An entry cannot be removed. This one is idle whenever no allocator is on offer.
        if entry_or_none(options.get_session_config_entry, _USE_SHARED) != "1":
            options.add_session_config_entry(_USE_SHARED, "1")
        # A pattern asks for all of a run's tensors as one block, which is more than is ever live.
        patterns, options.enable_mem_pattern = options.enable_mem_pattern, False
        try:
            yield
        finally:
            options.enable_mem_pattern = patterns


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
