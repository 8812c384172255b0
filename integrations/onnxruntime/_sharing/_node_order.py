"""Running a saved model's nodes in the order in which the original ran them.

The order decides a run's peak, and which numbers each seeded Dropout draws. By default ONNX Runtime
derives it from how the nodes are listed, and derives another once they are listed in that order.
So a stored model lists its nodes as they are to run, and is loaded with `PRIORITY_BASED`, which
follows the list, except that Shape and Size run as early as they can.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, cast

import numpy

from inferpool.integrations.onnxruntime._native import extension
from inferpool.integrations.onnxruntime._sharing import _graphs
from inferpool.integrations.onnxruntime._tiny_model import node, tiny_model

AS_LISTED = extension.ExecutionOrder.PRIORITY_BASED


def _in_default_order(nodes: list[bytes]) -> list[bytes]:
    """Depth first from the nodes that feed no other, always taking the last listed first."""
    producers = {name: at for at, each in enumerate(nodes) for name in _graphs.outputs_of(each)}
    sources = [
        sorted({producers[name] for name in _graphs.inputs_of(each) if name in producers})
        for each in nodes
    ]
    leaves = sorted(set(range(len(nodes))).difference(*sources))
    stack, visited, order = [(at, False) for at in leaves], set(), []
    while stack:
        at, is_ready = stack.pop()
        if is_ready:
            order.append(nodes[at])
        elif at not in visited:
            visited.add(at)
            stack += [(at, True), *((source, False) for source in sources[at])]
    return order


def _listing(nodes: list[bytes]) -> tuple[bytes, ...]:
    """Loading turns Constant nodes into initializers."""
    kept = (each for each in nodes if _graphs.operator_of(each) != b"Constant")
    return tuple(map(_graphs.wiring_of, kept))


def listed_as_run(saved: bytes, original: Path) -> bytes:
    """ONNX Runtime saves a graph in its order of execution, but an unchanged subgraph as it was."""
    main, *subgraphs = _graphs.graphs_in(saved)
    if not subgraphs:
        return saved
    # Slices of a view do not copy the weights.
    _, *originals = _graphs.graphs_in(cast(bytes, memoryview(original.read_bytes())))
    unchanged = {_listing(_graphs.nodes_of(graph)) for graph in originals}
    unchanged.discard(_listing(_graphs.nodes_of(main)))

    def reordered(graph: bytes) -> bytes:
        nodes = _graphs.nodes_of(graph)
        is_unchanged = _listing(nodes) in unchanged
        return _graphs.with_nodes(graph, _in_default_order(nodes)) if is_unchanged else graph

    return _graphs.rewritten(saved, "graph", reordered)


def follows_the_list(options: Any) -> bool:
    """The runtime does not show its plan, so run two nodes that fail, and see which one did."""
    names = ("listed_first", "listed_second")
    model = tiny_model([node("MatMul", ["x", "x"], name) for name in names], names)
    session = extension.InferenceSession(options, model, False, False)
    session.initialize_session(["CPUExecutionProvider"], [{}], set())
    try:
        session.run(list(names), {"x": numpy.ones((1, 2), numpy.float32)}, None)
    except Exception as error:
        if not any(name in str(error) for name in names):
            raise
        return names[0] in str(error)
    return False
