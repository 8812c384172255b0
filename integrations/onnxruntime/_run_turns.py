"""Under a limit, each synchronous run is a request."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from inferpool._errors import is_limit_error
from inferpool._model_serials import serial_of
from inferpool._turn import Turn
from inferpool.integrations.onnxruntime._native import extension
from inferpool.integrations.onnxruntime._patching import Method, wrap_method

_NAME = b"onnxruntime run"
_SEQUENCES = (list, tuple)

# Options and sessions known to have no custom operator, whose effects a rerun would repeat.
# Options that were made before the hook may have been given some unseen.
_repeatable: WeakSet[object] = WeakSet()
# A run that is turned away fails with the type that the latest refused run had.
_refusal_type: type[Exception] = extension.Fail


def patch() -> None:
    wrap_method(extension.SessionOptions, "__init__", _construct_options)
    wrap_method(extension.SessionOptions, "register_custom_ops_library", _register_operators)
    wrap_method(extension, "get_default_session_options", _default_options)
    wrap_method(extension.InferenceSession, "__init__", _construct_session)


def run_in_turn(
    run: Callable[[], Any],
    session: object,
    inputs: object,
    outputs: object,
    options: Any,
    may_rerun: bool,
) -> Any:
    """`outputs` are the names asked for, which decide how much of the graph's work is kept."""
    global _refusal_type
    names = repr(outputs) if isinstance(outputs, _SEQUENCES) else None
    rerun = may_rerun and session in _repeatable
    is_terminated = None if options is None else partial(getattr, options, "terminate", False)
    turn = Turn(
        _NAME, hash((serial_of(session), names)), 0, rerun, inputs, _refusal_type, is_terminated
    )
    try:
        while True:
            with turn:
                try:
                    return run()
                except Exception as error:
                    if type(error).__module__ == extension.Fail.__module__ and is_limit_error(
                        error
                    ):
                        _refusal_type = type(error)
                    raise
    except BaseException:
        turn.drop()
        raise


def _construct_options(original: Method, options: object) -> None:
    original(options)
    _repeatable.add(options)


def _default_options(original: Method) -> object:
    options = original()
    _repeatable.add(options)
    return options


def _register_operators(original: Method, options: object, *arguments: Any, **named: Any) -> Any:
    _repeatable.discard(options)
    return original(options, *arguments, **named)


def _construct_session(
    original: Method, session: object, options: object, *rest: Any, **named: Any
) -> None:
    original(session, options, *rest, **named)
    if isinstance(options, extension.SessionOptions) and options in _repeatable:
        _repeatable.add(session)
