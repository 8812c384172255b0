"""A number for each model, under which its needs are learned."""

from __future__ import annotations

from itertools import count
from weakref import finalize

_serials = count(1)
# By identity, since a model may define equality or refuse to be hashed.
_by_identity: dict[int, int] = {}


def serial_of(model: object) -> int:
    """Never given again, as an address would be."""
    serial = _by_identity.get(id(model))
    if serial is None:
        serial = _by_identity[id(model)] = next(_serials)
        finalize(model, _by_identity.pop, id(model), None).atexit = False
    return serial
