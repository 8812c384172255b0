"""What is worked out once for each model, and kept for as long as that lives."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any, Generic, TypeVar
from weakref import finalize

_Value = TypeVar("_Value")


class PerModel(Generic[_Value]):
    """By identity, since a model may define equality or refuse to be hashed."""

    def __init__(self, work_out: Callable[[Any], _Value]) -> None:
        self._work_out = work_out
        self._values: dict[int, _Value | None] = {}

    def of(self, model: object) -> _Value:
        value = self._values.get(id(model))
        if value is None:
            if id(model) not in self._values:
                finalize(model, self._values.pop, id(model), None).atexit = False
            value = self._values[id(model)] = self._work_out(model)
        return value

    def forget(self) -> None:
        self._values.update(dict.fromkeys(self._values))


_serials = count(1)
# The number under which a model's needs are learned. It is never given again, as an address is.
serial_of = PerModel(lambda _: next(_serials)).of
