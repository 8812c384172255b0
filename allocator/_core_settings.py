"""Reading settings through the core. Start-up uses this, so it imports no standard module."""

import os

from inferpool._ffi import ffi, lib

# What a worker's parent had configured, until the worker makes its default pool.
inherited: dict[str, str] = {}


def parse_switch(text: str) -> bool | None:
    """Whether tidied text says on or off, or None if it says neither."""
    on = ffi.new("bool *")
    return bool(on[0]) if lib.inferpool_private_parse_switch(os.fsencode(text), on) else None


def tidy(text: str) -> str:
    """The text without the spaces and quotes around it."""
    raw = os.fsencode(text)
    tidied = ffi.new("char[]", len(raw) + 1)
    lib.inferpool_private_tidy(raw, tidied, len(tidied))
    return os.fsdecode(ffi.string(tidied))


def read_settings() -> dict[str, tuple[str, str]]:
    """The value and source of each setting that the default pool has, or would have if made now."""
    entries = ffi.new("inferpool_private_setting[]", lib.INFERPOOL_PRIVATE_SETTING_COUNT)
    if status := lib.inferpool_private_get_settings(entries):
        from inferpool._native import check_status

        check_status(status)
    rows = [
        [ffi.string(text).decode(errors="replace") for text in (e.name, e.value, e.source)]
        for e in entries
    ]
    found = {name: (value, source) for name, value, source in rows}
    return found | {name: (value, "argument") for name, value in inherited.items()}
