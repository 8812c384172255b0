"""A session whose weights are shared behaves as one whose weights are not."""

import gc
import json
import mmap
import os
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import inferpool
from inferpool.integrations.onnxruntime._sharing import _saved_model
from inferpool.integrations.onnxruntime._sharing._weight_layout import Span, places
from support import MIB, run_python
from support.onnx_models import random_floats, serialize
from support.onnx_sessions import VERSION, since
from support.packed_models import packed_models
from support.shared_weights import (
    FEED,
    SIDE,
    as_file,
    bits,
    check_not_shared,
    check_shared,
    dense,
    in_new_process,
    interface,
    load,
    load_unshared,
    options_with,
    saved,
    turn_on,
)
from support.weight_store import entries, mapped_bytes, why_not_shared

pytestmark = since(1, 22)
LEVELS = onnxruntime.GraphOptimizationLevel


@in_new_process
def test_two_sessions_map_one_copy_and_hold_none(tmp_path):
    store, model = turn_on(tmp_path), saved(tmp_path, dense())
    sessions = [check_shared(store, model) for _ in range(2)]
    gc.collect()
    assert len(entries(store)) == 1
    assert inferpool.stats().by_runtime["onnxruntime"] < SIDE * SIDE
    del sessions
    assert mapped_bytes(store) == 0


@in_new_process
def test_a_model_that_is_only_in_memory_never_reaches_the_store(tmp_path):
    store, model = turn_on(tmp_path), dense()
    expected = bits(load_unshared(store, model))
    with (
        os.fdopen(os.memfd_create("model"), "wb", 0) as in_memory,
        tempfile.TemporaryFile(dir=tmp_path, buffering=0) as nameless,
        tempfile.NamedTemporaryFile(dir="/dev/shm", buffering=0) as on_tmpfs,
    ):
        files = [in_memory, nameless, on_tmpfs]
        for file in files:
            file.write(model)
        for source in (model, *(f"/proc/self/fd/{file.fileno()}" for file in files), on_tmpfs.name):
            assert bits(onnxruntime.InferenceSession(source, options_with())) == expected
            assert "not encrypted" in why_not_shared()
    assert sum(path.stat().st_size for path in store.rglob("*") if path.is_file()) < 5000


@in_new_process
def test_each_operator_that_packs_its_weights(tmp_path):
    store = turn_on(tmp_path)
    models = packed_models()
    for name, (model, feed) in models.items():
        if VERSION >= (1, 23) or not name.startswith("MatMulNBits 8"):
            print(name)
            assert bits(load_unshared(store, model), feed) == bits(load(model), feed)
            # These keep a packed copy of their own.
            may_gain_nothing = name == "QLinearConv int8" or (VERSION < (1, 23) and "NBits" in name)
            if not (may_gain_nothing and "would save only" in (why_not_shared() or "")):
                check_shared(store, model, feed)
    # Attention packs under the second name too.
    tested = {name.split()[0].encode() for name in models} | {b"PAttention"}
    assert tested >= _saved_model.PACKING_OPERATORS


@in_new_process
def test_every_stored_tensor_is_aligned(tmp_path):
    store = turn_on(tmp_path)
    check_shared(store, *packed_models()["GRU"])
    graph = onnx.load(entries(store)[0] / "model.onnx", load_external_data=False).graph
    data = [{pair.key: pair.value for pair in each.external_data} for each in graph.initializer]
    assert [int(place["offset"]) % 64 for place in data] == [0, 0]


@given(st.lists(st.tuples(st.integers(1, 5 * MIB), st.booleans()), max_size=30))
def test_new_places_do_not_overlap_and_large_ones_start_a_huge_page(tensors):
    is_read = {Span(at, size): read for at, (size, read) in enumerate(tensors)}
    end = 0
    for span, start in sorted(places(is_read).items(), key=lambda pair: pair[1]):
        assert start >= end
        assert start % (2 * MIB if is_read.pop(span) and span.size >= 2 * MIB else 64) == 0
        end = start + span.size
    assert not is_read


def _with_branches(seed=0):
    """Weights in the main graph, in a subgraph, and in an attribute inside a subgraph."""

    def branch(name, nodes, *weights):
        nodes.append(helper.make_node("MatMul", ["a", name], [f"{name} result"]))
        result = helper.make_tensor_value_info(f"{name} result", TensorProto.FLOAT, None)
        return helper.make_graph(nodes, name, [], [result], weights)

    def tensor(name, offset):
        return numpy_helper.from_array(random_floats(SIDE, SIDE, seed=seed + offset), name)

    constant = helper.make_node("Constant", [], ["no"], value=tensor("attribute", 2))
    branches = {
        "then_branch": branch("yes", [], tensor("yes", 1)),
        "else_branch": branch("no", [constant]),
    }
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"]),
        helper.make_node("If", ["which"], ["y"], **branches),
    ]
    inputs = {"x": TensorProto.FLOAT, "which": TensorProto.BOOL}
    return serialize(nodes, inputs, ["y"], {"w": random_floats(SIDE, SIDE, seed=seed)})


def _save_apart(folder, model):
    folder.mkdir()
    onnx.save(
        onnx.load_from_string(model),
        folder / "model.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=False,
        convert_attribute=True,
    )
    return folder / "model.onnx"


def _check_both_branches(store, model, **keywords):
    for which in (True, False):
        check_shared(store, model, FEED | {"which": np.array(which)}, **keywords)


saves_subgraph_weights = pytest.mark.skipif(
    VERSION <= (1, 23), reason="it cannot save these subgraphs, so the model loads unshared"
)


@saves_subgraph_weights
@in_new_process
def test_a_change_to_any_external_file_is_seen(tmp_path):
    store = turn_on(tmp_path)
    model = _save_apart(tmp_path / "model", _with_branches())
    _save_apart(tmp_path / "other", _with_branches(seed=10))
    _check_both_branches(store, model)
    for count, name in enumerate(("w", "yes", "attribute"), start=2):
        with model.with_name(name).open("r+b") as file:
            file.write((tmp_path / "other" / name).read_bytes())
        _check_both_branches(store, model)
        assert len(entries(store)) == count


@in_new_process
def test_links_as_in_hugging_faces_cache(tmp_path):
    store, snapshot = turn_on(tmp_path), tmp_path / "snapshot"
    blobs = _save_apart(tmp_path / "blobs", dense()).parent
    saved(blobs, _save_apart(tmp_path / "new", dense(1)).with_name("w").read_bytes(), "new")
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to("../blobs/model.onnx")
    for blob in ("w", "new"):
        (snapshot / "w").unlink(missing_ok=True)
        (snapshot / "w").symlink_to(f"../blobs/{blob}")
        check_shared(store, snapshot / "model.onnx")
    assert len(entries(store)) == 2


@in_new_process
def test_data_outside_the_models_folder_is_never_stored(tmp_path):
    store, data = turn_on(tmp_path), tmp_path / "w"
    model = onnx.load_from_string(dense())
    weight = model.graph.initializer.add(name="far", data_type=1, dims=[SIDE, SIDE])
    weight.data_location = TensorProto.EXTERNAL
    location = weight.external_data.add(key="location")
    model.graph.node[1].CopyFrom(helper.make_node("MatMul", ["a", "far"], ["y"]))
    data.write_bytes(random_floats(SIDE, SIDE, seed=1).tobytes())
    for location.value in (str(data), "../" * 30 + str(data)):
        with suppress(Fail):  # a newer runtime refuses it
            load(saved(tmp_path, model.SerializeToString()), enable_fallback=0)
        assert "outside its folder" in why_not_shared()
    assert not entries(store)


@since(1, 32)
@in_new_process
def test_a_model_that_would_not_load_gives_the_same_error(tmp_path):
    store = turn_on(tmp_path)
    escaping = _save_apart(tmp_path / "escaping", dense())
    check_shared(store, escaping)
    escaping.with_name("w").rename(tmp_path / "outside")
    escaping.with_name("w").symlink_to(tmp_path / "outside")
    for model in (escaping, tmp_path / "absent.onnx", tmp_path, dense()[:-9], b""):
        errors = []
        for loader in (partial(load_unshared, store), load):
            with pytest.raises(Exception, match=r"ONNXRuntimeError|filesystem") as raised:
                loader(model, enable_fallback=0)
            errors.append(repr(raised.value))
        assert errors[0] == errors[1]


@in_new_process
def test_metadata_and_overridable_initializers(tmp_path):
    store, model = turn_on(tmp_path), onnx.load_from_string(dense())
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [SIDE, SIDE]))
    model.producer_name, model.doc_string, model.model_version = "me", "about", 7
    helper.set_model_props(model, {"labels": "a,b", "location": "Zürich"})
    session = check_shared(store, model.SerializeToString())
    assert [each.name for each in session.get_overridable_initializers()] == ["w"]
    assert not session.run(None, FEED | {"w": np.zeros((SIDE, SIDE), np.float32)})[0].any()
    model.ir_version = 3  # where an initializer is an input too, yet cannot be overridden
    check_shared(store, model.SerializeToString())


@in_new_process
def test_a_weight_that_is_an_output_outlives_its_session(tmp_path):
    weight = random_floats(SIDE, SIDE)
    model = serialize([helper.make_node("Neg", ["x"], ["y"])], ["x"], ["y", "w"], {"w": weight})
    session = check_shared(turn_on(tmp_path), model)
    output = session.run(["w"], FEED)[0]
    value = session.run_with_ort_values(
        ["w"], {"x": onnxruntime.OrtValue.ortvalue_from_numpy(weight)}
    )
    del session
    assert np.array_equal(output, weight)
    assert np.array_equal(value[0].numpy(), weight)


def _overriding(method, name, size):
    options = options_with()
    getattr(options, f"add_free_dimension_override_by_{method}")(name, size)
    return options


@in_new_process
def test_what_changes_the_graph_has_its_own_entry(tmp_path):
    store, proto = turn_on(tmp_path), onnx.load_from_string(dense())
    proto.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, ["rows", "columns"]))
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    model = proto.SerializeToString()
    variations = [
        {},
        *(
            {"make_options": make}
            for make in (
                partial(options_with, graph_optimization_level=LEVELS.ORT_DISABLE_ALL),
                partial(options_with, graph_optimization_level=LEVELS.ORT_ENABLE_BASIC),
                partial(options_with, {"optimization.enable_gelu_approximation": "1"}),
                partial(options_with, {"session.disable_prepacking": "1"}),
                partial(_overriding, "name", "rows", 3),
                partial(_overriding, "name", "columns", SIDE),
                partial(_overriding, "denotation", "DATA_BATCH", 3),
            )
        ),
        {"disabled_optimizers": ["ConstantFolding"]},
    ]
    for count, keywords in enumerate(variations, start=1):
        check_shared(store, model, **keywords)
        assert len(entries(store)) == count
    os.environ["ORT_DISABLE_FLASH_ATTENTION"] = "1"
    check_shared(store, model)
    assert len(entries(store)) == len(variations) + 1


@in_new_process
def test_threads_logging_and_the_names_of_providers_need_no_other_entry(tmp_path):
    store = turn_on(tmp_path)
    spinless = {"session.intra_op.allow_spinning": "0"}
    options = partial(options_with, spinless, intra_op_num_threads=2, logid="mine")
    check_shared(store, dense(), make_options=options, providers=["CPUExecutionProvider"])
    check_shared(store, dense(), providers=onnxruntime.get_available_providers())
    onnxruntime.InferenceSession(as_file(dense()))
    assert why_not_shared() is None
    assert len(entries(store)) == 1


@in_new_process
def test_options_stay_as_given_and_can_be_passed_on(tmp_path):
    store, options = turn_on(tmp_path), _overriding("name", "rows", 3)
    options.add_session_config_entry("my.own", "entry")
    shown = load(dense(), options).get_session_options()
    for each in (options, shown):
        assert each.graph_optimization_level == LEVELS.ORT_ENABLE_ALL
        assert each.optimized_model_filepath == ""
        assert each.get_session_config_entry("my.own") == "entry"
    load(dense(), shown)
    assert why_not_shared() is None
    assert len(entries(store)) == 1


@in_new_process
def test_a_session_that_is_made_again_reads_its_model_again(tmp_path):
    store, path = turn_on(tmp_path), saved(tmp_path, dense())
    session = load(path)
    saved(tmp_path, dense(1))
    session.set_providers(["CPUExecutionProvider"])
    assert why_not_shared() is None
    plain = load_unshared(store, path)
    assert (bits(session), interface(session)) == (bits(plain), interface(plain))
    inferpool.uninstall()
    session.set_providers(["CPUExecutionProvider"])
    assert bits(session) == bits(plain)


@in_new_process
def test_the_fallback_after_a_provider_fails_is_shared(tmp_path):
    store = turn_on(tmp_path)
    session = load(dense(), providers=["CPUExecutionProvider"], provider_options=[{}, {}])
    assert why_not_shared() is None
    assert bits(session) == bits(load_unshared(store, dense()))


@in_new_process
def test_only_the_programs_session_writes_a_profile(tmp_path):
    turn_on(tmp_path)
    os.chdir(tmp_path)
    session = load(dense(), options_with(enable_profiling=True))
    assert why_not_shared() is None
    assert [session.end_profiling()] == [path.name for path in tmp_path.glob("*.json")]


@in_new_process
def test_sessions_that_cannot_be_shared_load_as_usual(tmp_path):
    early = options_with()
    store = turn_on(tmp_path)
    weight = onnxruntime.OrtValue.ortvalue_from_numpy(random_floats(SIDE, SIDE, seed=5))

    def with_initializer():
        options = options_with()
        options.add_initializer("w", weight)
        return options

    compact = str(tmp_path / "model.ort")
    saving = partial(options_with, optimized_model_filepath=compact, log_severity_level=3)
    recording = partial(options_with, {"session.record_ep_graph_assignment_info": "1"})
    check_not_shared(store, "before the hook", dense(), lambda: early)
    check_not_shared(store, "add_initializer", dense(), with_initializer)
    check_not_shared(store, "record_ep_graph_assignment_info", dense(), recording)
    by_priority = partial(options_with, execution_order=onnxruntime.ExecutionOrder.PRIORITY_BASED)
    check_not_shared(store, "execution_order", dense(), by_priority)
    check_not_shared(store, "optimized_model_filepath", dense(), saving)
    check_not_shared(store, ".ort format", compact)
    with pytest.raises(Exception, match="ORT model"):
        load(saved(tmp_path, dense(), "MISNAMED.ORT"))
    small = serialize([helper.make_node("Neg", ["x"], ["y"])], ["x"], ["y"])
    check_not_shared(store, "smaller than", small)
    assert not entries(store)


def _with_noise(**seed):
    proto = onnx.load_from_string(dense())
    proto.graph.node[1].CopyFrom(helper.make_node("RandomNormalLike", ["a"], ["y"], **seed))
    return proto.SerializeToString()


@in_new_process
def test_a_seed_that_was_set_before_the_hook_gives_the_same_numbers(tmp_path):
    onnxruntime.set_seed(1)
    store = turn_on(tmp_path)
    check_not_shared(store, "set_seed", _with_noise())
    check_shared(store, _with_noise(seed=3.0))


def test_random_operators_are_shared_until_set_seed_is_called(tmp_path):
    source = """
        import sys, onnxruntime
        onnxruntime.InferenceSession(sys.argv[1])
        onnxruntime.set_seed(1)
        onnxruntime.InferenceSession(sys.argv[1])
    """
    env = {"INFERPOOL_ENABLE": "1", "INFERPOOL_VERBOSE": "1"}
    env["INFERPOOL_SHARE_WEIGHTS"] = str(tmp_path / "store")
    lines = run_python(source, saved(tmp_path, _with_noise()), env=env).stderr.splitlines()
    before, after = (line for line in lines if "the weights of" in line)
    assert "are shared" in before
    assert "set_seed" in after


def _if_true(nodes, outputs, weights=()):
    """One If node, whose branches are alike, and that gives `outputs` with a suffix."""
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    branch = helper.make_graph(nodes, "branch", [], results, weights)
    names = [f"{name} out" for name in outputs]
    return helper.make_node("If", ["which"], names, "if", then_branch=branch, else_branch=branch)


IF_INPUTS = {"x": TensorProto.FLOAT, "which": TensorProto.BOOL}
IF_FEED = FEED | {"which": np.array(True)}


@pytest.mark.parametrize("is_in_subgraph", [False, True])
@in_new_process
def test_seeded_dropouts_draw_the_same_numbers(tmp_path, is_in_subgraph):
    store, heads = turn_on(tmp_path), ["a", "b", "c"]
    weights = {f"w{head}": random_floats(SIDE, SIDE, seed=ord(head)) for head in heads}
    weights |= {"ratio": np.float32(0.5), "training": np.array(True)}
    nodes = [helper.make_node("MatMul", ["x", f"w{head}"], [f"m{head}"]) for head in heads]
    nodes += [helper.make_node("Dropout", [f"m{h}", "ratio", "training"], [h]) for h in heads]
    if is_in_subgraph:
        nodes = [_if_true(nodes, heads)]
    model = serialize(nodes, IF_INPUTS, nodes[0].output if is_in_subgraph else heads, weights)
    samples = []
    for loader in (partial(load_unshared, store), load):
        onnxruntime.set_seed(5)
        samples.append(bits(loader(model), IF_FEED))
    assert bool(why_not_shared()) == is_in_subgraph
    assert samples[0] == samples[1]


@pytest.mark.parametrize("is_optimized", [False, True])
@in_new_process
def test_nodes_run_in_the_same_order_in_subgraphs_too(tmp_path, is_optimized):
    store, heads = turn_on(tmp_path), ["a", "b", "c"]
    weights = {f"w{head}": random_floats(SIDE, SIDE, seed=ord(head)) for head in heads}
    nodes = [helper.make_node("MatMul", ["t", f"w{h}"], [f"m{h}"], f"m{h}") for h in heads]
    nodes += [helper.make_node("Neg", [f"m{h}"], [h], h) for h in heads]
    if is_optimized:  # which removes this node
        nodes.insert(0, helper.make_node("Identity", ["t"], ["same"]))
        nodes[1].input[0] = "same"
    outer = [
        helper.make_node(op, ["x"], [name], name) for op, name in (("Tanh", "t"), ("Abs", "u"))
    ]
    outer.append(_if_true(nodes, heads))
    model = serialize(outer, IF_INPUTS, [*outer[-1].output, "u"], weights)
    os.chdir(tmp_path)
    orders = []
    for loader in (partial(load_unshared, store), load):
        session = loader(model, options_with(enable_profiling=True))
        session.run(None, IF_FEED)
        events = json.loads(Path(session.end_profiling()).read_text())
        orders.append([each["name"] for each in events if each["name"].endswith("kernel_time")])
    assert why_not_shared() is None
    assert (orders[0], len(orders[0])) == (orders[1], 9), orders


def _peak_of_a_run(session, feed):
    inferpool.reset_peak()
    before = inferpool.stats().live_bytes
    session.run(None, feed)
    return inferpool.stats().peak_live_bytes - before


@in_new_process
def test_a_run_has_the_same_peak(tmp_path):
    store, nodes, weights, last = turn_on(tmp_path), [], {}, "x"
    for n in range(6):
        weights |= {f"{k}{n}": random_floats(SIDE, SIDE, seed=n + ord(k)) for k in "aw"}
        nodes += [
            helper.make_node("MatMul", ["x", f"a{n}"], [f"gate{n}"]),
            helper.make_node("MatMul", [last, f"w{n}"], [f"m{n}"]),
            helper.make_node("Mul", [f"m{n}", f"gate{n}"], [last := f"y{n}"]),
        ]
    model, feed = serialize(nodes, ["x"], [last], weights), {"x": random_floats(512, SIDE)}
    plain, shared = load_unshared(store, model), check_shared(store, model)
    assert _peak_of_a_run(shared, feed) == _peak_of_a_run(plain, feed)


@in_new_process
def test_the_build_notices_a_runtime_that_would_reorder_nodes(tmp_path):
    from inferpool.integrations.onnxruntime._sharing import _session

    _session._AS_SAVED["execution_order"] = onnxruntime.ExecutionOrder.DEFAULT
    check_not_shared(turn_on(tmp_path), "another order", dense())


@saves_subgraph_weights
@in_new_process
def test_a_branch_whose_weight_has_the_name_of_an_outer_one(tmp_path):
    store = turn_on(tmp_path)

    def model(inner_name):
        def branch(name, *weights):
            result = helper.make_tensor_value_info("r", TensorProto.FLOAT, None)
            product = helper.make_node("MatMul", ["a", name], ["r"])
            return helper.make_graph([product], name, [], [result], weights)

        own = [
            numpy_helper.from_array(random_floats(SIDE, SIDE, seed=n), inner_name) for n in (1, 2)
        ]
        branches = {"then_branch": branch(inner_name, own[0]), "else_branch": branch("w")}
        if inner_name != "w":  # siblings may use one name for different weights
            branches["else_branch"] = branch(inner_name, own[1])
        nodes = [
            helper.make_node("MatMul", ["x", "w"], ["a"]),
            helper.make_node("If", ["which"], ["y"], **branches),
        ]
        return serialize(nodes, IF_INPUTS, ["y"], {"w": random_floats(SIDE, SIDE)})

    assert bits(load(model("w")), IF_FEED) == bits(load_unshared(store, model("w")), IF_FEED)
    assert "outer name 'w'" in why_not_shared()
    _check_both_branches(store, model("v"))


@in_new_process
def test_a_model_that_would_gain_nothing_is_tried_once(tmp_path):
    store = turn_on(tmp_path)
    features = {"coefficients": random_floats(SIDE * SIDE).tolist(), "targets": SIDE}
    node = helper.make_node("LinearRegressor", ["x"], ["y"], domain="ai.onnx.ml", **features)
    in_attributes = serialize([node], ["x"], ["y"], domain="ai.onnx.ml")
    nodes = [helper.make_node("Add", ["x", "w"], ["y"])]
    unpacked = serialize(nodes, ["x"], ["y"], {"w": random_floats(99, 3, SIDE)})
    for _ in range(2):
        check_not_shared(store, "no weights", in_attributes)
        check_not_shared(store, "mapped already", _save_apart(tmp_path / str(_), unpacked))
    assert [[path.name for path in entry.iterdir()] for entry in entries(store)] == [
        ["entry.json"]
    ] * 2
    check_shared(store, unpacked)


@in_new_process
def test_sessions_hold_no_descriptor_and_leave_half_of_the_mappings(tmp_path):
    store, model = turn_on(tmp_path), as_file(dense())
    sessions = [load(model)]
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    sessions += [load(model) for _ in range(3)]
    assert len(list(Path("/proc/self/fd").iterdir())) == descriptors
    allowed = int(Path("/proc/sys/vm/max_map_count").read_text())
    if allowed < 100_000:  # or taking half would be slow
        taken = [mmap.mmap(-1, 1) for _ in range(allowed // 2)]
        check_not_shared(store, "vm.max_map_count", model)
        taken.clear()
        check_shared(store, model)


@pytest.mark.large
@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
@in_new_process
def test_minilm(tmp_path, file):
    from huggingface_hub import hf_hub_download

    from inferpool.bench._suite.scenarios.inputs import bert_inputs

    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")
    store, feed = turn_on(tmp_path), bert_inputs((2, 33))
    shared, plain = check_shared(store, model, feed), load_unshared(store, model)
    assert _peak_of_a_run(shared, feed) <= _peak_of_a_run(plain, feed)


@pytest.mark.matrix
@in_new_process
def test_a_model_of_over_2_gb(tmp_path):
    rows = (2200 << 20) // (4 * SIDE)
    nodes = [helper.make_node("Gather", ["table", "x"], ["y"])]
    model = onnx.load_from_string(serialize(nodes, {"x": TensorProto.INT64}, ["y"]))
    table = model.graph.initializer.add(name="table", data_type=1, dims=[rows, SIDE])
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    with (tmp_path / "table").open("wb") as file:
        file.seek(4 * SIDE * (rows - 3))
        file.write(FEED["x"].tobytes())
    path, store = saved(tmp_path, model.SerializeToString()), turn_on(tmp_path)
    from inferpool.integrations.onnxruntime._sharing import _session

    _session._LEAST_SAVING = 0  # a table is mapped already, but weights to pack would take minutes
    check_shared(store, path, {"x": np.array([0, rows - 1])})
