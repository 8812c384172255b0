"""`mark`: naming a stretch of the program in the core's event log."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import Any

from inferpool._mark_core import begin_mark, end_mark

# A context variable, so that coroutines on one thread do not seem to nest.
_depth = ContextVar("inferpool_mark_depth", default=0)


class _Mark(ContextDecorator):
    """A class, since a generator costs several times as much."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _recreate_cm(self) -> _Mark:
        """Each call of a decorated function gets its own."""
        return _Mark(self._name)

    def __enter__(self) -> None:
        self._outer = _depth.get()
        self._number = begin_mark(str(self._name).encode(errors="backslashreplace"), self._outer)
        if self._number:
            _depth.set(self._outer + 1)

    def __exit__(self, *outcome: object) -> None:
        if self._number:
            _depth.set(self._outer)
            end_mark(self._number)


def mark(name: str) -> _Mark:
    """Name a stretch of work in the profile. Marks nest, and do nothing without a recording."""
    return _Mark(name)


def call_in_innermost_mark(name: bytes, call: Callable[[], Any]) -> Any:
    """A cheaper `mark` for a call that makes no marks itself, such as a model's run."""
    number = begin_mark(name, _depth.get())
    try:
        return call()
    finally:
        if number:
            end_mark(number)
