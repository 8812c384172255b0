"""Notes for the report. They travel as marks, at depths that a program's own never reach."""

from __future__ import annotations

from inferpool._mark_core import begin_mark, end_mark

FIRST_NOTE_DEPTH = 251
MODEL_DEPTH, CALL_DEPTH, REQUEST_DEPTH, OPERATOR_DEPTH, LAYER_DEPTH = range(FIRST_NOTE_DEPTH, 256)


def note(text: str, depth: int) -> None:
    if number := begin_mark(text.encode(errors="backslashreplace"), depth):
        end_mark(number)


def note_request(size: float) -> None:
    """The thread's next mark is a request, which can wait for memory."""
    note(f"{size:.12g}", REQUEST_DEPTH)
