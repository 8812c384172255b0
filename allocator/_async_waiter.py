"""One thread that waits for memory in place of all coroutines, while there are any."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from inferpool._request_core import RequestHandle, poll_requests

if TYPE_CHECKING:
    from asyncio import Future


class _AsyncWaiter:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._has_thread = False
        self._futures: dict[RequestHandle, Future[None]] = {}

    async def wait(self, handle: RequestHandle) -> None:
        from asyncio import get_running_loop

        future = self._futures[handle] = get_running_loop().create_future()
        try:
            with self._lock:
                if not self._has_thread:
                    threading.Thread(target=self._poll, name="inferpool-wait", daemon=True).start()
                    self._has_thread = True
            # The thread may have gone to sleep before it knew of this request.
            if handle.is_waiting():
                await future
        finally:
            self._futures.pop(handle, None)

    def _poll(self) -> None:
        seen = 0
        while True:
            self._wake_the_decided()
            with self._lock:
                if not self._futures:
                    self._has_thread = False
                    return
            seen = poll_requests(seen)

    def _wake_the_decided(self) -> None:
        for handle, future in self._futures.copy().items():
            if not handle.is_waiting() and self._futures.pop(handle, None) is not None:
                with suppress(RuntimeError):  # its loop is closed
                    future.get_loop().call_soon_threadsafe(_resolve, future)


def _resolve(future: Future[None]) -> None:
    if not future.done():
        future.set_result(None)


async_waiter = _AsyncWaiter()
os.register_at_fork(after_in_child=async_waiter.reset)
