"""Waiting for a place's turn, on a thread or on an event loop."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from inferpool._handoff import holders_wait_for_work
from inferpool._request_core import Place, await_turns, review_turns

if TYPE_CHECKING:
    from asyncio import Future
    from collections.abc import Callable

_LOOK_GAP_SECONDS = 0.02
# The thread that waits for coroutines outlasts a lull this long.
_LINGER_SECONDS = 0.2


def block(place: Place, is_called_off: Callable[[], bool] | None) -> None:
    """Each spell is short, so that Python can handle signals."""
    next_look = monotonic() + _LOOK_GAP_SECONDS
    while place.is_waiting() and not (is_called_off and is_called_off()):
        place.wait_a_spell()
        if monotonic() >= next_look:
            place.set_awaited(holders_wait_for_work())
            next_look = monotonic() + _LOOK_GAP_SECONDS


class _Usher:
    """One thread that waits in place of all coroutines, while there are any."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._is_at_work = False
        self._futures: dict[Place, Future[None]] = {}

    async def wait(self, place: Place) -> None:
        from asyncio import get_running_loop

        future = self._futures[place] = get_running_loop().create_future()
        try:
            with self._lock:
                if not self._is_at_work:
                    threading.Thread(target=self._work, name="inferpool-turns", daemon=True).start()
                    self._is_at_work = True
            # The thread may have gone to sleep before it knew of this place.
            if place.is_waiting():
                await future
        finally:
            self._futures.pop(place, None)

    def _work(self) -> None:
        last_needed = monotonic()
        while True:
            seen = review_turns()
            if self._futures:
                last_needed = monotonic()
                self._wake_the_decided()
            with self._lock:
                if not self._futures and monotonic() > last_needed + _LINGER_SECONDS:
                    self._is_at_work = False
                    return
            await_turns(seen)

    def _wake_the_decided(self) -> None:
        for place, future in self._futures.copy().items():
            if not place.is_waiting() and self._futures.pop(place, None) is not None:
                with suppress(RuntimeError):  # its loop is closed
                    future.get_loop().call_soon_threadsafe(_resolve, future)


def _resolve(future: Future[None]) -> None:
    if not future.done():
        future.set_result(None)


usher = _Usher()
os.register_at_fork(after_in_child=usher.forget)
