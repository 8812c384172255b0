"""Requests inside generators, which a server may suspend, move between threads or abandon."""

from __future__ import annotations

import gc
import os
import threading
from contextvars import ContextVar
from time import monotonic, sleep

from inferpool._request_core import RequestHandle, any_request_waits

_POLL_SECONDS = 1.0
# Collections take one part in this many of the time at most.
_COLLECTION_SHARE = 50
# With nobody waiting, an abandoned generator is looked for after so many polls.
_UNHURRIED_POLLS = 60


class _Detacher:
    """Only a context holds this. Starlette drops the context after each step of a generator, and
    the thread goes on to other work, which must not be counted for the request."""

    def __init__(self, handle: RequestHandle, outer: _Detacher | None) -> None:
        self.handle, self._outer = handle, outer

    def __del__(self) -> None:
        self.handle.detach()


_detacher: ContextVar[_Detacher | None] = ContextVar("inferpool_stream", default=None)
_open: set[RequestHandle] = set()
_has_collector = threading.Lock()


def note_start(handle: RequestHandle) -> None:
    outer = _detacher.get()
    _detacher.set(_Detacher(handle, outer if outer and outer.handle in _open else None))
    _open.add(handle)
    if _has_collector.acquire(blocking=False):
        threading.Thread(target=_collect, name="inferpool-collect", daemon=True).start()


def note_end(handle: RequestHandle) -> None:
    _open.discard(handle)


def _collect() -> None:
    """When a client hangs up, servers leave its generator in a reference cycle. Only the garbage
    collector then ends the request and frees its tensors, and an idle service seldom runs that."""
    polls = 0
    while True:
        sleep(_POLL_SECONDS)
        polls += 1
        if not _open:
            _has_collector.release()
            if not (_open and _has_collector.acquire(blocking=False)):
                return
        elif gc.isenabled() and (any_request_waits() or polls >= _UNHURRIED_POLLS):
            polls, began = 0, monotonic()
            gc.collect()
            sleep((monotonic() - began) * _COLLECTION_SHARE)


def _forget_parent() -> None:
    global _has_collector
    _has_collector = threading.Lock()
    _open.clear()


os.register_at_fork(after_in_child=_forget_parent)
