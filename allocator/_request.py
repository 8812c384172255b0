"""`request`: a unit of work that waits until the memory that it needs is there."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial, wraps
from types import FrameType
from typing import Any, SupportsFloat, TypeVar, cast

from inferpool import _streams
from inferpool._admission import finish_request, open_request, run_request, start_request
from inferpool._async_waiter import async_waiter
from inferpool._mark import mark
from inferpool._mark_core import is_recording
from inferpool._mark_notes import note_request
from inferpool._pool import default_pool
from inferpool._request_core import COROUTINE, FAILED, RERUN, RequestHandle, admission_is_on

_Function = TypeVar("_Function", bound=Callable[..., Any])

_UNMARKED = nullcontext()
_LARGEST_SIZE = sys.float_info.max
_GENERATOR_FLAGS = 0x20 | 0x200  # of a code object: plain and asynchronous


class _Block:
    """A `with` block that is open."""

    __slots__ = ("generator", "handle", "mark", "outer")

    handle: RequestHandle | None
    mark: AbstractContextManager[None]
    generator: int | None  # the identity of its frame, if that is a generator's
    outer: _Block | None


# The innermost open block that is in no generator.
_innermost: ContextVar[_Block | None] = ContextVar("inferpool_block", default=None)


class request:
    """A unit of work: use it in `with` or `async with`, or as a decorator.

    Under a limit it waits until the memory that it needs is free. That need is learned for each
    `name`, as a function of `size`, which is any number that grows with the work. A decorator's
    `size` may be a function of the call's arguments. With `rerun`, a decorated function that is
    refused as busy is called again when there is more room. A request is also a mark.
    """

    __module__ = "inferpool"
    __slots__ = ("_blocks", "_label", "_name", "_rerun", "_size")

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
        self._blocks: dict[_Block, None] = {}

    def __enter__(self) -> None:
        handle = self._open_for_block(0)
        try:
            if handle:
                start_request(handle)
            self._begin_block(handle, sys._getframe(1))
        except BaseException:
            if handle:
                handle.finish(FAILED)
            raise

    async def __aenter__(self) -> None:
        frame = sys._getframe(1)
        handle = self._open_for_block(COROUTINE)
        if handle:
            await _start_without_blocking(handle)
        self._begin_block(handle, frame)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end_block(error, sys._getframe(1))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end_block(error, sys._getframe(1))

    def __call__(self, function: _Function) -> _Function:
        import inspect

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("inferpool: a generator cannot be a request; use `with` inside it")
        callees = (function, type(function).__call__)
        is_async = any(map(inspect.iscoroutinefunction, callees))
        wrapper = self._around_coroutine(function) if is_async else self._around(function)
        return cast(_Function, wraps(function)(wrapper))

    def _around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call_marked(size: float, /, *arguments: Any, **named: Any) -> Any:
            with self._mark(size):
                return function(*arguments, **named)

        def call(*arguments: Any, **named: Any) -> Any:
            try:
                size = self._size_of_call(arguments, named)
                if not admission_is_on():
                    return call_marked(size, *arguments, **named)
                return run_request(
                    partial(call_marked, size, *arguments, **named),
                    self._label,
                    hash(self._name),
                    None,
                    size=size,
                    rerun=self._rerun,
                )
            finally:
                del arguments, named  # a traceback keeps this frame

        return call

    def _around_coroutine(self, function: Callable[..., Any]) -> Callable[..., Any]:
        async def call(*arguments: Any, **named: Any) -> Any:
            try:
                size = self._size_of_call(arguments, named)
                handle = self._open(size, COROUTINE | RERUN * self._rerun)
                while True:
                    if handle:
                        await _start_without_blocking(handle)
                    try:
                        with self._mark(size):
                            result = await function(*arguments, **named)
                    except BaseException as error:
                        if not (handle and finish_request(handle, error)):
                            raise
                    else:
                        if handle:
                            finish_request(handle, None)
                        return result
            finally:
                del arguments, named

        return call

    def _mark(self, size: float) -> AbstractContextManager[None]:
        if not is_recording():
            return _UNMARKED
        note_request(size)
        return mark(self._name)

    def _size_of_call(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> float:
        default_pool()
        if not callable(self._size):
            return self._size
        is_needed = admission_is_on() or is_recording()
        return _checked(self._size(*arguments, **named)) if is_needed else 0.0

    def _open(self, size: float, flags: int) -> RequestHandle | None:
        if not admission_is_on():
            return None
        return open_request(self._label, hash(self._name), size, None, flags)

    def _open_for_block(self, flags: int) -> RequestHandle | None:
        if self._rerun or callable(self._size):
            raise TypeError("inferpool: `rerun`, and a function as `size`, are for a decorator")
        default_pool()
        return self._open(self._size, flags)

    def _begin_block(self, handle: RequestHandle | None, frame: FrameType) -> None:
        block = _Block()
        block.handle, block.mark = handle, self._mark(cast(float, self._size))
        block.generator, block.outer = _generator_id(frame), _innermost.get()
        if block.generator is None:
            _innermost.set(block)
        elif handle:
            _streams.note_start(handle)
        block.mark.__enter__()
        self._blocks[block] = None

    def _end_block(self, error: BaseException | None, frame: FrameType) -> None:
        block = self._block_that_ends(_generator_id(frame))
        del self._blocks[block]
        if _innermost.get() is block:
            _innermost.set(block.outer)
        try:
            block.mark.__exit__(None, None, None)
        finally:
            if block.handle:
                _streams.note_end(block.handle)
                finish_request(block.handle, error)

    def _block_that_ends(self, generator: int | None) -> _Block:
        """Threads and tasks may share this object. A generator may end in another context than it
        began in, so its block is found by its frame. An ExitStack's has no frame to go by."""
        block = _innermost.get() if generator is None else None
        while block and block not in self._blocks:
            block = block.outer
        if block:
            return block
        latest_first = list(self._blocks)[::-1]
        return next((each for each in latest_first if each.generator == generator), latest_first[0])


def _generator_id(frame: FrameType) -> int | None:
    return id(frame) if frame.f_code.co_flags & _GENERATOR_FLAGS else None


async def _start_without_blocking(handle: RequestHandle) -> None:
    try:
        if handle.is_waiting():
            await async_waiter.wait(handle)
        start_request(handle)
    except BaseException:
        handle.finish(FAILED)
        raise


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
