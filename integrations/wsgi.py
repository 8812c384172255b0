"""WSGI middleware that answers a refusal with 413 or 503."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from inferpool._errors import is_limit_error
from inferpool.integrations._refusal_response import check_retry_after, respond_to

__all__ = ["RefusalMiddleware"]

_Write = Callable[[bytes], object]
_StartResponse = Callable[..., _Write]
_App = Callable[[dict[str, Any], _StartResponse], Iterable[bytes]]

# In `environ`: a list for the refusals that the framework has caught.
_CAUGHT = "inferpool.caught_refusals"


class RefusalMiddleware:
    """Answers 413 to a request that is too large, and 503 with Retry-After to one that is busy.

    The details go to the logger "inferpool". Other exceptions pass through, and so does a refusal
    after a stream's first chunk, for which the server breaks the connection.
    """

    def __init__(self, app: _App, *, retry_after: int = 1) -> None:
        self.app = app
        self._retry_after = check_retry_after(retry_after)
        if flask := sys.modules.get("flask"):
            flask.request_started.connect(_watch_flask_app)

    def __call__(self, environ: dict[str, Any], start_response: _StartResponse) -> Iterable[bytes]:
        start = _HeldStart(start_response)
        caught: list[Exception] = []
        environ[_CAUGHT] = caught
        body: Iterable[bytes] = ()
        try:
            body = self.app(environ, start)
            if caught and start.status.startswith("500"):
                raise caught.pop()
            # The server knows a file or a list by its type, and neither can be refused any more.
            if not isinstance(body, list | tuple) and not hasattr(body, "filelike"):
                body = _StartedBody(body)
            start.flush()
            return body
        except BaseException as error:
            _close(body)
            if start.is_sent or not is_limit_error(error):
                raise
            method, path = environ["REQUEST_METHOD"], environ.get("PATH_INFO", "")
            answer = respond_to(error, method, path, self._retry_after)
        finally:
            caught.clear()  # its traceback refers to `environ`
        start_response(f"{answer.status:d} {answer.status.phrase}", answer.headers)
        return [] if method == "HEAD" else [answer.body]


class _HeldStart:
    """A `start_response` that reaches the server only with the first chunk."""

    def __init__(self, start_response: _StartResponse) -> None:
        self.status = ""
        self._start_response = start_response
        self._headers: list[tuple[str, str]] = []
        self._write: _Write | None = None

    @property
    def is_sent(self) -> bool:
        return self._write is not None

    def __call__(self, status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> _Write:
        if self.is_sent:
            return self._start_response(status, headers, exc_info)
        self.status, self._headers = status, headers
        return lambda data: self.flush()(data)

    def flush(self) -> _Write:
        if self._write is None:
            self._write = self._start_response(self.status, self._headers)
        return self._write


class _StartedBody:
    """A response's body whose first chunk has been computed."""

    def __init__(self, body: Iterable[bytes]) -> None:
        self._body, rest = body, iter(body)
        self._chunks = chain(list(islice(rest, 1)), rest)

    def __iter__(self) -> Iterator[bytes]:
        return self._chunks

    def close(self) -> None:
        _close(self._body)


def _close(body: Iterable[bytes]) -> None:
    if close := getattr(body, "close", None):
        close()


def _watch_flask_app(app: Any, **_: object) -> None:
    """Flask turns an exception into a 500 before any middleware sees it.

    Its signal for exceptions would miss those that the app's own catch-all handler takes.
    """
    request = sys.modules["flask"].request
    if _CAUGHT not in request.environ or _CAUGHT in app.extensions:
        return
    handle = app.handle_user_exception

    def note_and_handle(error: Exception) -> Any:
        if is_limit_error(error):
            request.environ.get(_CAUGHT, []).append(error)
        return handle(error)

    app.handle_user_exception = app.extensions[_CAUGHT] = note_and_handle
