"""Whether weights are shared, and where. The hooks import nothing else from here until they are."""

from __future__ import annotations

import os
import sys
from functools import cache

from inferpool._core_settings import parse_switch
from inferpool._errors import ConfigError
from inferpool._settings import effective_setting, parse_size


def default_folder() -> str:
    home = os.environ.get("XDG_CACHE_HOME", "")
    return folder_named(f"{home if home.startswith('/') else '~/.cache'}/inferpool/weights")


@cache  # so that a later change of directory does not move the store
def folder_named(text: str) -> str:
    """Absolute, unless it starts with a home that this user does not have."""
    path = os.path.expanduser(text)  # noqa: PTH111
    return path if path.startswith("~") else os.path.abspath(path)  # noqa: PTH100


def chosen_folder() -> str | None:
    text = effective_setting("share_weights").value
    switch = False if text.lower() == "none" else parse_switch(text)
    if switch is None:
        return folder_named(text)
    return default_folder() if switch else None


def size_limit() -> int:
    try:
        return parse_size("weights_limit", effective_setting("weights_limit").value)
    except ConfigError:
        return sys.maxsize  # the setting is valid, so it is one of the words for none
