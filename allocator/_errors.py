"""The package's exceptions, and how a refusal is told from other failures."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from inferpool._wrapping import text_of, without_bystanders, wrapped_by

# Every refusal's message starts with this, and runtimes carry the text into their own exceptions.
_REFUSAL_MARK = "inferpool: refused "
_BUSY = re.compile(_REFUSAL_MARK + r".* \(busy: ")

_recognizers: list[Callable[[BaseException], bool]] = []


class PoolLimitError(MemoryError):
    """A request does not fit under the pool's limit."""

    __module__ = "inferpool"


class CapacityError(ValueError):
    """A buffer is smaller than what must go into it."""

    __module__ = "inferpool"


class ConfigError(ValueError):
    """A setting has a value that cannot be used."""

    __module__ = "inferpool"


class HookError(RuntimeError):
    """A runtime cannot be put on the pool."""

    __module__ = "inferpool"


def add_refusal_recognizer(recognizer: Callable[[BaseException], bool]) -> None:
    """For a runtime whose out-of-memory exception drops the pool's message."""
    if recognizer not in _recognizers:
        _recognizers.append(recognizer)


def is_limit_error(exc: BaseException) -> bool:
    """Whether `exc` is a refusal in any runtime's exception type, or wraps one."""
    return any(map(_is_refusal, _links_of(exc)))


def is_busy_error(exc: BaseException) -> bool:
    """Whether `exc` is or wraps the refusal of a request that may fit once others have ended.

    A limit error that is not busy is too large.
    """
    return any(_BUSY.search(text) for link in _links_of(exc) for text in _texts_of(link))


def _links_of(error: BaseException | None) -> Iterator[BaseException]:
    seen: dict[int, BaseException] = {}
    links = [] if error is None else [error]
    while links:
        link = links.pop()
        if id(link) not in seen:
            yield link
            seen[id(link)] = link
            links += wrapped_by(link)


def _texts_of(error: BaseException) -> Iterator[str]:
    texts = [text_of(error), *map(str, getattr(error, "__notes__", None) or ())]
    return map(without_bystanders, texts)


def _is_refusal(error: BaseException) -> bool:
    return (
        isinstance(error, PoolLimitError)
        or any(_REFUSAL_MARK in text for text in _texts_of(error))
        or any(recognizes(error) for recognizes in _recognizers)
    )
