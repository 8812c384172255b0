"""Freeing the tensors that a refusal's traceback would keep alive."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from itertools import dropwhile
from time import monotonic
from types import FrameType
from weakref import ref

# Generator, coroutine, asynchronous generator.
_MAY_BE_SUSPENDED = 0x20 | 0x80 | 0x200
# The exception passes its callers at once, or not at all; and each look costs a request time.
_CALLERS_WATCHED_SECONDS = 2


class _LiveFrames:
    """Frames that had not ended when an exception left its request. Only it holds this."""

    def __init__(self, frames: list[FrameType], callers: list[FrameType]) -> None:
        self.frames, self.callers = frames, callers
        self._deadline = monotonic() + _CALLERS_WATCHED_SECONDS

    def clear_the_ended(self) -> bool:
        """Returns whether any are left."""
        self.frames = [frame for frame in self.frames if not _clear(frame)]
        self.callers = list(dropwhile(_clear, self.callers))
        if monotonic() > self._deadline:
            self.callers = []
        return bool(self.frames or self.callers)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tuple, ()


unfinished: set[ref[_LiveFrames]] = set()


def clear_frames(error: BaseException) -> None:
    """Drops the variables of every ended frame. The lines of the traceback stay."""
    frames = [frame for frame in _frames_of(error) if not _clear(frame)]
    vars(error)["_inferpool_frames"] = live = _LiveFrames(frames, list(_callers_of(error)))
    if frames:
        unfinished.add(ref(live, unfinished.discard))


def clear_frames_ended_since() -> None:
    """The functions around a request, which hold its inputs, end only after it does."""
    for reference in unfinished.copy():
        if (live := reference()) and not live.clear_the_ended():
            unfinished.discard(reference)


def _callers_of(error: BaseException) -> Iterator[FrameType]:
    """The frames that it has yet to pass, from the innermost."""
    frame = error.__traceback__.tb_frame if error.__traceback__ else None
    while frame and (caller := frame.f_back):
        # Whatever drives a coroutine keeps its exception, which must not hold that in turn.
        if _may_be_suspended(frame) and not _may_be_suspended(caller):
            return
        yield (frame := caller)


def _may_be_suspended(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & _MAY_BE_SUSPENDED)


def _frames_of(error: BaseException) -> Iterator[FrameType]:
    seen, errors = set(), [error]
    while errors:
        each = errors.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        members = getattr(each, "exceptions", None)
        linked = [each.__cause__, each.__context__, *each.args]
        linked += members if isinstance(members, tuple | list) else ()
        errors += [link for link in linked if isinstance(link, BaseException)]
        entry = each.__traceback__
        while entry is not None:
            yield entry.tb_frame
            entry = entry.tb_next


def _clear(frame: FrameType) -> bool:
    if _may_be_suspended(frame) and not _has_ended(frame):
        return False  # clearing it would close its generator
    try:
        frame.clear()
    except RuntimeError:  # it is running
        return False
    frame.f_locals  # noqa: B018 (before Python 3.13 this is a copy, which reading refreshes)
    return True


def _has_ended(frame: FrameType) -> bool:
    if sys.version_info >= (3, 11):
        return gc.is_tracked(frame)  # until then its generator owns the variables
    from opcode import opname

    nearby = frame.f_code.co_code[max(frame.f_lasti, 0) : frame.f_lasti + 4 : 2]
    return not any(opname[code].startswith("YIELD") for code in nearby)
