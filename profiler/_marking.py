"""What the hooks write in marks for the report to read. It imports neither NumPy nor a runtime."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from weakref import finalize

from inferpool._core_settings import parse_switch, tidy
from inferpool._mark_core import begin_mark, end_mark, is_recording
from inferpool._mark_notes import CALL_DEPTH, LAYER_DEPTH, MODEL_DEPTH, OPERATOR_DEPTH, note

CALL_MARK = "torch call"
LAYERS_VARIABLE = "INFERPOOL_TRACE_LAYERS"
SPLITTABLE, GRADIENTS = "splittable", "gradients"
# A call with fewer rows is not worth splitting.
_FEWEST_ROWS_TO_SPLIT = 4


@dataclass
class _Model:
    size: int
    is_splittable: bool | None = None


# By identity, since a model may refuse to be hashed.
_models: dict[int, _Model] = {}


def note_call(
    model: object,
    shapes: Iterable[tuple[int, ...]],
    identify: Callable[[], tuple[int, int]],
    cut: Callable[[], object],
    has_gradients: bool = False,
) -> None:
    """The thread's next mark is a call of `model`. The two functions are slow, and are called once.

    `identify` gives the size of its weights, and a number that its copies have in common.
    `cut` raises unless the call could be split.
    """
    if (known := _models.get(id(model))) is None:
        size, fingerprint = identify()
        known = _models[id(model)] = _Model(size)
        note(f"+{size} {fingerprint:x}", MODEL_DEPTH)
        finalize(model, _note_dropped, id(model), f"-{size} {fingerprint:x}").atexit = False
    words = [str(known.size)]
    if has_gradients:
        words.append(GRADIENTS)
    elif any(shape and shape[0] >= _FEWEST_ROWS_TO_SPLIT for shape in shapes):
        if known.is_splittable is None:
            known.is_splittable = _succeeds(cut)
        words += [SPLITTABLE] * known.is_splittable
    note(" ".join(words), CALL_DEPTH)


def _succeeds(action: Callable[[], object]) -> bool:
    try:
        action()
    except Exception:  # whatever is wrong with a call is for the call to report
        return False
    return True


def _note_dropped(identity: int, text: str) -> None:
    _models.pop(identity, None)
    note(text, MODEL_DEPTH)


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
