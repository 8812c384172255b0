"""Keeping `session.set_denormal_as_zero` working although the hook makes sessions of its own.

Only the first session of a process applies that option to the thread that creates it. When the
hook's probe was that session, the option of the program's first session is applied here.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from inferpool.integrations.onnxruntime import _native
from inferpool.integrations.onnxruntime._native import entry_or_none

OPTION = "session.set_denormal_as_zero"

_probe_was_first = False


@contextmanager
def around_probes() -> Iterator[None]:
    """The probes set `OPTION`, so that it shows if one of them was first."""
    global _probe_was_first
    was_first, _probe_was_first = _probe_was_first, False
    flushed_before = _native.flush_denormals(False)
    try:
        yield
    finally:
        _probe_was_first = _native.flush_denormals(flushed_before) or was_first


def apply_if_first(session: Any) -> None:
    global _probe_was_first
    if _probe_was_first:
        _probe_was_first = False
        asked = entry_or_none(session.session_options.get_session_config_entry, OPTION)
        _native.flush_denormals(asked == "1")
