"""Why a model is loaded as usual. Neither error ever reaches the program."""

from __future__ import annotations

NOT_ENCRYPTED = "and the store, which is not encrypted, takes only what is on a disk already"


class NotSharedError(Exception):
    """This model, loaded in this way, cannot be shared. The message says why."""


class StoreError(NotSharedError):
    """The store is at fault, which the user should hear of."""
