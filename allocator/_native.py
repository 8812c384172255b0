"""The boundary to the C core: its codes become exceptions here."""

from __future__ import annotations

from typing import Any

from inferpool._errors import ConfigError, PoolLimitError
from inferpool._ffi import ffi, lib

_EXCEPTIONS: dict[int, type[Exception]] = {
    lib.INFERPOOL_ERROR_LIMIT: PoolLimitError,
    lib.INFERPOOL_ERROR_BUSY: PoolLimitError,
    lib.INFERPOOL_ERROR_NO_MEMORY: MemoryError,
    lib.INFERPOOL_ERROR_ARGUMENT: ValueError,
    lib.INFERPOOL_ERROR_CONFIG: ConfigError,
    lib.INFERPOOL_ERROR_CORRUPT: RuntimeError,
}


def text_of(c_string: Any) -> str:
    raw: bytes = ffi.string(c_string)
    return raw.decode(errors="replace")


def check_status(status: int) -> None:
    if status:
        raise _EXCEPTIONS[status](text_of(lib.inferpool_last_error()))


def tag_named(name: str) -> int:
    """The tag under which `Stats.by_runtime` counts blocks as `name`."""
    tag = ffi.new("inferpool_tag *")
    check_status(lib.inferpool_tag_named(name.encode(), tag))
    return int(tag[0])
