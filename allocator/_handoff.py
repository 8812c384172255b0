"""Knowing that work on another thread belongs to a request, which would otherwise wait for itself.

asyncio hands its context on, but a plain thread or executor does not.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial, wraps
from types import FrameType
from typing import Any

from inferpool._request_core import Place

# A weak reference, so that a context never keeps a place from being given up.
PlaceFinder = Callable[[], Place | None]

enclosing: ContextVar[PlaceFinder | None] = ContextVar("inferpool_request", default=None)
# For each request under way, its thread.
holders: dict[int, int] = {}
# The futures of requests' work on executors, until it is done.
_submitted: set[Any] = set()

# The standard library's ways to wait for another thread's work.
_WAITS_FOR_WORK = {
    "threading": ("join", "_wait"),  # the second is a barrier's
    "queue": ("get", "join", "put"),
    "concurrent.futures._base": ("result", "exception", "wait", "as_completed"),
    "multiprocessing.pool": ("wait", "next"),
}
_WAIT_DEPTH = 3


@cache
def follow_handoffs() -> None:
    """Only once a request has been let in: a program with no limit keeps the library's methods."""
    os.register_at_fork(before=_note_fork, after_in_child=_forget_parent)
    _follow_threads()
    # Once the main thread has ended, the module cannot be imported, and so has no users.
    with suppress(RuntimeError):
        _follow_executors()


def _note_fork() -> None:
    """Tells the core which request this thread works for, so that the child never waits for it."""
    if (finder := enclosing.get()) and (place := finder()) and place.begin_part():
        place.end_part()


def _forget_parent() -> None:
    holders.clear()
    _submitted.clear()


def _follow_threads() -> None:
    start = threading.Thread.start

    @wraps(start)
    def start_inside(self: threading.Thread) -> None:
        if finder := _open_request():
            vars(self)["run"] = partial(_run_thread, finder, self, vars(self).get("run"))
        start(self)

    threading.Thread.start = start_inside  # type: ignore[method-assign]


def _follow_executors() -> None:
    from concurrent.futures import ThreadPoolExecutor

    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(submit)
    def submit_inside(executor: Any, work: Any, /, *arguments: Any, **named: Any) -> Any:
        finder = _open_request()
        # An executor of interpreters pickles its work.
        if finder is None or type(executor).__module__ == "concurrent.futures.interpreter":
            return submit(executor, work, *arguments, **named)
        work = partial(_call_inside, finder, work)
        # A worker that starts now will do other requests' work too.
        future = _call_inside(None, submit, executor, work, *arguments, **named)
        _submitted.add(future)
        future.add_done_callback(_submitted.discard)
        return future

    ThreadPoolExecutor.submit = submit_inside  # type: ignore[method-assign]


def _open_request() -> PlaceFinder | None:
    finder = enclosing.get()
    return finder if finder and finder() else None


def _call_inside(
    finder: PlaceFinder | None, work: Callable[..., Any], /, *arguments: Any, **named: Any
) -> Any:
    token = enclosing.set(finder)
    try:
        return work(*arguments, **named)
    finally:
        enclosing.reset(token)


def _run_thread(finder: PlaceFinder, thread: threading.Thread, own_run: object) -> None:
    del vars(thread)["run"]
    if own_run is not None:
        vars(thread)["run"] = own_run
    _call_inside(finder, thread.run)


def holders_wait_for_work() -> bool:
    """Whether the requests under way here are blocked until some other thread does something."""
    # Requests that wait may have taken all of an executor's threads.
    if any(not future.running() for future in _submitted.copy()):
        return True
    threads = tuple(holders.values())
    frames = sys._current_frames()
    frames.pop(threading.get_ident(), None)  # or this frame would hold itself
    return bool(threads) and all(_waits_for_work(frames.get(thread)) for thread in threads)


def _waits_for_work(frame: FrameType | None) -> bool:
    for _ in range(_WAIT_DEPTH):
        if frame is None:
            break
        if frame.f_code.co_name in _WAITS_FOR_WORK.get(frame.f_globals.get("__name__", ""), ()):
            return True
        frame = frame.f_back
    return False
