"""Running work as a request: in one call, or step by step for a block or a coroutine."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple, TypeVar

from inferpool._dead_frames import clear_frames, clear_frames_ended_since, unfinished
from inferpool._errors import PoolLimitError, is_busy_error, is_limit_error, set_verdict
from inferpool._request_core import (
    BUSY,
    FAILED,
    HAS_FALLBACK,
    RERUN,
    SERVED,
    SPLITS_FIRST,
    TOO_LARGE,
    RequestHandle,
    count_failed_request,
)
from inferpool._request_core import estimate as _estimate

_Result = TypeVar("_Result")

# The latest request begun in this context. While it runs, later ones are parts of it.
_outer: ContextVar[RequestHandle | None] = ContextVar("inferpool_request", default=None)


class Estimate(NamedTuple):
    need: int  # 0 if nothing is known
    least: int  # what a request no larger than this one has needed
    room: int  # what the limit leaves to requests
    is_guess: bool  # scaled up from much smaller requests


def estimate(kind: int, inputs: object) -> Estimate:
    return Estimate(*_estimate(kind, inputs))


def run_request(
    call: Callable[[], _Result],
    name: bytes,
    kind: int,
    inputs: object,
    *,
    size: float = 0.0,
    expected_bytes: int = 0,
    rerun: bool = False,
    has_fallback: bool = False,
    splits_first: bool = False,
    refusal: Callable[[str], BaseException] = PoolLimitError,
    is_cancelled: Callable[[], bool] | None = None,
) -> _Result:
    """Waits for room, calls `call`, and with `rerun` calls it again after a refusal as busy.

    Requests of one `kind` share what is learned. A hook gives `inputs`, and a program `size`.
    `refusal` makes the exception for a wait that times out. If `is_cancelled` ends the wait, `call`
    is made all the same and must report that. With `has_fallback`, a refusal is not counted.
    With `splits_first`, a block is refused rather than spilled or kept waiting for results to go.
    `expected_bytes` is reserved if nothing like this request has been measured.
    """
    flags = RERUN * rerun | HAS_FALLBACK * has_fallback | SPLITS_FIRST * splits_first
    handle = open_request(name, kind, size, inputs, flags, is_cancelled, expected_bytes)
    try:
        if handle.is_waiting():
            call = partial(_call_after_wait, call)
        return handle.run(call, _note_failure, refusal)
    except BaseException as error:
        handle.finish(FAILED)
        _add_verdict(handle, error)
        del call, inputs  # the traceback keeps this frame
        raise


def count_failure(is_busy: bool) -> None:
    """For a caller of `run_request` whose fallback has failed too."""
    count_failed_request(_outer.get(), is_busy)


def _call_after_wait(call: Callable[[], _Result]) -> _Result:
    clear_frames_ended_since()
    return call()


def open_request(
    name: bytes,
    kind: int,
    size: float,
    inputs: object,
    flags: int,
    is_cancelled: Callable[[], bool] | None = None,
    expected_bytes: int = 0,
) -> RequestHandle:
    """Joins the queue, or the request that this context is in."""
    if unfinished:
        clear_frames_ended_since()
    handle = RequestHandle(
        name, kind, size, inputs, flags, _outer.get(), is_cancelled, expected_bytes
    )
    if not handle.is_part():
        _outer.set(handle)
    return handle


def start_request(handle: RequestHandle) -> None:
    has_started = handle.start()
    if unfinished:
        clear_frames_ended_since()
    if not has_started:
        error = PoolLimitError((handle.verdict() or (True, ""))[1])
        try:
            raise error
        finally:
            _add_verdict(handle, error)
            del error  # or it would hold itself, through this frame


def finish_request(handle: RequestHandle, error: BaseException | None) -> bool:
    """Returns whether the request has joined the queue again, for a rerun."""
    if error is None:
        return handle.finish(SERVED)
    outcome = FAILED
    try:
        outcome = _note_failure(error)
    finally:
        reruns = handle.finish(outcome)
    _add_verdict(handle, error)
    return reruns


def _note_failure(error: BaseException) -> int:
    """Returns the outcome. A refusal's tensors are freed for the next request."""
    if not (isinstance(error, Exception) and is_limit_error(error)):
        return FAILED
    clear_frames(error)
    return BUSY if is_busy_error(error) else TOO_LARGE


def _add_verdict(handle: RequestHandle, error: BaseException) -> None:
    if isinstance(error, Exception) and (verdict := handle.verdict()):
        busy, details = verdict
        set_verdict(error, busy=busy, details=details)
        clear_frames(error)
