"""`request`: a unit of work that waits until the memory that it needs is there."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any, SupportsFloat, TypeVar, cast

from inferpool._mark import mark
from inferpool._mark_core import is_recording
from inferpool._mark_notes import note_request
from inferpool._pool import default_pool
from inferpool._request_core import takes_turns
from inferpool._turn import Turn

_Function = TypeVar("_Function", bound=Callable[..., Any])

_UNMARKED = nullcontext()
_LARGEST_SIZE = sys.float_info.max


# A `with` block that is open: the identity of its frame, its turn and its mark.
_Entry = tuple[int, Turn | None, AbstractContextManager[None] | None]


class request:
    """A unit of work: use it in `with` or `async with`, or as a decorator.

    Under a limit it waits until the memory that it needs is free. That need is learned for each
    `name`, as a function of `size`, which is any number that grows with the work. A decorator's
    `size` may be a function of the call's arguments. With `rerun`, a decorated function that is
    refused beside other requests is called once more, alone. A request is also a mark.
    """

    __module__ = "inferpool"
    __slots__ = ("_entries", "_label", "_name", "_rerun", "_size")

    def __init__(
        self,
        name: str,
        size: SupportsFloat | Callable[..., SupportsFloat | None] | None = None,
        *,
        rerun: bool = False,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f'inferpool: a request needs a name, as in request("embed"): {name!r}')
        self._name = name
        self._label = name.encode(errors="backslashreplace")
        self._size = size if callable(size) else _checked(size)
        self._rerun = rerun
        self._entries: list[_Entry] = []

    def __enter__(self) -> None:
        turn = self._turn_for_block()
        if turn:
            turn.__enter__()
        self._open(turn)

    async def __aenter__(self) -> None:
        turn = self._turn_for_block()
        if turn:
            await turn.__aenter__()
        self._open(turn)

    def __exit__(self, *outcome: Any) -> None:
        self._close(outcome)

    async def __aexit__(self, *outcome: Any) -> None:
        self._close(outcome)

    def __call__(self, function: _Function) -> _Function:
        import inspect

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("inferpool: a generator cannot be a request; use `with` inside it")
        callees = (function, type(function).__call__)
        is_async = any(map(inspect.iscoroutinefunction, callees))
        wrapper = self._around_coroutine(function) if is_async else self._around(function)
        return cast(_Function, wraps(function)(wrapper))

    def _around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            turn, size = self._turn_for_call(arguments, named)
            try:
                while True:
                    with turn or _UNMARKED, self._mark(size):
                        return function(*arguments, **named)
            finally:
                del arguments, named  # a traceback keeps this frame
                if turn:
                    turn.drop()

        return call

    def _around_coroutine(self, function: Callable[..., Any]) -> Callable[..., Any]:
        async def call(*arguments: Any, **named: Any) -> Any:
            turn, size = self._turn_for_call(arguments, named)
            try:
                while True:
                    async with turn or _UNMARKED:
                        with self._mark(size):
                            return await function(*arguments, **named)
            finally:
                del arguments, named
                if turn:
                    turn.drop()

        return call

    def _mark(self, size: float) -> AbstractContextManager[None]:
        if not is_recording():
            return _UNMARKED
        note_request(size)
        return mark(self._name)

    def _turn_for_call(
        self, arguments: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[Turn | None, float]:
        default_pool()
        in_turn = takes_turns()
        if not in_turn and not is_recording():
            return None, 0.0
        size = _checked(self._size(*arguments, **named)) if callable(self._size) else self._size
        return Turn(self._label, hash(self._name), size, self._rerun) if in_turn else None, size

    def _turn_for_block(self) -> Turn | None:
        if self._rerun or callable(self._size):
            raise TypeError("inferpool: `rerun`, and a function as `size`, are for a decorator")
        default_pool()
        return Turn(self._label, hash(self._name), self._size, False) if takes_turns() else None

    def _open(self, turn: Turn | None) -> None:
        marked = self._mark(cast(float, self._size)) if is_recording() else None
        if marked:
            marked.__enter__()
        self._entries.append((id(sys._getframe(1).f_back), turn, marked))

    def _close(self, outcome: tuple[Any, ...]) -> None:
        # Threads and coroutines may share this object, and ExitStack leaves from another frame.
        entries, frame_id = self._entries[::-1], id(sys._getframe(1).f_back)
        for entry in entries:
            if entry[0] == frame_id:
                break
        else:
            entry = entries[0]
        self._entries.remove(entry)
        _, turn, marked = entry
        try:
            if marked:
                marked.__exit__(None, None, None)
        finally:
            if turn:
                turn.__exit__(*outcome)


def _checked(size: SupportsFloat | None) -> float:
    """The core takes 0 for no size, so a size of 0 is given as the least that is more."""
    if size is None:
        return 0.0
    if not hasattr(size, "__float__"):
        raise TypeError(f"inferpool: a request's size must be a number, not {size!r}")
    number = float(size)
    if not 0 <= number <= _LARGEST_SIZE:
        raise ValueError(f"inferpool: a request's size must be finite and not negative: {size!r}")
    return number or sys.float_info.min
