"""What the proof needs of a model: its nodes, its small constants and the shapes of the others.

The numbers are those of the fields in `onnx.proto`.
"""

from __future__ import annotations

import graphlib
import math
import sys
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from inferpool.integrations.splitting._proof.values import MOST_AXES, MOST_ELEMENTS, Terms, Value
from inferpool.integrations.splitting._proof.wire import Message, Reader, UnreadableError, damaged

# The element types in which shapes and indices are computed.
DTYPES = {1: "<f4", 6: "<i4", 7: "<i8", 9: "?", 11: "<f8"}
_LIST_FIELDS = {1: 4, 6: 5, 7: 7, 9: 5, 11: 10}
_MOST_FLOATS = 16  # longer lists are weights
_DEEPEST_SUBGRAPH = 16

Declared = tuple[int | str | None, ...]


class Node(NamedTuple):
    operator: str  # with its domain, unless that is the standard one
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


class Graph(NamedTuple):
    nodes: list[Node]  # each after those that it reads
    constants: dict[str, Value]
    inputs: dict[str, Declared | None]
    outputs: list[str]
    declared: dict[str, list[Declared]]
    captured: set[str]  # what it reads from the graphs around it


class Model(NamedTuple):
    graph: Graph
    opset: int
    functions: set[str]


def read_model(file: BinaryIO) -> Model:
    """Raises UnreadableError."""
    file.seek(4)
    if file.read(4) == b"ORTM":
        raise UnreadableError("it is in the .ort format")
    model = Reader(file).root()
    opsets = {each.integer(2) for each in model.children(8) if each.text(1) in ("", "ai.onnx")}
    if not model.has(7) or len(opsets) > 1:
        raise damaged()
    functions = {_qualified(each.text(10), each.text(1)) for each in model.children(25)}
    return Model(_graph(model.child(7), 0), max(opsets, default=0), functions)


def _qualified(domain: str, operator: str) -> str:
    return sys.intern(operator if domain in ("", "ai.onnx") else f"{domain}.{operator}")


def _graph(graph: Message, depth: int) -> Graph:
    if depth > _DEEPEST_SUBGRAPH:
        raise UnreadableError("its subgraphs are nested too deeply")
    if graph.has(15):
        raise UnreadableError("it has sparse initializers")
    nodes = [_node(each, depth) for each in graph.children(1)]
    constants = [(sys.intern(each.text(8)), _tensor(each)) for each in graph.children(5)]
    inputs, outputs, inner = ([_declared(each) for each in graph.children(n)] for n in (11, 12, 13))
    read: set[str] = set().union(*map(names_read_by, nodes))
    declared: dict[str, list[Declared]] = {}
    for name, shape in (*inputs, *outputs, *inner):
        if shape is not None:
            # People often misname an output's dimensions, which matters only if a node reads it.
            sizes = tuple(each if isinstance(each, int) else None for each in shape)
            declared.setdefault(name, []).append(shape if depth or name in read else sizes)

    given = {name for name, _ in (*constants, *inputs)}
    made = [name for node in nodes for name in node.outputs if name]
    defined = given.union(made)
    if len(defined) < len(given) + len(made) or len(dict(constants)) < len(constants):
        raise UnreadableError("it gives two values the same name")
    results = [name for name, _ in outputs]
    captured = read.union(results) - defined
    return Graph(_sorted(nodes), dict(constants), dict(inputs), results, declared, captured)


def names_read_by(node: Node) -> set[str]:
    inner = (each.captured for each in node.attributes.values() if isinstance(each, Graph))
    return set(node.inputs).union(*inner) - {""}


def _sorted(nodes: list[Node]) -> list[Node]:
    """The file's own order if it is valid, since the estimate of the peak depends on it."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.outputs}
    before = {
        at: [makers[name] for name in names_read_by(node) if name in makers]
        for at, node in enumerate(nodes)
    }
    if all(maker < at for at in before for maker in before[at]):
        return nodes
    try:
        return [nodes[at] for at in graphlib.TopologicalSorter(before).static_order()]
    except graphlib.CycleError:
        raise UnreadableError("its graph has a cycle") from None


def _node(node: Message, depth: int) -> Node:
    attributes = [(sys.intern(each.text(1)), _attribute(each, depth)) for each in node.children(5)]
    if len(dict(attributes)) < len(attributes):
        raise damaged()
    inputs, outputs = (tuple(map(sys.intern, node.texts(number))) for number in (1, 2))
    operator = _qualified(node.text(7), node.text(4))
    return Node(operator, node.text(3), inputs, outputs, dict(attributes))


def _attribute(attribute: Message, depth: int) -> Any:
    match attribute.integer(20):
        case 1:
            return [0.0, *_array(attribute.fixed(2, 4), "<f4")][-1]
        case 2:
            return attribute.integer(3)
        case 3:
            return attribute.text(4)
        case 4:
            return _tensor(attribute.child(5))
        case 5:
            return _graph(attribute.child(6), depth + 1)
        case 6:
            return _floats(attribute, 7, "<f4")
        case 7:
            return attribute.integers(8)
        case 8:
            return tuple(attribute.texts(9))
    return None  # which blocks the proof


def _floats(message: Message, number: int, dtype: str) -> Any:
    return _array(message.fixed(number, np.dtype(dtype).itemsize, may_be_packed=True), dtype)


def _array(data: bytes, dtype: str) -> Any:
    if len(data) % np.dtype(dtype).itemsize:
        raise damaged()
    return np.frombuffer(data, dtype)


def _tensor(tensor: Message) -> Value:
    shape, kind = tuple(tensor.integers(1)), tensor.integer(2)
    if len(shape) > MOST_AXES or min(shape, default=0) < 0:
        raise damaged()
    is_external = any(tensor.integers(14))
    if kind not in DTYPES or is_external:
        return Value(shape)
    dtype = DTYPES[kind]
    is_float = np.dtype(dtype).kind == "f"
    if max((math.prod(shape), *shape)) > (_MOST_FLOATS if is_float else MOST_ELEMENTS):
        return Value(shape)
    if tensor.has(9):
        elements = _array(tensor.chunks(9)[-1], dtype)
    elif is_float:
        elements = _floats(tensor, _LIST_FIELDS[kind], dtype)
    else:
        elements = np.array(tensor.integers(_LIST_FIELDS[kind]), np.int64).astype(dtype)
    if elements.size != math.prod(shape):
        return Value(shape)
    return Value(shape, None, Terms(elements.reshape(shape)))


def _declared(info: Message) -> tuple[str, Declared | None]:
    name, tensor = sys.intern(info.text(1)), info.child(2).child(1)
    if not tensor.has(2):
        return name, None
    return name, tuple(map(_dimension, tensor.child(2).children(1)))


def _dimension(dimension: Message) -> int | str | None:
    if dimension.has(1) and dimension.has(2):
        raise damaged()
    if dimension.has(1) and dimension.integer(1) >= 0:
        return dimension.integer(1)
    return sys.intern(dimension.text(2)) or None
