"""Reading and rewriting the graphs of a serialized ONNX model."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from inferpool.integrations.onnxruntime._protobuf import field, fields

# Field numbers from onnx.proto.
_MODEL_GRAPH = 7
_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_INPUT, _GRAPH_OUTPUT = 1, 5, 11, 12
_NODE_INPUT, _NODE_OUTPUT, _NODE_OPERATOR, _NODE_ATTRIBUTE, _NODE_DOMAIN = 1, 2, 4, 5, 7
_ATTRIBUTE_NAME, _ATTRIBUTE_GRAPH = 1, 6
_VALUE_NAME = 1
_TENSOR_NAME = 8
EXTERNAL_DATA = 13

# For each kind of message, the fields that lead to graphs and initializers.
_CHILDREN = {
    "model": {_MODEL_GRAPH: "graph"},
    "graph": {_GRAPH_NODE: "node", _GRAPH_INITIALIZER: "tensor"},
    "node": {_NODE_ATTRIBUTE: "attribute"},
    "attribute": {_ATTRIBUTE_GRAPH: "graph"},
    "tensor": {},
}
_WIRING = (_NODE_INPUT, _NODE_OUTPUT, _NODE_OPERATOR, _NODE_DOMAIN)
# Without a seed of their own, these add their node's index to the one from `set_seed`.
_RANDOM_OPERATORS = (b"RandomNormal", b"RandomUniform", b"Multinomial")


def _values(message: bytes, wanted: int) -> Iterator[bytes]:
    return (value for number, value, _ in fields(message) if number == wanted)


def _graph_in(attribute: bytes) -> bytes | None:
    """Stops at the lists, which come later and have millions of fields in a tree ensemble."""
    for number, value, _ in fields(attribute):
        if number >= _ATTRIBUTE_GRAPH:
            return value if number == _ATTRIBUTE_GRAPH else None
    return None


def _subgraphs(node: bytes) -> Iterator[bytes]:
    return filter(None, map(_graph_in, _values(node, _NODE_ATTRIBUTE)))


def graphs_in(model: bytes) -> Iterator[bytes]:
    """The main graph first."""
    pending = list(_values(model, _MODEL_GRAPH))
    while pending:
        yield (graph := pending.pop())
        pending += (inner for node in nodes_of(graph) for inner in _subgraphs(node))


def nodes_of(graph: bytes) -> list[bytes]:
    return list(_values(graph, _GRAPH_NODE))


def with_nodes(graph: bytes, nodes: list[bytes]) -> bytes:
    rest = (whole for number, _, whole in fields(graph) if number != _GRAPH_NODE)
    return b"".join([*(field(_GRAPH_NODE, node) for node in nodes), *rest])


def operator_of(node: bytes) -> bytes:
    return next(_values(node, _NODE_OPERATOR), b"")


def wiring_of(node: bytes) -> bytes:
    """Its operator, inputs and outputs."""
    return b"".join(whole for number, value, whole in fields(node) if number in _WIRING and value)


def outputs_of(node: bytes) -> set[bytes]:
    return set(filter(None, _values(node, _NODE_OUTPUT)))


def inputs_of(node: bytes) -> set[bytes]:
    """With the outer values that its subgraphs read."""
    names = set(_values(node, _NODE_INPUT))
    for graph in _subgraphs(node):
        read = _declared(graph, _GRAPH_OUTPUT).union(*map(inputs_of, nodes_of(graph)))
        names |= read - _names_defined_in(graph)
    return names


def _declared(graph: bytes, number: int) -> set[bytes]:
    return {next(_values(value, _VALUE_NAME)) for value in _values(graph, number)}


def _initializers_of(graph: bytes) -> set[bytes]:
    return {next(_values(tensor, _TENSOR_NAME)) for tensor in _values(graph, _GRAPH_INITIALIZER)}


def _names_defined_in(graph: bytes) -> set[bytes]:
    given = _initializers_of(graph) | _declared(graph, _GRAPH_INPUT)
    return given.union(*map(outputs_of, nodes_of(graph)))


def rewritten(
    data: bytes, wanted: str, change: Callable[[bytes], bytes], kind: str = "model"
) -> bytes:
    """With each "graph" or each initializer ("tensor") changed."""
    if kind == "attribute" and not _graph_in(data):
        return data
    children = _CHILDREN[kind]
    data = b"".join(
        field(number, rewritten(value, wanted, change, children[number]))
        if number in children
        else whole
        for number, value, whole in fields(data)
    )
    return change(data) if kind == wanted else data


def all_wiring(model: bytes) -> list[bytes]:
    return [wiring_of(node) for graph in graphs_in(model) for node in nodes_of(graph)]


def depends_on_set_seed(model: bytes) -> bool:
    """Whether saving it may change the random numbers that it draws after `set_seed`.

    Saving renumbers the nodes. Dropout draws in the order of execution instead, which is certain
    to be kept only in the main graph.
    """
    return any(
        b"seed" not in (next(_values(of, _ATTRIBUTE_NAME)) for of in _values(node, _NODE_ATTRIBUTE))
        for index, graph in enumerate(graphs_in(model))
        for node in nodes_of(graph)
        if operator_of(node).startswith(_RANDOM_OPERATORS)
        or (index and b"Dropout" in operator_of(node))
    )


def shadowed_initializers(model: bytes) -> set[bytes]:
    """The names that a subgraph and an enclosing graph both define, either as an initializer."""

    def search(graph: bytes, outer_weights: set[bytes], outer: set[bytes]) -> Iterator[bytes]:
        weights, names = _initializers_of(graph), _names_defined_in(graph)
        yield from (weights & outer) | (names & outer_weights)
        for inner in (inner for node in nodes_of(graph) for inner in _subgraphs(node)):
            yield from search(inner, outer_weights | weights, outer | names)

    return set(search(next(graphs_in(model)), set(), set()))
