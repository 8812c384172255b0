"""INFERPOOL_SPLIT, in a form that is quick to read on every call."""

from __future__ import annotations

from inferpool._core_settings import parse_switch
from inferpool._pool import on_configure
from inferpool._settings import effective_settings, parse_size


class Setting:
    is_on = True
    size = 0  # with `auto`
    # Whether any call may be split. Calls are then measured, even where none has to wait.
    is_active = False
    precedes_waiting = False  # under INFERPOOL_MEMORY
    precedes_spilling = False  # both are on


def _read() -> None:
    texts = {each.name: each.value.lower() for each in effective_settings()}
    text = texts["split"]
    Setting.is_on = text != "none" and parse_switch(text) is None
    Setting.size = parse_size("split", text) if Setting.is_on and text != "auto" else 0
    spills = texts["spill"] != "none" and parse_switch(texts["spill"]) is None
    Setting.precedes_spilling = Setting.is_on and spills
    limits = ("memory", "limit", "shared_limit")
    is_limited = {name for name in limits if texts[name] not in ("none", "unlimited", "off")}
    Setting.precedes_waiting = Setting.is_on and "memory" in is_limited
    Setting.is_active = Setting.is_on and bool(Setting.size or is_limited)


_read()
on_configure.insert(0, _read)  # the hooks' listeners read it
