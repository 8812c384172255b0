"""Whatever is proved of a random graph holds in any pieces.

A graph grows by one random node at a time, which stays if ONNX Runtime can run it. Sizes are mostly
equal to the batch, so that a node which mixes rows is as likely to be valid as one which does not.
"""

import random

import numpy as np
import pytest

from support.onnx_models import random_floats
from support.proofs import assert_holds, model_of, node, proof_of, session_of

N = 4
FEED = {"x": random_floats(N, N), "cube": random_floats(N, 2, N, seed=1)}
# With shapes to infer from, the optimizer rewrites much more.
DECLARED = {"x": ["n", N], "cube": ["n", 2, N]}
# In a template, f is a tensor of floats, i of integers, and s a list of sizes. Other inputs are
# new constants: a is an axis, k a small number, and in brackets each is a list of one.
TEMPLATES = """
    f Add f f | f Mul f f | f Max f f | f MatMul f f | f Tanh f | f Softmax f :axis
    f Transpose f | f Transpose f :perm | f Flatten f :axis | f Reshape f s | f Reshape f s
    f Expand f s | f Tile f s | f Concat f f :axis | f Unsqueeze f [a] | f Squeeze f [a]
    f ReduceSum f [a] :keepdims | f CumSum f a | f Slice f [k] [k] [a] | f Slice f [0] s [a]
    f Gather f i | f Gather f i :axis | f Gather f k :axis | f GatherND f i | f Cast i :to
    f GatherElements f i :axis | f ConstantOfShape s | f Trilu f | f Gemm f f f | f Reshape f [-1]
    s Shape f | s Shape i | s Gather s [k] | s Concat s s :first | s Concat s [k] :first
    s Concat [k] s :first | s Mul s [k] | s Div s [k] | s Add s [k] | s ReduceProd s | s Min s [k]
    i ArgMax f :axis :keepdims | i Add i i | i Add i k | i Mul i k | i Sub k i | i Max i k
    i Div i k | i Unsqueeze i [a] | i Concat i i :axis | i Expand i s | i Transpose i
    i Reshape i s | i Add i s | i Identity s | i Tile i s | i Gather i i
"""
START = [
    node("Shape", "x", "n", end=1),
    node("Squeeze", "n", "count"),
    node("Range", "zero count one", "rows"),
]


def grow(seed, attempts):
    """Yields each valid graph on the way, with its newest value as the output."""
    chance = random.Random(seed)
    templates = [
        each.split() for line in TEMPLATES.strip().splitlines() for each in line.split("|")
    ]
    nodes, constants = list(START), {"zero": 0, "one": 1, "square": random_floats(N, N, seed=2)}
    values = {"f": [*FEED, "square"], "i": ["rows"], "s": ["n"]}

    def operand(word, name):
        if word in values:
            return chance.choice(values[word])
        numbers = {"a": [0, 1, 2, -1], "k": [-1, 0, 1, 2, 4]}.get(word.strip("[]"))
        number = chance.choice(numbers) if numbers else int(word.strip("[]"))
        constants[name] = [number] if "[" in word else number
        return name

    for step in range(attempts):
        kind, operator, *words = chance.choice(templates)
        attributes = {
            ":axis": {"axis": chance.choice([0, 1, 2, -1])},
            ":first": {"axis": 0},
            ":keepdims": {"keepdims": chance.choice([0, 1])},
            ":perm": {"perm": chance.sample(range(3), 3)},
            ":to": {"to": 1},
        }
        chosen = {k: v for word in words for k, v in attributes.get(word, {}).items()}
        inputs = [operand(w, f"c{step}.{at}") for at, w in enumerate(words) if w[0] != ":"]
        if operator == "Div" and constants[inputs[1]] in (0, [0]):
            continue
        new = node(operator, " ".join(inputs), name := f"v{step}", **chosen)
        used = {k: v for k, v in constants.items() if any(k in n.input for n in [*nodes, new])}
        model = model_of([*nodes, new], FEED, used, declared=DECLARED if seed % 2 else None)
        try:
            session = session_of(model, optimize=False)
            (result,) = session.run(None, FEED)
        except Exception:
            continue
        if 0 < result.size <= 1024 and np.abs(result).max() <= (16 if kind == "s" else 100):
            yield model, session
            # Mostly build on what may still be proved. A piece must be able to run all the nodes.
            if (
                kind == "s"
                or not isinstance(obstacle := proof_of(model, FEED), str)
                or "output" in obstacle
            ):
                nodes.append(new)
                values[kind].append(name)


def needed_part(model):
    """A node that nothing needs still runs, and may fail in a piece."""
    needed, kept = {model.graph.output[0].name}, []
    for each in reversed(model.graph.node):
        if needed.intersection(each.output):
            needed.update(each.input)
            kept.append(each)
    part = type(model)()
    part.CopyFrom(model)
    del part.graph.node[:]
    part.graph.node.extend(reversed(kept))
    return part


@pytest.mark.parametrize("seed", range(8))
def test_what_is_proved_holds(seed):
    proved = blocked = 0
    for model, _ in grow(seed, attempts=100):
        if isinstance(proof := proof_of(model, FEED), str):
            blocked += 1
        else:
            proved += 1
            for optimize in (False, True):
                assert_holds(proof, session_of(needed_part(model), optimize), FEED)
    assert proved > 0
    assert blocked > 0
