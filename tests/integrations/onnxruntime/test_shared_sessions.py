"""A session whose weights are shared behaves as one whose weights are not."""

import gc
import os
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
from inferpool.integrations.onnxruntime import _saved_model
from inferpool.integrations.onnxruntime._weight_layout import Span, places
from support import MIB
from support.onnx_models import random_floats, serialize
from support.onnx_sessions import VERSION, since
from support.packed_models import packed_models
from support.shared_weights import (
    FEED,
    SIDE,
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
DATA_FOLDER = "session.model_external_initializers_file_folder_path"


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
def test_a_session_does_not_keep_the_bytes_that_it_was_given(tmp_path):
    session = check_shared(turn_on(tmp_path), dense())
    assert not any(isinstance(value, bytes) for value in vars(session).values())
    assert session._model_bytes == dense()
    del session._model_bytes
    assert not hasattr(session, "_model_bytes")


@in_new_process
def test_each_operator_that_packs_its_weights(tmp_path):
    store = turn_on(tmp_path)
    models = packed_models()
    for name, (model, feed) in models.items():
        if VERSION >= (1, 23) or not name.startswith("MatMulNBits 8"):
            print(name)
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


@since(1, 23)
@in_new_process
def test_bytes_with_external_data(tmp_path):
    store = turn_on(tmp_path)
    for seed in (0, 10):
        model = _save_apart(tmp_path / str(seed), dense(seed))
        options = partial(options_with, {DATA_FOLDER: str(model.parent)})
        session = check_shared(store, model.read_bytes(), make_options=options)
        shown = session.get_session_options().get_session_config_entry(DATA_FOLDER)
        assert shown == str(model.parent)
    assert len(entries(store)) == 2
    os.chdir(model.parent)
    check_shared(store, model.read_bytes())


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
    onnxruntime.InferenceSession(dense())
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
    from_path, from_bytes = load(path), load(dense())
    saved(tmp_path, dense(1))
    for session, model in ((from_path, path), (from_bytes, dense())):
        session.set_providers(["CPUExecutionProvider"])
        assert why_not_shared() is None
        plain = load_unshared(store, model)
        assert (bits(session), interface(session)) == (bits(plain), interface(plain))
    inferpool.uninstall()
    from_bytes.set_providers(["CPUExecutionProvider"])
    assert bits(from_bytes) == bits(plain)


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
    check_not_shared(store, "optimized_model_filepath", dense(), saving)
    check_not_shared(store, ".ort format", compact)
    check_not_shared(store, ".ort format", Path(compact).read_bytes())
    with pytest.raises(Exception, match="ORT model"):
        load(saved(tmp_path, dense(), "MISNAMED.ORT"))
    small = serialize([helper.make_node("Neg", ["x"], ["y"])], ["x"], ["y"])
    check_not_shared(store, "smaller than", small)
    assert not entries(store)


@in_new_process
def test_seeded_random_numbers_stay_the_same(tmp_path):
    store, proto = turn_on(tmp_path), onnx.load_from_string(dense())
    proto.graph.node[1].op_type = "RandomNormalLike"
    onnxruntime.set_seed(1)
    check_not_shared(store, "set_seed", proto.SerializeToString())
    check_shared(store, dense())


@pytest.mark.large
@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
@in_new_process
def test_minilm(tmp_path, file):
    from huggingface_hub import hf_hub_download

    from inferpool.bench._suite.scenarios.inputs import bert_inputs

    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")
    check_shared(turn_on(tmp_path), model, bert_inputs((2, 33)))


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
    path = saved(tmp_path, model.SerializeToString())
    check_shared(turn_on(tmp_path), path, {"x": np.array([0, rows - 1])})
