"""Freeing the tensors that a refusal's traceback would keep alive."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from types import FrameType
from weakref import ref

# Generator, coroutine, asynchronous generator.
_MAY_BE_SUSPENDED = 0x20 | 0x80 | 0x200


class _LiveFrames:
    """Frames that had not ended when an exception left its request. Only it holds this."""

    def __init__(self, frames: list[FrameType]) -> None:
        self.frames = frames

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tuple, ()


unfinished: set[ref[_LiveFrames]] = set()


def clear_frames(error: BaseException) -> None:
    """Drops the variables of every ended frame. The lines of the traceback stay."""
    frames = [frame for frame in _frames_of(error) if not _clear(frame)]
    vars(error)["_inferpool_frames"] = live = _LiveFrames(frames)
    if frames:
        unfinished.add(ref(live, unfinished.discard))


def clear_frames_ended_since() -> None:
    """A function with a `with` block in it ends only after the request does."""
    for reference in unfinished.copy():
        if live := reference():
            live.frames = [frame for frame in live.frames if not _clear(frame)]
            if not live.frames:
                unfinished.discard(reference)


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
    if frame.f_code.co_flags & _MAY_BE_SUSPENDED and not _has_ended(frame):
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
