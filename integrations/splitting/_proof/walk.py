"""Applying the rules to a graph, node by node."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from itertools import accumulate, zip_longest
from typing import NamedTuple

import numpy as np

from inferpool.integrations.splitting._proof import (  # noqa: F401 (they fill the table of rules)
    arithmetic,
    attention,
    indexing,
    layers,
    products,
    reductions,
    shapes,
)
from inferpool.integrations.splitting._proof.graph import Graph, Model, Node, names_read_by
from inferpool.integrations.splitting._proof.rules import FOLLOW_STEPS, RULES, Call
from inferpool.integrations.splitting._proof.values import (
    MOST_AXES,
    UNSUPPORTED,
    USES_BATCH_SIZE,
    BlockedError,
    Rows,
    Shape,
    Value,
    require,
)

_OPSETS = range(7, 28)  # a later one may give an operator a new meaning
_ELEMENT_BYTES = 4
_MOST_FOLLOWED_ELEMENTS = 1 << 24  # read or written; bounds the time and memory of one walk
_MOST_ATTEMPTS = 4


class Proof(NamedTuple):
    inputs: dict[str, int]  # those to cut, each with its batch axis
    batch: int
    outputs: list[Value]
    row_bytes: int  # a rough peak for each row, with no fusion of operators


class _Blocked(NamedTuple):
    """A tensor that may differ in a piece. So may whatever is computed from it."""

    reason: str
    layout: Value | None = None  # if its shape may still be read


Scope = MutableMapping[str, Value | _Blocked]


def prove(
    model: Model,
    inputs: Mapping[str, Shape],
    outputs: Sequence[str],
    replaced: Collection[str] = (),
) -> Proof | str:
    """The proof for inputs of these shapes, or what stands in its way.

    `replaced` names the initializers whose contents the session takes from elsewhere.
    """
    if model.opset not in _OPSETS:
        return f"its opset is {model.opset}, and the rules cover {_OPSETS[0]} to {_OPSETS[-1]}"
    obstacles = []
    for axes in _choices_of_inputs(model.graph, inputs)[:_MOST_ATTEMPTS]:
        found = _Walk(model, inputs, axes).prove(outputs, replaced)
        if isinstance(found, Proof):
            return found
        obstacles.append(found)
    return obstacles[0] if obstacles else "no input has a first axis that may vary"


def _choices_of_inputs(graph: Graph, inputs: Mapping[str, Shape]) -> list[dict[str, int]]:
    """Guesses at the inputs that hold rows. A wrong guess only makes the proof fail."""
    by_name: dict[tuple[str, int], dict[str, int]] = {}
    declared = {
        name: graph.inputs[name] or (None,) * len(inputs[name])
        for name in graph.inputs
        if name in inputs
    }
    for name, dims in declared.items():
        if dims and inputs[name] and not isinstance(dims[0], int):
            axes = by_name.setdefault((dims[0] or f"{name}[0]", inputs[name][0]), {name: 0})
            axes |= {n: d.index(dims[0]) for n, d in declared.items() if dims[0] and dims[0] in d}
    by_size: dict[int, dict[str, int]] = {}
    for (_, size), axes in by_name.items():
        by_size[size] = axes | by_size.get(size, {})
    choices = [*by_size.values(), *(a for a in by_name.values() if a not in by_size.values())]
    return [
        axes
        for axes in choices
        if len({inputs[name][axis : axis + 1] for name, axis in axes.items()}) == 1
    ]


class _Walk:
    def __init__(self, model: Model, inputs: Mapping[str, Shape], axes: dict[str, int]) -> None:
        self._model, self._inputs, self._axes = model, inputs, axes
        self._batch = next(inputs[name][axis] for name, axis in axes.items())
        declared = [(model.graph.inputs[name], axis) for name, axis in axes.items()]
        # For each named dimension, its size for one row and whether it grows with the batch.
        self._named = {dims[axis]: (1, True) for dims, axis in declared if dims}
        self._confused_sizes: set[int] = set()  # which share a name with another size
        self._false_declarations: list[str] = []
        self._followed = 0
        self._scratch: dict[int, int] = {}

    def prove(self, outputs: Sequence[str], replaced: Collection[str]) -> Proof | str:
        graph = self._model.graph
        scope: Scope = dict(graph.constants)
        scope.update((n, value.unknown()) for n, value in graph.constants.items() if n in replaced)
        for name, shape in self._inputs.items():
            scope[name] = Value(shape)
            if (axis := self._axes.get(name)) is not None:
                scope[name] = Value(shape, Rows(axis)).resized(axis, 1)
            if 0 in shape:
                return f"the input {name!r} is empty"
        with np.errstate(all="raise"):
            self._visit(graph, scope)
        if self._false_declarations:
            return self._false_declarations[0]
        results = []
        for name in outputs:
            result = scope.get(name, _Blocked(f"it has no output {name!r}"))
            if isinstance(result, _Blocked):
                return result.reason
            if result.has_step:
                return f"the output {name!r} holds the size of the batch, or a row's place in it"
            results.append(result.unknown())
        if not any(result.rows for result in results):
            return "no output has a row for each row of the inputs"
        return Proof(self._axes, self._batch, results, self._peak(scope) * _ELEMENT_BYTES)

    def _visit(self, graph: Graph, scope: Scope) -> None:
        self._check_declared(graph, scope, [name for name in graph.declared if name in scope])
        for node in graph.nodes:
            inputs = [_read(scope, name) if name else None for name in node.inputs]
            results = self._apply(node, inputs, scope)
            for name, result in zip_longest(node.outputs, results[: len(node.outputs)]):
                scope[name] = result or _Blocked(
                    f"{_label(node)} has no rule for its output {name!r}"
                )
            self._check_declared(graph, scope, node.outputs)

    def _check_declared(self, graph: Graph, scope: Scope, names: Sequence[str]) -> None:
        """The runtime's optimizer trusts declared shapes, so a false one changes what runs.

        Even that of a value which is not needed does, since equal nodes are merged.
        """
        for name in names:
            layout = value.layout if isinstance(value := scope[name], _Blocked) else value
            for dims in graph.declared.get(name, ()):
                if layout and not self._agrees(layout, dims):
                    reason = f"{name!r} is declared as {list(dims)}, which is not its shape"
                    self._false_declarations.append(reason)

    def _agrees(self, value: Value, dims: Sequence[int | str | None]) -> bool:
        for axis, (dim, size) in enumerate(zip(dims, value.shape, strict=False)):
            grows = value.has_rows_on(axis)
            if isinstance(dim, int) and (dim != size or grows):
                return False
            if isinstance(dim, str):
                first_size, first_grows = self._named.setdefault(dim, (size, grows))
                if grows != first_grows or (grows and size != first_size):
                    return False
                if size != first_size:  # some exporters call both height and width "?"
                    self._confused_sizes |= {size, first_size}
        return len(dims) == value.rank

    def _apply(
        self, node: Node, inputs: list[Value | _Blocked | None], scope: Scope
    ) -> Sequence[Value | _Blocked | None]:
        count, values = len(node.outputs), []
        for value in inputs:
            if isinstance(value, _Blocked):
                if not (node.operator == "Shape" and value.layout):
                    return [_Blocked(value.reason)] * count
                value = value.layout
            values.append(value)
        call = Call(node.operator, values, node.attributes, count, self._model.opset, self._batch)
        try:
            require(node.operator not in self._model.functions, "is a function of the model's own")
            require(all(each is not None for each in node.attributes.values()), UNSUPPORTED)
            if node.operator == "If":
                return self._take_branch(call, scope)
            require(node.operator in RULES, "has no rule")
            has_step = any(value.has_step for value in call.given)
            require(not has_step or node.operator in FOLLOW_STEPS, USES_BATCH_SIZE)
            self._count_followed(call.given)
            found = RULES[node.operator](call)
            results: Sequence[Value | None] = [found] if isinstance(found, Value) else found
            for result in filter(None, results):
                self._check(result)
                if node.operator == "Reshape":
                    self._check_reshape(call[0], result)
        except BlockedError as obstacle:
            return [_Blocked(f"{_label(node)} {obstacle}", obstacle.layout)] * count
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            # Rules take a valid node for granted, and doctor may be given any file.
            return [_Blocked(f"{_label(node)} {UNSUPPORTED}")] * count
        self._scratch[id(node)] = call.scratch
        return results

    def _check(self, value: Value) -> None:
        require(value.rank <= MOST_AXES, UNSUPPORTED)
        require(all(0 <= size < 2**62 for size in value.shape), UNSUPPORTED)
        require(value.size or not value.rows, "makes an empty tensor")
        if value.terms:
            require(value.terms.base.shape == value.shape, UNSUPPORTED)
            self._count_followed([value])

    def _count_followed(self, values: Sequence[Value]) -> None:
        self._followed += sum(value.size for value in values if value.terms)
        require(self._followed <= _MOST_FOLLOWED_ELEMENTS, "computes too much to follow")

    def _check_reshape(self, old: Value, new: Value) -> None:
        """The optimizer keeps a dimension's size if the new one comes from one of the same name."""
        for before, after in zip(old.shape, new.shape, strict=False):
            is_confused = before != after and {before, after} <= self._confused_sizes
            require(not is_confused, "may confuse two dimensions that are declared with one name")

    def _take_branch(self, call: Call, scope: Scope) -> list[Value | _Blocked]:
        """Exporters write `squeeze` as a branch on a size, which is known here."""
        require(call[0].known is not None and not call[0].rows, "branches on the data")
        branch: Graph = call.attributes[
            "then_branch" if call.numbers(0) == [True] else "else_branch"
        ]
        require(
            not branch.inputs and not any(name in scope for name in branch.constants), UNSUPPORTED
        )
        inner: Scope = ChainMap(dict(branch.constants), scope)
        self._visit(branch, inner)
        return [_read(inner, name) for name in branch.outputs]

    def _peak(self, scope: Scope) -> int:
        """The most elements of one row that are alive at once, if the nodes run in their order."""
        graph = self._model.graph
        last_use = {name: at for at, node in enumerate(graph.nodes) for name in names_read_by(node)}
        last_use |= dict.fromkeys(graph.outputs, len(graph.nodes))
        changes = [0] * (len(graph.nodes) + 2)
        for at, node in enumerate(graph.nodes):
            lives = [(self._scratch.get(id(node), 0), at)]
            for name in node.outputs:
                if isinstance(value := scope[name], Value) and value.rows:
                    lives.append((value.size, last_use.get(name, at)))
            for size, last in lives:
                changes[at] += size
                changes[last + 1] -= size
        return max(accumulate(changes))


def _read(scope: Scope, name: str) -> Value | _Blocked:
    return scope.get(name) or _Blocked(f"nothing defines {name!r}")


def _label(node: Node) -> str:
    return f"{node.operator} (node {node.name or next(iter(node.outputs), '')!r})"
