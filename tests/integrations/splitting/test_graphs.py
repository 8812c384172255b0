"""The proof on whole graphs: what exporters write, and what only looks independent."""

import io
import tracemalloc

import numpy as np
import pytest
from onnx import helper, numpy_helper

from inferpool.integrations.splitting._proof.graph import read_model
from inferpool.integrations.splitting._proof.wire import UnreadableError
from support.onnx_models import random_floats
from support.proofs import assert_holds, model_of, node, proof_of, session_of

F32 = np.float32
FEED = {"x": random_floats(4, 4)}
CONSTANTS = {"0": 0, "1": 1, "4": 4, "[0]": [0], "[1]": [1], "[2]": [2], "[4]": [4], "[-1]": [-1]}
CONSTANTS |= {"one": np.ones((1, 4), "f4"), "square": random_floats(4, 4), "true": True}
# What most of the graphs start with: n is the batch size, and `rows` counts up to it.
START = "Shape x s; Gather s,0 n; Unsqueeze n,[0] [n]; Range 0,n,1 rows; Unsqueeze rows,[1] column"


def graph(text, **more):
    """Nodes are `Operator inputs outputs attribute=number`, and lists have commas."""
    nodes = []
    for line in f"{START}; {text}".split(";"):
        operator, inputs, outputs, *pairs = (word.replace(",", " ") for word in line.split())
        attributes = {name: int(number) for name, number in (p.split("=") for p in pairs)}
        nodes.append(node(operator, inputs, outputs, **attributes))
    return model_of(nodes, FEED, CONSTANTS, ["y"], **more)


INDEPENDENT = {
    "own row": "Gather x,rows y",
    "own row, flattened": "Reshape x,[-1] f; Mul column,4 i; Add i,[2] j; Gather f,j y",
    "own row, by pairs": "Mul column,0 z; Concat column,z i axis=1; GatherND x,i y",
    "own largest": "ArgMax x a axis=1; Mul column,4 i; Add i,a j; Reshape x,[-1] f; Gather f,j y",
    "merged with heads": "Mul [n],[2] h; Concat h,[2] t axis=0; Reshape x,t m; Softmax m p;"
    " Reshape p,s y",
    "batch as inner factor": "Transpose x t; Reshape t,[-1] f; Relu f r; Concat [4],[n] u axis=0;"
    " Reshape r,u y",
    "a constant for each row": "Expand one,s e; ConstantOfShape s z; Concat x,e,z y axis=1",
    "tiled for each row": "Concat [n],[1] t axis=0; Tile one,t e; Add x,e y",
    "expand as exported": "Equal s,[-1] e; Where e,[1],s t; Expand one,t o; Mul x,o y",
    "counted elements": "Size x c; Unsqueeze c,[0] t; Reshape x,t y",
    "multiplied sizes": "ReduceProd s c; Div c,[2] h; Concat h,[2] t axis=0; Reshape x,t y",
    "only a shape is read": "Max column,[1] m; Shape m t; Expand one,t e; Add x,e y",
    "whole slice": "Slice x,[0],[n] y",
    "mixing in what is not asked for": "Softmax x unused axis=0; Relu x y",
    "fixed parts": "DynamicQuantizeLinear square q,c,z; Mul x,c m; Unsqueeze [0],[0] i;"
    " ScatterND square,i,one w; Constant _ k value_int=1; Cast k f to=1; MatMul m,w p; Add p,f y",
}
DEPENDENT = {
    "Softmax": "Softmax x y axis=0",
    "ReduceMean": "ReduceMean x,[0] m; Sub x,m y",
    "ReduceMax": "ReduceMax x m; Div x,m y",
    "Cast (node 'f') computes with the size": "Cast n f to=1; Div x,f y",
    "Cast (node 'g') computes with the size": "Cast column g to=1; Add x,g y",
    "takes one scale": "DynamicQuantizeLinear x q,c,z; DequantizeLinear q,c,z y",
    "MatMul": "Transpose x t; MatMul x,t y",
    "MatMul (node 'y') is used": "Transpose x t; Relu t r; Transpose r u; Squeeze one,[0] v;"
    " MatMul u,v y",
    "BiasGelu": "ReduceSum x,[1] r keepdims=0; Cast [1] b to=1; ms.BiasGelu r,b y",
    "Add (node 'y') mixes": "Add x,square y",
    "Mul (node 'y') mixes": "Transpose x t; Mul x,t y",
    "Sub (node 'y') mixes": "ReduceSum x,[1] r keepdims=0; Sub x,r y",
    "Reshape (node 'y') mixes": "Concat [4],[n] t axis=0; Reshape x,t y",
    "Reshape (node 'r') mixes": "Transpose x t; Reshape t,s r; Softmax r y",
    "Squeeze": "ReduceSum x,[1] r; Squeeze r y",
    "Slice (node 'y') mixes": "Slice x,[0],[2] y",
    "Slice (node 'p') computes": "Slice square,[0],[n] p; Add x,p y",
    "Concat": "Concat x,one y axis=0",
    "Gather (node 'y') mixes": "Mul rows,0 z; Gather x,z y",
    "Gather (node 'p') computes": "Gather square,rows p; Add x,p y",
    "Gather (node 'g') mixes": "Reshape x,[-1] f; Mul rows,4 i; Sub i,1 j; Gather f,j g; Relu g y",
    "Gather (node 'h') mixes": "Transpose x t; Reshape t,[-1] f; Mul rows,4 i; Gather f,i h;"
    " Relu h y",
    "GatherND": "Concat column,column i axis=1; GatherND x,i y",
    "Sub (node 'r') computes": "Sub n,1 m; Sub m,rows r; Gather x,r y",
    "Greater": "Greater n,1 g; Where g,x,one y",
    "Expand": "Expand n,[n] e; Gather square,e y",
    "the output 'y' holds the size": "Identity rows y",
    "RandomNormalLike (node 'r') has no rule": "RandomNormalLike one r; Add x,r y",
    "draws random numbers": "Dropout x,_,true y",
    "no output has a row": "Relu square y",
    "LayerNormalization (node 'l') has no rule for its output 'y'": "Squeeze one,[0] w;"
    " LayerNormalization x,w l,y",
}


@pytest.mark.parametrize("text", INDEPENDENT.values(), ids=INDEPENDENT)
def test_independent_rows_are_proved(text):
    model = graph(text)
    assert_holds(proof_of(model, FEED), session_of(model), FEED)


@pytest.mark.parametrize(("obstacle", "text"), DEPENDENT.items(), ids=DEPENDENT)
def test_the_obstacle_is_named(obstacle, text):
    model = graph(text)
    session_of(model)  # it is a valid model
    assert obstacle in proof_of(model, FEED)


def test_only_the_outputs_asked_for_matter():
    nodes = [node("MaxPool", "x", "y places", kernel_shape=[2])]
    feed = {"x": random_floats(4, 4, 4)}
    model = model_of(nodes, feed)
    assert_holds(proof_of(model, feed, ["y"]), session_of(model), feed, ["y"])
    assert "'places'" in proof_of(model, feed)


def test_an_input_as_long_as_the_batch_is_not_cut():
    feed = FEED | {"bias": random_floats(4)}
    model = model_of([node("Add", "x bias")], feed)
    proof = proof_of(model, feed)
    assert proof.inputs == {"x": 0}
    assert_holds(proof, session_of(model), feed)


def test_an_initializer_counts_only_while_nothing_overrides_it():
    feed = FEED | {"axes": np.array([0])}
    nodes = [node("ReduceSum", "x axes")]
    model = model_of(nodes, feed, {"axes": [1]}, declared={"axes": [1]})
    assert_holds(proof_of(model, FEED), session_of(model), FEED)
    assert "depends on the data" in proof_of(model, feed)
    assert "depends on the data" in proof_of(model, FEED, replaced={"axes"})


def test_a_false_declaration_blocks():
    """The runtime takes the shape of `r` for a constant, and so puts all rows in one."""
    model = graph("Relu x r; Shape r t end=1; Concat t,[-1] u axis=0; Reshape r,u v; Softmax v y")
    model.graph.value_info.append(helper.make_tensor_value_info("r", 1, [1, 4]))
    assert "'r' is declared as [1, 4]" in proof_of(model, FEED)


def declare(model, **shapes):
    model.graph.value_info.extend(helper.make_tensor_value_info(n, 1, s) for n, s in shapes.items())
    return model


def test_a_false_declaration_blocks_what_only_a_branch_reads():
    def branch(name):
        nodes = [node("Shape", "r", f"{name}.n", end=1), node("Expand", f"r {name}.n", name)]
        return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, 1, None)])

    feed = {"x": random_floats(4)}
    choice = node("If", "true", then_branch=branch("a"), else_branch=branch("b"))
    model = declare(model_of([node("Relu", "x", "r"), choice], feed, CONSTANTS), r=[4])
    assert "'r' is declared as [4]" in proof_of(model, feed)


def test_a_false_declaration_blocks_though_its_value_is_not_needed():
    """The runtime merges `r` with its twin, and then takes its shape for a constant."""
    text = (
        "Relu x r; Shape r t end=1; Concat t,[-1] u axis=0; Reshape r,u y; Relu x twin; Neg twin z"
    )
    model = declare(graph(text, declared={"x": ["n", 4]}), twin=[1, 4])
    assert session_of(model).run(None, FEED)[0].shape == (1, 16)
    assert "'twin' is declared as [1, 4]" in proof_of(model, FEED)


def test_one_name_for_two_sizes_blocks_a_reshape_from_one_to_the_other():
    feed = {"x": random_floats(4, 2, 2), "w": random_floats(4, 4)}
    declared = {"x": ["n", "?", 2], "w": ["n", "?"]}
    nodes = [node("Shape", "w", "s"), node("Gather", "s 1", "g"), node("Unsqueeze", "g [0]", "u")]
    nodes += [node("Concat", "[0] u [-1]", "t", axis=0), node("Reshape", "x t")]
    model = model_of(nodes, feed, CONSTANTS, declared=declared)
    assert session_of(model).run(None, feed)[0].shape == (4, 2, 2)  # rather than (4, 4, 1)
    assert "declared with one name" in proof_of(model, feed)
    model = model_of([node("Reshape", "x [-1]")], feed, CONSTANTS, declared=declared)
    assert_holds(proof_of(model, feed), session_of(model), feed)


def test_an_output_may_be_misnamed_but_not_given_a_false_size():
    """The runtime merges the two nodes into one that reshapes to the declared sizes."""
    model = graph("Reshape x,[-1] f; Reshape f,s y", declared={"x": ["n", 4]})
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, ["n", "n"]))
    assert_holds(proof_of(model, FEED), session_of(model), FEED)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, [4, 4]))
    assert "'y' is declared as [4, 4]" in proof_of(model, FEED)


def test_one_name_for_a_growing_and_a_fixed_dimension_blocks():
    """The runtime takes one for the other, in shapes and when it reuses a buffer."""
    feed = FEED | {"w": random_floats(4, 4)}
    nodes = [node("Relu", "x", "r"), node("MatMul", "r w")]
    model = model_of(nodes, feed, declared={"x": ["n", 4], "w": [4, "m"]})
    assert_holds(proof_of(model, feed), session_of(model), feed)
    assert "'r' is declared as ['m', 4]" in proof_of(declare(model, r=["m", 4]), feed)


@pytest.mark.parametrize(
    ("text", "constants"),
    [
        ("Div a,b d; Mul d,b m; Sub a,m k", {"a": 1, "b": 2}),
        ("Div a,b d; Mul d,b m; Cast m i to=7; Sub 1,i k", {"a": F32(1), "b": F32(41)}),
        ("Cast 4 f to=11; Mul f,a m; Ceil m c; Cast c i to=7; Sub i,4 k", {"a": 1 + 1e-10}),
        ("ReduceProd a p keepdims=0; Sub p,b k", {"a": [2**53 + 1, 1], "b": 2**53}),
    ],
    ids=["whole reciprocal", "rounded reciprocal", "almost one", "long product"],
)
def test_a_number_that_the_runtime_computes_otherwise_is_not_followed(text, constants):
    """By the specification k is 1. The runtime can make it 0, the batch axis."""
    model = graph(f"{text}; CumSum x,k y")
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    session_of(model)
    assert isinstance(proof_of(model, FEED), str)


def test_a_constant_has_the_type_of_its_attribute():
    model = graph("Add c,c d; Cast d i to=7; Sub 1,i k; CumSum x,k y")
    model.graph.node.append(node("Constant", "", "c", value_int=0.5))
    assert "CumSum (node 'y') mixes" in proof_of(model, FEED)


@pytest.mark.parametrize(
    ("operator", "more"),
    [("Softmax", b"\x25Relu"), ("Relu", b"\xa2\x80\x80\x80\x10\x07Softmax")],
    ids=["wrong wire type", "tag of 33 bits"],
)
def test_a_field_that_protobuf_reads_otherwise_is_damage(operator, more):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    last = node(operator, "x", axis=0).SerializeToString() + more
    data = model_of([], FEED, outputs=["y"]).SerializeToString() + field(7, field(1, last))
    assert np.allclose(session_of(data).run(None, FEED)[0].sum(axis=0), 1)
    with pytest.raises(UnreadableError, match="damaged"):
        proof_of(data, FEED)


@pytest.mark.parametrize(
    ("condition", "obstacle"),
    [
        ("Gather s,1 w; Equal w,4 c", None),
        ("Gather s,1 w; Equal w,1 c", "Softmax"),
        ("Equal n,4 c", "Equal"),
        ("ReduceMax square m; Cast m c to=9", "branches on the data"),
    ],
)
def test_a_branch_is_followed_if_it_is_certain(condition, obstacle):
    def branch(name, axis):
        nodes = [node("Softmax", "x", name, axis=axis)]
        return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, 1, None)])

    model = graph(condition)
    model.graph.node.append(node("If", "c", then_branch=branch("a", 1), else_branch=branch("b", 0)))
    if obstacle:
        assert obstacle in proof_of(model, FEED)
    else:
        assert_holds(proof_of(model, FEED), session_of(model), FEED)


def test_a_function_is_not_taken_for_the_operator_of_its_name():
    model = graph("ms.Gelu x y")
    body = [node("Softmax", "x", axis=0)]
    model.functions.append(
        helper.make_function("com.microsoft", "Gelu", ["x"], ["y"], body, model.opset_import)
    )
    assert "is a function" in proof_of(model, FEED)


def test_an_unknown_opset_blocks():
    assert "its opset is 99" in proof_of(graph("Relu x y", opset=99), FEED)


def test_nodes_may_be_in_any_order():
    model = graph(INDEPENDENT["merged with heads"])
    model.graph.node.reverse()
    assert_holds(proof_of(model, FEED), session_of(model), FEED)


def test_a_graph_in_two_parts_is_merged():
    """As protobuf does, when files are concatenated."""
    first, second = graph("Softmax x z axis=0"), graph("Relu z y")
    del first.graph.node[:-1], second.graph.node[:-1]
    for field in ("input", "output", "initializer"):
        second.graph.ClearField(field)
    assert "Softmax" in proof_of(first.SerializeToString() + second.SerializeToString(), FEED)


def test_weights_are_not_read():
    class Counted(io.BytesIO):
        total = 0

        def read(self, size):
            self.total += size
            return super().read(size)

    weights = random_floats(1024, 1024)
    nodes = [node("Constant", "", "c", value=numpy_helper.from_array(weights))]
    file = Counted(model_of(nodes, FEED, {"w": weights}).SerializeToString())
    assert read_model(file).graph.constants["w"].shape == (1024, 1024)
    assert file.total < 4096


@pytest.mark.parametrize(
    ("last", "constants"),
    [
        (node("Tile", "long times"), {"long": [[1] * 4096], "times": [4096, 0]}),
        (node("Max", "long place" + " 1" * 99), {"long": [1] * 60_000}),
        (node("Split", "long n", "y" + " _" * 400), {"long": [1] * 2**15}),
    ],
    ids=["empty result", "many inputs", "negative sizes"],
)
def test_a_small_file_takes_little_memory(last, constants):
    constants = constants | {"1": 1, "n": [2**15, -(2**15)] * 200 + [2**15], "v": random_floats(4)}
    data = model_of([node("ArgMax", "v", "place"), last], FEED, constants).SerializeToString()
    tracemalloc.start()
    try:
        assert isinstance(proof_of(data, FEED), str)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 16 << 20


def test_nodes_that_are_blocked_count_toward_the_work_allowed():
    nodes = [node("Reshape", "x long", f"y{at}") for at in range(300)]
    assert "too much to follow" in proof_of(model_of(nodes, FEED, {"long": [2] * 2**16}), FEED)


def test_a_damaged_model_gets_an_answer():
    data, random = graph(INDEPENDENT["own largest"]).SerializeToString(), np.random.default_rng(0)
    answers = set()
    for _ in range(400):
        damaged = bytearray(data if random.random() < 0.9 else data[: random.integers(len(data))])
        for at in random.integers(0, len(damaged), 2 if damaged else 0):
            damaged[at] = random.integers(256)
        try:
            answers.add(type(proof_of(bytes(damaged), FEED, ["y"])).__name__)
        except UnreadableError:
            answers.add("unreadable")
    assert answers == {"Proof", "str", "unreadable"}


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not an ONNX model"),
        (bytes(1 << 20), "not an ONNX model"),
        (b"\x14\0\0\0ORTM", ".ort format"),
        (b"\x08\x01" * 500_000, "too large"),
    ],
    ids=["empty", "pointer", "zeros", "ort", "endless"],
)
def test_what_is_no_model_is_told_so(data, reason):
    with pytest.raises(UnreadableError, match=reason):
        read_model(io.BytesIO(data))
