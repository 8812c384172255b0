"""The HTTP response to a refusal, for the ASGI and the WSGI middleware."""

from __future__ import annotations

import json
import logging
from http import HTTPStatus
from typing import NamedTuple

from inferpool._errors import describe_refusal, is_busy_error

_log = logging.getLogger("inferpool")


class RefusalResponse(NamedTuple):
    status: HTTPStatus
    headers: list[tuple[str, str]]
    body: bytes


def respond_to(error: BaseException, method: str, path: str, retry_after: int) -> RefusalResponse:
    """Logs the details of a refusal. The client gets none of them."""
    headers = [("content-type", "application/json")]
    if is_busy_error(error):
        status, detail = HTTPStatus(503), "busy: try again shortly"
        headers.append(("retry-after", str(retry_after)))
    else:
        status, detail = HTTPStatus(413), "too large: send a smaller request"
    body = json.dumps({"detail": detail}).encode()
    _log.warning("%d for %r: %s", status, f"{method} {path}", describe_refusal(error))
    return RefusalResponse(status, [*headers, ("content-length", str(len(body)))], body)


def check_retry_after(seconds: int) -> int:
    if type(seconds) is not int or seconds < 0:
        raise ValueError(f"inferpool: retry_after={seconds!r} is not a whole number of seconds")
    return seconds
