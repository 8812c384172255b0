"""Whoever can write to the store chooses the model, so that must be only this user, or root."""

from __future__ import annotations

import os
import stat

from inferpool.integrations.weights._errors import StoreError


def require_owner_only_writes(status: os.stat_result, name: str) -> None:
    if status.st_uid not in (0, os.geteuid()):
        raise StoreError(f"{name} belongs to another user ({status.st_uid})")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        mode = stat.S_IMODE(status.st_mode)
        raise StoreError(f"other users can write to {name} (its mode is {mode:o})")


def private(path: str, flags: int) -> int:
    """An opener for files that nobody else may read, whatever the umask."""
    return os.open(path, flags, 0o600)
