"""`mark`: naming a stretch of the program in the core's event log."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from inferpool._mark_core import begin_mark, end_mark

# A context variable, so that coroutines on one thread do not seem to nest.
_depth = ContextVar("inferpool_mark_depth", default=0)


@contextmanager
def mark(name: str) -> Iterator[None]:
    """Name a request in the profile. Marks nest, and do nothing while nothing is recorded."""
    depth = _depth.get()
    number = begin_mark(str(name).encode(errors="backslashreplace"), depth)
    if not number:
        yield
        return
    _depth.set(depth + 1)
    try:
        yield
    finally:
        _depth.set(depth)
        end_mark(number)
