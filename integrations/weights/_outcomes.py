"""Trying to share a model, and telling the user how that went."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from inferpool.integrations import _notices
from inferpool.integrations.weights._errors import NotSharedError, StoreError
from inferpool.integrations.weights._store import Store, opened

_warned_of: set[str] = set()
# Why the latest model was not shared, or None if it was.
latest_reason: str | None = None


def attempt(folder: str, source: str, share: Callable[[Store], None]) -> bool:
    """Whether `share` succeeded. If it fails, the program loads the model as usual."""
    global latest_reason
    latest_reason = reason = _failure_of(folder, source, share)
    outcome = f"not shared: {reason}" if reason else f"shared through {folder}"
    _notices.print_verbose_line(f"the weights of {source} are {outcome}")
    return reason is None


def _failure_of(folder: str, source: str, share: Callable[[Store], None]) -> str | None:
    try:
        with opened(folder) as store:
            try:
                share(store)
            except OSError:
                raise
            except Exception as error:
                reason = str(error) if isinstance(error, NotSharedError) else repr(error)
                store.note_unshared(source, reason)
                if isinstance(error, StoreError):
                    raise
                return reason
            store.note_shared(source)
    except StoreError as error:
        _warn_once(folder, str(error))
        return str(error)
    return None


def _warn_once(folder: str, reason: str) -> None:
    if folder in _warned_of:
        return
    _warned_of.add(folder)
    message = f"inferpool: weights are loaded as usual, not shared: {reason}"
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    except RuntimeWarning:  # under -W error, the model must still load
        _notices.print_line(message)
