"""Sending each new session to the weight store, if there is one."""

from __future__ import annotations

from importlib import import_module
from mmap import mmap
from typing import Any

import onnxruntime

from inferpool.integrations.onnxruntime import _option_history, _sessions
from inferpool.integrations.onnxruntime._patching import Method, wrap_method
from inferpool.integrations.weights._choice import chosen_folder

_is_seeded = False


def patch() -> None:
    _option_history.patch()
    wrap_method(onnxruntime.InferenceSession, "_create_inference_session", _create)
    wrap_method(onnxruntime, "set_seed", _note_seed)
    onnxruntime.InferenceSession._model_bytes = property(_get_bytes, _set_bytes, _delete_bytes)
    if chosen_folder():  # which settles a relative path now
        import_module(f"{__package__}._shared_session")


def _create(original: Method, owner: Any, *arguments: Any, **named: Any) -> None:
    given = owner._sess_options
    history = _option_history.calls.get(given) if given else ()
    is_shared = False
    if _sessions.enabled and (folder := chosen_folder()):
        from inferpool.integrations.onnxruntime._shared_session import SharedSession

        session = SharedSession(owner, lambda: original(owner, *arguments, **named))
        is_shared = session.load(folder, _is_seeded, arguments, named)
    if not is_shared:
        original(owner, *arguments, **named)
    if history is not None:  # for a session that is made from `get_session_options()`
        _option_history.calls[owner._sess_options] = history


def _note_seed(original: Method, *arguments: Any, **named: Any) -> Any:
    global _is_seeded
    _is_seeded = True
    return original(*arguments, **named)


def _get_bytes(owner: object) -> Any:
    """A session keeps its bytes for life. A shared one keeps a mapping, which costs nothing."""
    if "_model_bytes" not in vars(owner):
        raise AttributeError("_model_bytes")
    kept = vars(owner)["_model_bytes"]
    return kept[:] if isinstance(kept, mmap) else kept


def _set_bytes(owner: object, value: object) -> None:
    vars(owner)["_model_bytes"] = value


def _delete_bytes(owner: object) -> None:
    vars(owner).pop("_model_bytes", None)
