"""Knowing that work on another thread belongs to a request, which would otherwise wait for itself.

asyncio hands its context on, but a plain thread or executor does not.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial, wraps
from types import FrameType
from typing import Any

from inferpool._request_core import Place

# Each gives the request's place while it is under way, and does not keep that alive.
PlaceFinder = Callable[[], Place | None]

enclosing: ContextVar[PlaceFinder | None] = ContextVar("inferpool_request", default=None)
# For each request under way, its thread.
holders: dict[int, int] = {}
os.register_at_fork(after_in_child=holders.clear)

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
    from concurrent.futures import ThreadPoolExecutor

    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    @wraps(start)
    def start_inside(thread: threading.Thread) -> None:
        if finder := _open_request():
            own_run = vars(thread).get("run")
            vars(thread)["run"] = partial(_run_thread, finder, thread, own_run)
        start(thread)

    @wraps(submit)
    def submit_inside(executor: Any, work: Any, /, *arguments: Any, **named: Any) -> Any:
        finder = _open_request()
        # An executor of interpreters pickles its work.
        if finder is None or type(executor).__module__ == "concurrent.futures.interpreter":
            return submit(executor, work, *arguments, **named)
        # A worker that starts now will do other requests' work too.
        work = partial(_call_inside, finder, work)
        return _call_inside(None, submit, executor, work, *arguments, **named)

    threading.Thread.start = start_inside  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_inside  # type: ignore[method-assign, assignment]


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
    """Whether every request under way here is blocked until some other thread does something."""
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
