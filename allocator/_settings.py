"""Settings on their way to and from the core's parser, which is the only one."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypedDict

from inferpool._core_settings import parse_switch, read_settings, tidy
from inferpool._errors import ConfigError
from inferpool._ffi import ffi, lib
from inferpool._native import check_status

Size = int | float | str


class Settings(TypedDict, total=False):
    """The INFERPOOL_* variables in lower case. None stands for the built-in default."""

    memory: Size | None
    limit: Size | None
    shared_limit: Size | None
    group: str | None
    wait: float | str | None
    split: Size | None
    spill: bool | str | os.PathLike[str] | None
    spill_limit: Size | None
    prealloc: Size | None
    max_cached: Size | None
    release_after: float | str | None
    oversize: float | str | None
    huge_pages: bool | str | None
    move_pages: bool | str | None
    trace: str | os.PathLike[str] | None
    trace_limit: Size | None
    trace_ring: Size | None
    share_weights: bool | str | os.PathLike[str] | None
    weights_limit: Size | None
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


def effective_settings() -> list[EffectiveSetting]:
    """The default pool's settings, or those that it would have if it were made now."""
    return [EffectiveSetting(name, *rest) for name, rest in read_settings().items()]


def effective_setting(name: str) -> EffectiveSetting:
    return next(setting for setting in effective_settings() if setting.name == name)


def for_another_process(settings: Mapping[str, object]) -> dict[str, str]:
    """Those of `settings` that the default pool has just taken, as they read in any folder."""
    given = {name for name, value in settings.items() if tidy(str(value))}
    texts = {s.name: s.value for s in effective_settings() if s.name in given}
    for name in ("trace", "share_weights", "spill"):
        text = texts.get(name, "none")
        if text.lower() != "none" and parse_switch(text) is None:
            path = os.path.expanduser(text) if name != "trace" else text  # noqa: PTH111
            texts[name] = os.path.abspath(path)  # noqa: PTH100
    return texts
