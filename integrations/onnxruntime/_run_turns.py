"""Under a limit, each synchronous run is a request."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from inferpool._errors import is_limit_error
from inferpool._model_serials import serial_of
from inferpool._turn import Turn
from inferpool.integrations.onnxruntime._native import extension

_NAME = b"onnxruntime run"
_SEQUENCES = (list, tuple)

# A run that is turned away fails with the type that the latest refused run had.
_refusal_type: type[Exception] = extension.Fail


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
    is_terminated = None if options is None else partial(getattr, options, "terminate", False)
    turn = Turn(
        _NAME, hash((serial_of(session), names)), 0, may_rerun, inputs, _refusal_type, is_terminated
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
