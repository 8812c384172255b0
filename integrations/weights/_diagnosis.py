"""What `inferpool doctor` says about the store."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from inferpool.integrations.weights._errors import StoreError
from inferpool.integrations.weights._settings import chosen_folder
from inferpool.integrations.weights._store import VERSION, opened


def diagnose_store(notes: list[str], problems: list[str]) -> dict[str, Any] | None:
    """None if sharing is off. Changes nothing on disk."""
    folder = chosen_folder()
    if folder is None:
        return None
    found: dict[str, Any] = {"folder": folder, "entries": 0, "bytes": 0}
    found |= {"shared": [], "unshared": []}
    try:
        with opened(folder, create=False) as store:
            entries, unshared = store.entries(), store.unshared()
        found |= {"entries": len(entries), "bytes": sum(entry.bytes for entry in entries)}
        declined = {note["source"] for note in unshared}
        stored = dict.fromkeys(entry.source for entry in entries if entry.bytes)
        found |= {"shared": [each for each in stored if each not in declined], "unshared": unshared}
    except StoreError as error:
        if not isinstance(error.__cause__, FileNotFoundError):
            problems.append(f"no weights are shared: {error}")
            return found
    nearest = next(path for path in Path(folder, f"v{VERSION}", "x").parents if path.exists())
    if not os.access(nearest, os.W_OK):
        (notes if found["entries"] else problems).append(
            f"{nearest} cannot be written to, so only weights that are stored already are shared"
        )
    notes += [
        f"the weights of {note['source']} were not shared: {note['reason']}"
        for note in found["unshared"]
    ]
    return found
