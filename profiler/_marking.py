"""What the hooks write in marks for the report to read. It imports neither NumPy nor a runtime."""

from __future__ import annotations

import os
from functools import cache

from inferpool._core_settings import parse_switch, tidy
from inferpool._mark_core import begin_mark, end_mark, is_recording
from inferpool._mark_notes import LAYER_DEPTH, OPERATOR_DEPTH, note

CALL_MARK = "torch call"
LAYERS_VARIABLE = "INFERPOOL_TRACE_LAYERS"


def are_layers_marked() -> bool:
    return _are_layers_wanted() and is_recording()


@cache
def _are_layers_wanted() -> bool:
    return bool(parse_switch(tidy(os.environ.get(LAYERS_VARIABLE, ""))))


class LayerMark:
    def __init__(self, name: str) -> None:
        self._name = name.encode(errors="backslashreplace")

    def __enter__(self) -> None:
        self._number = begin_mark(self._name, LAYER_DEPTH)

    def __exit__(self, *outcome: object) -> None:
        if self._number:
            end_mark(self._number)


def note_operator(name: str, unix_ns: int) -> None:
    """Record that an operator began at `unix_ns` on this thread."""
    note(f"{unix_ns} {name}", OPERATOR_DEPTH)
