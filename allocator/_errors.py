"""The package's exceptions, and how a refusal is told from other failures."""

from __future__ import annotations

from collections.abc import Callable

from inferpool._wrapping import text_of, without_bystanders, wrapped_by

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
    """Whether `exc` is a refusal in any runtime's exception type, or wraps one."""
    seen: dict[int, BaseException] = {}
    links = [] if exc is None else [exc]
    while links:
        link = links.pop()
        if id(link) not in seen:
            if _is_refusal(link):
                return True
            seen[id(link)] = link
            links += wrapped_by(link)
    return False


def _is_refusal(error: BaseException) -> bool:
    texts = [text_of(error), *map(str, getattr(error, "__notes__", None) or ())]
    return (
        isinstance(error, PoolLimitError)
        or any(_REFUSAL_MARK in without_bystanders(text) for text in texts)
        or any(recognizes(error) for recognizes in _recognizers)
    )
