"""Wrapping the methods of ONNX Runtime's extension classes."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

Method = Callable[..., Any]


def wrap_method(owner: object, name: str, wrapper: Method) -> None:
    """Make the method call `wrapper(original, self, ...)`, if this version has it.

    It is never unwrapped: what was made under the hook needs it for life.
    """
    original = getattr(owner, name, None)
    if original is None:
        return

    @wraps(original)
    def method(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    setattr(owner, name, method)


def entry_or_none(get_entry: Callable[[str], str], key: str) -> str | None:
    """An entry of session or run options, whose getters raise for one that is not set."""
    try:
        return get_entry(key)
    except RuntimeError:
        return None
