"""Under a limit, each synchronous run is a request, or one for each piece."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from inferpool._errors import is_limit_error
from inferpool._per_model import serial_of
from inferpool.integrations.onnxruntime._native import extension
from inferpool.integrations.splitting._batch import Batch
from inferpool.integrations.splitting._pieces import run_or_split

_NAME = b"onnxruntime run"
_SEQUENCES = (list, tuple)

# A run whose wait times out fails with the type that the latest refused run had.
_refusal_type: type[Exception] = extension.Fail


def run_as_request(
    run: Callable[[Any], Any],
    cut: Callable[[Any], Batch],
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
    try:
        kind = hash((serial_of(session), names))
        return run_or_split(run, cut, _NAME, kind, inputs, may_rerun, _refusal_type, is_terminated)
    except Exception as error:
        if type(error).__module__ == extension.Fail.__module__ and is_limit_error(error):
            _refusal_type = type(error)
        raise
