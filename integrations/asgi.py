"""ASGI middleware that answers a refusal with 413 or 503."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any

from inferpool._errors import is_limit_error
from inferpool._pool import stats
from inferpool.integrations._refusal_response import RefusalResponse, check_retry_after, respond_to

__all__ = ["RefusalMiddleware"]

_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]
_App = Callable[[_Message, _Receive, _Send], Awaitable[None]]

# A stream's headers wait this long for its first chunk. While requests queue for memory they wait
# longer, since the stream's own may be one of those and end as busy.
_HEADERS_HOLD_SECONDS = 1
_MOST_HEADERS_HOLDS = 60
# An exception follows the last message at once. This bounds the delay from a background task.
_LAST_MESSAGE_HOLD_SECONDS = 0.05


class RefusalMiddleware:
    """Answers 413 to a request that is too large, and 503 with Retry-After to one that is busy.

    The details go to the logger "inferpool". Other exceptions pass through, and so does a refusal
    after a stream's first chunk, for which the server breaks the connection.
    """

    def __init__(self, app: _App, *, retry_after: int = 1) -> None:
        self.app = app
        self._retry_after = check_retry_after(retry_after)

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        response = _HeldResponse(send)
        try:
            await self.app(scope, receive, response.send)
        except Exception as error:
            if not is_limit_error(error):
                await response.flush()
                raise
            if response.has_started:
                raise
            await response.replace(
                respond_to(error, scope["method"], scope["path"], self._retry_after)
            )
        else:
            await response.flush()
        finally:
            response.cancel_timer()


class _HeldResponse:
    """Passes messages on, but briefly holds back those that a refusal may yet overtake."""

    def __init__(self, send: _Send) -> None:
        self.has_started = False
        self._send = send
        self._held: list[_Message] = []
        self._status, self._is_stream = 200, False
        self._timer: asyncio.TimerHandle | None = None
        self._late_flush: asyncio.Task[None] | None = None

    async def send(self, message: _Message) -> None:
        self.cancel_timer()
        if message["type"] == "http.response.start":
            message = {**message, "headers": list(message.get("headers", ()))}
            self._status = message["status"]
            has_length = any(name.lower() == b"content-length" for name, _ in message["headers"])
            self._is_stream = not has_length and self._status not in (204, 304)
            self._hold(message, _HEADERS_HOLD_SECONDS, _MOST_HEADERS_HOLDS)
        elif self._may_precede_an_exception(message):
            self._hold(message, _LAST_MESSAGE_HOLD_SECONDS, 1)
        elif self._held or message["type"] == "http.response.body":
            self._held.append(message)
            await self.flush()
        else:  # such as early hints, which start no response
            await self._send(message)

    async def flush(self) -> None:
        self.cancel_timer()
        if late_flush := self._late_flush:
            self._late_flush = None
            await late_flush
        await self._send_held()

    async def replace(self, answer: RefusalResponse) -> None:
        headers = [(name.encode(), value.encode()) for name, value in answer.headers]
        self._held = [
            {"type": "http.response.start", "status": int(answer.status), "headers": headers},
            {"type": "http.response.body", "body": answer.body},
        ]
        await self.flush()

    def cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _may_precede_an_exception(self, message: _Message) -> bool:
        """Starlette raises only after it has sent its 500 page, or has ended a failed stream."""
        if message["type"] != "http.response.body" or message.get("more_body"):
            return False
        return self._status == 500 or (self._is_stream and not message.get("body"))

    def _hold(self, message: _Message, seconds: float, most_holds: int) -> None:
        self._held.append(message)
        self._set_timer(seconds, most_holds)

    def _set_timer(self, seconds: float, holds_left: int) -> None:
        with suppress(RuntimeError):  # under Trio there is no timer
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(seconds, self._on_timer, seconds, holds_left - 1)

    def _on_timer(self, seconds: float, holds_left: int) -> None:
        if holds_left and stats().requests_waiting:
            self._set_timer(seconds, holds_left)
        elif self._late_flush is None or self._late_flush.done():
            self.has_started = True
            self._late_flush = asyncio.create_task(self._send_held())

    async def _send_held(self) -> None:
        while self._held:
            self.has_started = True
            await self._send(self._held.pop(0))
