"""Settings on their way to and from the core's parser, which is the only one."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypedDict

from inferpool._errors import ConfigError
from inferpool._ffi import ffi, lib
from inferpool._native import check_status, text_of

Size = int | float | str


class Settings(TypedDict, total=False):
    """The INFERPOOL_* variables in lower case. None stands for the built-in default."""

    limit: Size | None
    prealloc: Size | None
    max_cached: Size | None
    release_after: float | str | None
    oversize: float | str | None
    huge_pages: bool | str | None
    move_pages: bool | str | None
    trace: str | os.PathLike[str] | None
    trace_limit: Size | None
    debug: bool | str | None
    verbose: bool | str | None


class EffectiveSetting(NamedTuple):
    name: str
    value: str
    source: str


def _encode(name: str, value: object) -> bytes:
    text = "default" if value is None else str(value)
    if "\0" in text:
        raise ConfigError(f"inferpool: {name}={text!r} holds a NUL character")
    return os.fsencode(text)


@contextmanager
def as_c_pairs(settings: Mapping[str, object]) -> Iterator[Any]:
    """The settings as the core takes them, valid inside the block."""
    strings = [
        ffi.new("char[]", _encode(name, part))
        for name, value in settings.items()
        for part in (name, value)
    ]
    yield ffi.new("char *[]", [*strings, ffi.NULL])


def validate(settings: Mapping[str, object]) -> None:
    """Raise ConfigError if a pool could not be made from the variables and `settings`."""
    with as_c_pairs(settings) as pairs:
        check_status(lib.inferpool_private_validate(pairs))


def parse_size(label: str, size: Size) -> int:
    """Bytes from a size as people type it; `label` names it in the ConfigError."""
    parsed = ffi.new("uint64_t *")
    check_status(lib.inferpool_private_parse_size(label.encode(), _encode(label, size), parsed))
    return int(parsed[0])


def effective_settings(handle: Any) -> list[EffectiveSetting]:
    found: list[EffectiveSetting] = []
    entry = ffi.new("inferpool_private_setting *")
    while lib.inferpool_private_get_setting(handle, len(found), entry):
        found.append(EffectiveSetting(*map(text_of, (entry.name, entry.value, entry.source))))
    return found
