"""Keeping `session.set_denormal_as_zero` working although the hook makes sessions of its own.

Only the first session of a process applies that option to the thread that creates it. When the
hook's probe takes that turn, the program's first session is given it here.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from inferpool.integrations.onnxruntime import _native
from inferpool.integrations.onnxruntime._patching import entry_or_none

OPTION = "session.set_denormal_as_zero"

_turn_is_owed = False


@contextmanager
def keeping_the_first_turn() -> Iterator[None]:
    """Around sessions of our own. They set `OPTION`, so that it shows if one of them was first."""
    global _turn_is_owed
    owed, _turn_is_owed = _turn_is_owed, False
    flushed_before = _native.flush_denormals(False)
    try:
        yield
    finally:
        _turn_is_owed = _native.flush_denormals(flushed_before) or owed


def session_made(session: Any) -> None:
    global _turn_is_owed
    if _turn_is_owed:
        _turn_is_owed = False
        asked = entry_or_none(session.session_options.get_session_config_entry, OPTION)
        _native.flush_denormals(asked == "1")
