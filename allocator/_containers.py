"""Looking into the containers that a model's tensors come in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import islice

_MOST_MEMBERS = 512


def members_of(value: object) -> tuple[object, ...]:
    """The first values of a mapping, a sequence or a dataclass. Anything else has none."""
    if isinstance(value, Mapping):
        return tuple(islice(value.values(), _MOST_MEMBERS))
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray | range):
        return tuple(islice(value, _MOST_MEMBERS))
    fields = getattr(type(value), "__dataclass_fields__", ())
    return tuple(getattr(value, name, None) for name in fields)
