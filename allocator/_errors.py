"""The package's exceptions, and how a refusal is told from other failures."""

from __future__ import annotations

from collections.abc import Callable

# Every refusal's message starts with this, and runtimes carry the text into their own exceptions.
_REFUSAL_MARK = "inferpool: refused "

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
    """Whether `exc`, or what it was raised from, is a refusal in any runtime's exception type."""
    seen: set[int] = set()
    link: BaseException | None = exc
    while link is not None and id(link) not in seen:
        if isinstance(link, PoolLimitError) or _REFUSAL_MARK in str(link):
            return True
        if any(recognizes(link) for recognizes in _recognizers):
            return True
        seen.add(id(link))
        link = link.__cause__
    return False
