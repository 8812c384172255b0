"""The table of rules, and what a rule is given.

A rule returns the node's outputs, or raises BlockedError. Outputs that it leaves out are blocked.
To add an operator, add a rule here or beside its like, and a case to the tests of the rules.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from inferpool.integrations.splitting._proof.values import (
    MIXES,
    MOST_AXES,
    UNKNOWN_SHAPE,
    UNSUPPORTED,
    USES_BATCH_SIZE,
    BlockedError,
    Rows,
    Value,
    require,
)


@dataclass
class Call:
    """A node with what is known of its inputs."""

    operator: str
    inputs: list[Value | None]
    attributes: Mapping[str, Any]
    output_count: int
    opset: int
    batch: int  # the whole call's rows
    scratch: int = 0  # elements for each row that the kernel holds while it runs

    def __getitem__(self, index: int) -> Value:
        if (value := self.optional(index)) is None:
            raise BlockedError(UNSUPPORTED)
        return value

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def given(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def numbers(self, index: int, attribute: str = "") -> list[Any] | None:
        """A fixed list, which early opsets have as an attribute and later ones as an input."""
        if (value := self.optional(index)) is None:
            return self.attributes.get(attribute)
        require(not value.has_step, USES_BATCH_SIZE)
        if value.rows or value.known is None:
            raise BlockedError(UNKNOWN_SHAPE)
        return list(value.known.ravel().tolist())

    def sizes(self, index: int) -> list[tuple[int, int]]:
        """A list that may hold the batch size n: the base and step of each base + step * n."""
        value = self[index]
        if value.rows or value.terms is None or value.terms.spread is not None:
            raise BlockedError(UNKNOWN_SHAPE)
        require(value.size <= MOST_AXES, UNSUPPORTED)
        base, step, _ = value.terms.filled()
        return list(zip(base.ravel().tolist(), step.ravel().tolist(), strict=True))

    def shape(self, index: int) -> Value:
        """A tensor whose shape is this input's contents."""
        return shaped(self.sizes(index))

    def only_rows_in(self, *indices: int) -> None:
        others = (value for at, value in enumerate(self.inputs) if at not in indices)
        require(not any(value and value.rows for value in others), MIXES)

    def batched(self, axes: Mapping[int, int]) -> Rows | None:
        """For a kernel that loops over one axis of some inputs, and shares the others.

        `axes` has that axis for each such input. The result is the first one's rows.
        """
        self.only_rows_in(*axes)
        found = [(value, axis) for at, axis in axes.items() if (value := self.optional(at))]
        if not any(value.rows for value, _ in found):
            return None
        require(all(value.has_rows_on(axis) for value, axis in found), MIXES)
        layouts = {(value.shape[axis], value.rows and value.rows.outer) for value, axis in found}
        require(len(layouts) == 1, MIXES)
        return found[0][0].rows


Rule = Callable[[Call], Value | list[Value] | list[Value | None]]
RULES: dict[str, Rule] = {}
# Only these are given inputs with a step, and they answer for what becomes of it.
FOLLOW_STEPS: set[str] = set()


def rule(standard: str = "", microsoft: str = "", *, steps: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        names = [*standard.split(), *(f"com.microsoft.{name}" for name in microsoft.split())]
        RULES.update(dict.fromkeys(names, function))
        FOLLOW_STEPS.update(names if steps else ())
        return function

    return register


def shaped(sizes: Sequence[tuple[int, int]]) -> Value:
    growing = [axis for axis, (_, step) in enumerate(sizes) if step]
    require(len(growing) <= 1, MIXES)
    require(not any(base and step for base, step in sizes), USES_BATCH_SIZE)
    return Value(tuple(base + step for base, step in sizes), Rows(growing[0]) if growing else None)


Labels = Sequence[Hashable]


def combine(operands: Sequence[tuple[Value, Labels]], result: Labels) -> Value:
    """Broadcasts the axes that have the same label, and sums over those not in `result`."""
    sizes: dict[Hashable, int] = {}
    layouts: set[tuple[Hashable, int, int]] = set()
    for value, labels in operands:
        require(len(set(labels)) == len(labels), UNSUPPORTED)
        for label, size in zip(labels, value.shape, strict=True):
            if sizes.setdefault(label, size) == 1:
                sizes[label] = size
            require(size in (1, sizes[label]), "has inputs whose shapes do not match row by row")
        if value.rows:
            layouts.add((labels[value.rows.axis], value.shape[value.rows.axis], value.rows.outer))
    shape = tuple(sizes[label] for label in result)
    if not layouts:
        return Value(shape)
    label, _, outer = layouts.pop()
    require(not layouts and label in result, MIXES)
    for value, labels in operands:  # a fixed axis would match one size of batch only
        require(value.rows or label not in labels or value.shape[labels.index(label)] == 1, MIXES)
    return Value(shape, Rows(result.index(label), outer))


def broadcast(*values: Value) -> Value:
    rank = max(value.rank for value in values)
    return combine([(value, range(-value.rank, 0)) for value in values], range(-rank, 0))


def broadcast_to(target: Value, *others: Value | None) -> Value:
    result = broadcast(target, *filter(None, others))
    require(result == target.unknown(), MIXES)
    return result
