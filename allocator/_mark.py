"""`mark`: naming a stretch of the program in the core's event log."""

from __future__ import annotations

from contextlib import ContextDecorator
from contextvars import ContextVar

from inferpool._mark_core import begin_mark, end_mark

# A context variable, so that coroutines on one thread do not seem to nest.
_depth = ContextVar("inferpool_mark_depth", default=0)


class _Mark(ContextDecorator):
    """A class, since a generator costs several times as much, and every run of a model has one."""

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
    """Name a request in the profile. Marks nest, and do nothing while nothing is recorded."""
    return _Mark(name)
