"""Telling a refusal by the pool from NumPy's other MemoryErrors, none of which has its text."""

from __future__ import annotations

import ctypes
import math
import sys
from functools import cache, wraps
from types import TracebackType
from typing import Any

from inferpool._errors import add_refusal_recognizer, set_verdict
from inferpool._refusal_text import says_busy
from inferpool.integrations.numpy._internals import numpy_core_module, shim


def _restore_dtype_reference(dtype: object) -> None:
    """NumPy 1 releases the dtype twice when `empty_like` fails, and crashes some time later."""
    if sys.modules["numpy"].__version__.startswith("1."):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dtype))


def _label_new_instances(error_type: Any) -> None:
    """NumPy makes this exception for a new array, on the thread whose allocation failed."""
    initialize = error_type.__init__

    @wraps(initialize)
    def initialize_and_label(error: Any, *args: object, **kwargs: object) -> None:
        initialize(error, *args, **kwargs)
        refusal = shim.claim_refusal(math.prod(error.shape) * error.dtype.itemsize)
        if refusal is not None:
            set_verdict(error, busy=says_busy(refusal), details=refusal)
            _restore_dtype_reference(error.dtype)

    error_type.__init__ = initialize_and_label


def _last_python_entry(entry: TracebackType | None) -> TracebackType | None:
    """Cython adds entries for frames that never ran, and so were not current at the failure."""
    last = None
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.endswith((".pyx", ".pxd", ".pxi")):
            last = entry
        entry = entry.tb_next
    return last


def _refusal_at_origin(error: BaseException) -> str | None:
    """Resizing, parsing and unpickling raise a bare MemoryError: only its origin tells."""
    if type(error) is not MemoryError or not (origin := _last_python_entry(error.__traceback__)):
        return None
    message: str | None = shim.refused_at(origin.tb_frame, origin.tb_frame.f_code, origin.tb_lineno)
    return message


@cache
def recognize_refusals() -> None:
    error_type = getattr(numpy_core_module("_exceptions"), "_ArrayMemoryError", None)
    if error_type is not None:
        _label_new_instances(error_type)
    add_refusal_recognizer(_refusal_at_origin)
