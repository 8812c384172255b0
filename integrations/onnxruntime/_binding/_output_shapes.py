"""Forecasts of an output's shape, which ONNX Runtime wants before it writes into a buffer.

A forecast is never trusted: the runtime compares it with the real shape before it writes. A wrong
one costs a second run, so whatever made it is not asked again.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

Shape = tuple[int, ...]
Declared = int | str | None

_SHAPES_REMEMBERED = 1024
_MOST_SYMBOLS_TO_PAIR = 16

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "min": min,
    "max": max,
}


class InputSizes(NamedTuple):
    """One run's input shapes, and the sizes that they give the model's dynamic dimensions."""

    shapes: tuple[tuple[str, Shape], ...]
    symbols: Mapping[str, int]

    @classmethod
    def of(
        cls, shapes: Mapping[str, Shape], declared: Mapping[str, Sequence[Declared]]
    ) -> InputSizes:
        symbols: dict[str, int] = {}
        for name, shape in shapes.items():
            dims = declared.get(name) or [None] * len(shape)
            for axis, (dim, size) in enumerate(zip(dims, shape, strict=False)):
                if not isinstance(dim, int):
                    symbols.setdefault(dim or f"{name}[{axis}]", size)
        return cls(tuple(shapes.items()), symbols)


def _evaluate(node: ast.AST, symbols: Mapping[str, int]) -> Any:
    """Arithmetic as exporters write it into a dimension's name. Nothing in it is executed."""
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            return symbols[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand, symbols)
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_evaluate(left, symbols), _evaluate(right, symbols))
        case ast.Call(ast.Name(name), arguments):
            return _FUNCTIONS[name.lower()](*(_evaluate(each, symbols) for each in arguments))
    raise ValueError("not arithmetic")


def _parse(declared: Declared) -> ast.AST | None:
    try:
        return None if declared is None else ast.parse(str(declared), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


class _Rule(NamedTuple):
    """size = sum of the symbols * times + plus"""

    symbols: tuple[str, ...]
    times: int
    plus: int

    def apply(self, symbols: Mapping[str, int]) -> int:
        return sum(symbols.get(name, 0) for name in self.symbols) * self.times + self.plus


def _rules_giving(size: int, symbols: Mapping[str, int]) -> Iterator[_Rule]:
    yield _Rule((), 0, size)
    for name, value in symbols.items():
        yield _Rule((name,), 1, size - value)
        if 0 < value < size and size % value == 0:
            yield _Rule((name,), size // value, 0)
    if len(symbols) <= _MOST_SYMBOLS_TO_PAIR:
        for first, second in combinations(symbols, 2):
            if symbols[first] + symbols[second] == size:
                yield _Rule((first, second), 1, 0)


class _Dimension:
    """Follows what the model declares; failing that, the rules that every run so far has obeyed."""

    def __init__(self, declared: Declared) -> None:
        self._declared = declared
        self._formula = _parse(declared)
        self._rules: list[_Rule] | None = None

    def _as_declared(self, symbols: Mapping[str, int]) -> int | None:
        name, formula = self._declared, self._formula
        if isinstance(name, str) and name in symbols:
            return symbols[name]
        if formula is None:
            return None
        try:
            size = _evaluate(formula, symbols)
            return int(size) if size == int(size) else None
        except (KeyError, ValueError, TypeError, ArithmeticError, RecursionError):
            return None

    def forecast(self, symbols: Mapping[str, int]) -> int | None:
        size = self._as_declared(symbols)
        if size is None:
            sizes = {rule.apply(symbols) for rule in self._rules or ()}
            size = sizes.pop() if len(sizes) == 1 else None
        return None if size is None or size < 0 else size

    def observe(self, symbols: Mapping[str, int], size: int) -> None:
        if self._as_declared(symbols) not in (None, size):
            self._declared = self._formula = None
        rules = _rules_giving(size, symbols) if self._rules is None else self._rules
        self._rules = [rule for rule in rules if rule.apply(symbols) == size]


class ShapeForecast:
    """What is known of one output's shape. Threads that race here only spoil a forecast."""

    def __init__(self, declared: Sequence[Declared]) -> None:
        # A scalar and an unknown rank are declared alike, so neither is assumed.
        self._dimensions = [_Dimension(dim) for dim in declared] or None
        self._rank_varies = False
        self._depends_on_values = False
        self._seen: dict[object, Shape] = {}

    def forecast(self, inputs: InputSizes) -> Shape | None:
        if self._depends_on_values:
            return None
        if (seen := self._seen.get(inputs.shapes)) is not None:
            return seen
        if self._dimensions is None or self._rank_varies:
            return None
        sizes = [dimension.forecast(inputs.symbols) for dimension in self._dimensions]
        known = tuple(size for size in sizes if size is not None)
        return known if len(known) == len(sizes) else None

    def observe(self, inputs: InputSizes, shape: Shape) -> None:
        if len(self._seen) >= _SHAPES_REMEMBERED:
            self._seen.clear()
        if self._seen.setdefault(inputs.shapes, shape) != shape:
            self._depends_on_values = True
        if self._dimensions is None:
            self._dimensions = [_Dimension(None) for _ in shape]
        if len(self._dimensions) != len(shape):
            self._rank_varies = True
        for dimension, size in zip(self._dimensions, shape, strict=False):
            dimension.observe(inputs.symbols, size)
