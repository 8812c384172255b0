"""One request from its place in the queue to its end."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from threading import get_ident
from types import TracebackType
from weakref import ref

from inferpool._dead_frames import clear_frames, clear_frames_ended_since, unfinished
from inferpool._errors import PoolLimitError, is_limit_error, set_verdict
from inferpool._handoff import enclosing, follow_handoffs, holders
from inferpool._input_digest import digest_of
from inferpool._request_core import BUSY, DROPPED, OVER, REFUSED, SERVED, WAITING, Place
from inferpool._waiting import block, usher

# The outermost turn in this context that is a part of a request.
_part: ContextVar[ref[Turn] | None] = ContextVar("inferpool_part", default=None)


class Turn:
    """A context manager. If it swallows a refusal, it is to be entered again for the rerun.

    `inputs` is given by a hook, in place of a size. `refusal` makes the exception for a request
    that is turned away, and `is_called_off` ends the wait early.
    """

    __slots__ = (
        "__weakref__",
        "_inputs",
        "_is_called_off",
        "_kind",
        "_name",
        "_outer",
        "_refusal",
        "_rerun",
        "_size",
        "place",
    )

    def __init__(
        self,
        name: bytes,
        kind: int,
        size: float,
        rerun: bool,
        inputs: object = None,
        refusal: Callable[[str], BaseException] = PoolLimitError,
        is_called_off: Callable[[], bool] | None = None,
    ) -> None:
        self._name, self._kind, self._size, self._rerun = name, kind, size, rerun
        self._inputs, self._refusal, self._is_called_off = inputs, refusal, is_called_off
        self.place: Place | None = None
        self._outer: Place | None = None

    def __enter__(self) -> None:
        try:
            if place := self._queue(True):
                if place.is_waiting():
                    self._read_contents(place)
                    block(place, self._is_called_off)
                self._start(place)
        except BaseException as error:
            self._give_up(error)
            raise

    async def __aenter__(self) -> None:
        try:
            if place := self._queue(False):
                if place.is_waiting():
                    await usher.wait(place)
                self._start(place)
        except BaseException as error:
            self._give_up(error)
            raise

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if error is None and self.place:
            self.place.leave(SERVED)
            self.place = None
            holders.pop(id(self), None)
            return False
        is_rerun_due = False
        try:
            if isinstance(error, Exception) and is_limit_error(error):
                is_rerun_due = self._leave_refused(error)
        finally:
            if not is_rerun_due:
                self.drop()
        return is_rerun_due

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        return self.__exit__(kind, error, traceback)

    def drop(self) -> None:
        """Gives up whatever it has. Calling it again does nothing."""
        place, outer = self.place, self._outer
        self.place = self._outer = self._inputs = None
        if place:
            place.leave(DROPPED)
        if outer:
            outer.end_part()
        holders.pop(id(self), None)

    def _give_up(self, error: BaseException) -> None:
        self.drop()
        if is_limit_error(error):
            clear_frames(error)

    def _queue(self, blocks: bool) -> Place | None:
        """None for a part of another request."""
        if self.place is None:
            finder = enclosing.get()
            if finder and (outer := finder()) and self._join(outer):
                return None
            if unfinished:  # before the room is judged
                clear_frames_ended_since()
            self.place = Place(
                self._name, self._kind, self._size, self._inputs, self._rerun, blocks
            )
        return self.place

    def _join(self, outer: Place) -> bool:
        is_in_part = bool((found := _part.get()) and (part := found()) and part._outer is outer)
        if outer.begin_part():
            self._outer = outer
            if not is_in_part:
                _part.set(ref(self))
            return True
        # A request that is leaving takes no new parts, but waits for the one around this.
        return is_in_part

    def _read_contents(self, place: Place) -> None:
        """Not for every request, since it costs more than all the rest."""
        if self._inputs is not None:
            place.set_contents(digest_of(self._inputs))

    def _start(self, place: Place) -> None:
        if unfinished:
            clear_frames_ended_since()
        stage = place.take_up()
        if stage > OVER:
            error = self._refusal(details := place.explain())
            set_verdict(error, busy=stage == BUSY, details=details)
            try:
                raise error
            finally:
                del error  # else it and this frame keep each other alive
        if stage == WAITING:  # it was called off, which the runtime will report
            self.drop()
            return
        follow_handoffs()
        holders[id(self)] = get_ident()
        enclosing.set(ref(place))

    def _leave_refused(self, error: Exception) -> bool:
        # Before the next request is let in, and before this one's need is judged by what is left.
        clear_frames(error)
        if self.place is None:
            return False
        self._read_contents(self.place)
        holders.pop(id(self), None)
        stage = self.place.leave(REFUSED)
        if stage > OVER:
            set_verdict(error, busy=stage == BUSY, details=self.place.explain())
        return stage == WAITING
