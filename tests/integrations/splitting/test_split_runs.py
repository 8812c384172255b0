"""An unchanged program's runs of ONNX Runtime are served in pieces."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import inferpool
from inferpool.integrations.splitting._batch import Output
from inferpool.profiler._report import analyse
from support import MIB, run_cli
from support.admission import in_background, is_too_large
from support.hooked import error_of, in_new_process
from support.onnx_models import random_floats
from support.onnx_sessions import new_session, options_with, run_with_values, since
from support.profiles import record
from support.proofs import model_of, node
from support.weight_store import mapped_bytes

ROWS = 64
FEED = {"x": random_floats(ROWS, 16, 64), "ids": np.arange(ROWS) % 4}


def wide(axis=2):
    """Each row takes 1 MiB on its way, and little at the end. Axis 0 mixes the rows."""
    nodes = [
        node("MatMul", "x w", "h"),
        node("Softmax", "h", "p", axis=axis),
        node("ReduceMax", "p last", "m", keepdims=0),
        node("Gather", "table ids", "t"),
        node("Add", "m t", "y"),
        node("Transpose", "y", "columns"),
        node("Relu", "table", "fixed"),
    ]
    constants = {"w": random_floats(64, 16384), "last": [2], "table": random_floats(4, 16)}
    declared = {"x": ["n", 16, 64], "ids": ["n"]}
    outputs = ["y", "columns", "fixed"]
    return model_of(nodes, FEED, constants, outputs, declared=declared).SerializeToString()


def start(model=None, options=None, **settings):
    """A session, and its whole results."""
    inferpool.install("onnxruntime", "numpy")
    session = new_session(options and options(), model or wide())
    whole = session.run(None, FEED)
    inferpool.trim()
    inferpool.configure(**settings)
    inferpool.reset_peak()
    return session, whole


def assert_same(found, whole):
    assert type(found) is list
    for each, expected in zip(found, whole, strict=True):
        np.testing.assert_array_equal(each, expected, strict=True)


def watch_pieces(after=lambda: None):
    """The list into which each piece's number of rows goes."""
    counts, write = [], Output.write

    def watched(output, piece, rows):
        write(output, piece, rows)
        counts.append(rows.stop - rows.start)
        after()

    Output.write = watched
    return counts


def assert_refused(session, why, *arguments):
    error = error_of(session.run, None, FEED, *arguments)
    assert is_too_large(error)
    assert why in str(error)


@in_new_process
def test_a_batch_that_is_too_large_is_served():
    session, whole = start(limit="24MiB")
    counts = watch_pieces()
    assert_same(session.run(None, FEED), whole)
    assert sum(counts) == ROWS
    assert 2 <= min(counts) < max(counts) + 1 <= 12
    refusals = inferpool.stats().refusals
    assert_same(session.run(None, FEED), whole)
    stats = inferpool.stats()
    assert (stats.splits, stats.too_large_refusals, stats.refusals) == (2, 0, refusals)


@in_new_process
def test_a_batch_that_fits_runs_whole_even_after_a_larger_one():
    session, whole = start(limit="40MiB")
    session.run(None, FEED)
    for rows in (12, 14, 16):
        session.run(None, {name: value[:rows] for name, value in FEED.items()})
    inferpool.configure(limit="256MiB")
    assert_same(session.run(None, FEED), whole)
    assert inferpool.stats().splits == 1


@in_new_process
def test_a_size_needs_no_limit_and_holds_for_the_first_call():
    session, whole = start(split="8MiB")
    before, counts = inferpool.stats().live_bytes, watch_pieces()
    assert_same(session.run(None, FEED), whole)
    assert inferpool.stats().peak_live_bytes - before <= 9 * MIB
    for rows in range(1, 12):
        counts.clear()
        found = session.run(["y"], {name: value[:rows] for name, value in FEED.items()})
        assert_same(found, [whole[0][:rows]])
        assert 1 not in counts
        assert not (rows <= 3 and counts)


@in_new_process
def test_single_rows_are_the_last_resort():
    session, whole = start()
    inferpool.configure(limit="1GiB")
    before = inferpool.stats().live_bytes
    inferpool.reset_peak()
    session.run(None, {name: value[:1] for name, value in FEED.items()})
    one_row = inferpool.stats().peak_live_bytes - before
    inferpool.configure(limit=before + one_row * 7 // 4)
    counts = watch_pieces()
    assert_same(session.run(None, FEED), whole)
    assert set(counts) == {1}
    inferpool.configure(limit=before + one_row // 2)
    assert_refused(session, "a piece or the whole result did not fit")
    assert inferpool.stats().too_large_refusals == 1


@in_new_process
def test_queries_pass_between_the_pieces():
    session, whole = start(limit="24MiB")
    query, seen = {name: value[:4] for name, value in FEED.items()}, []

    def between():
        seen.append(inferpool.stats().requests_running)
        assert_same(in_background(session.run, ["y"], query).result(60), [whole[0][:4]])

    watch_pieces(between)
    assert_same(session.run(None, FEED), whole)
    assert set(seen) == {0}


@in_new_process
def test_a_run_inside_a_request_is_split():
    session, whole = start(limit="24MiB")
    with inferpool.request("handler"):
        assert_same(session.run(None, FEED), whole)
    assert inferpool.stats().splits == 1


@in_new_process
def test_terminate_and_errors_leave_nothing_behind():
    session, _ = start()
    bad = FEED | {"ids": np.append(FEED["ids"][1:], 9)}
    expected = error_of(session.run, None, bad)
    options = onnxruntime.RunOptions()
    for settings in ({"split": "8MiB"}, {"split": "auto", "limit": "24MiB"}):
        inferpool.configure(**settings)
        before = inferpool.stats().live_bytes
        error = error_of(session.run, None, bad)
        assert (type(error), str(error)) == (type(expected), str(expected))
        assert inferpool.stats().live_bytes == before
    counts = watch_pieces(lambda: setattr(options, "terminate", True))
    error = error_of(session.run, None, FEED, options)
    assert "terminate" in str(error)
    assert len(counts) == 1
    assert (inferpool.stats().live_bytes, inferpool.stats().splits) == (before, 0)


@in_new_process
def test_a_refusal_says_what_is_in_the_way():
    session, _ = start(wide(axis=0), limit="24MiB")
    assert_refused(session, "it is not split: Softmax (node 'p') mixes the rows of the batch")
    assert inferpool.stats().too_large_refusals == 1

    session = new_session(model=wide())
    assert "only `run`" in str(error_of(run_with_values, session, FEED))
    listed = FEED | {"ids": FEED["ids"].tolist()}
    assert "'ids' is not a NumPy array" in str(error_of(session.run, None, listed))
    inferpool.configure(split="off")
    assert is_too_large(error_of(session.run, None, FEED))
    assert inferpool.stats().splits == 0


@in_new_process
def test_a_session_that_replaces_an_initializer_is_not_split():
    axes = onnxruntime.OrtValue.ortvalue_from_numpy(np.array([-1]))

    def options():
        made = options_with()
        made.add_initializer("last", axes)
        return made

    assert_refused(start(options=options, limit="24MiB")[0], "override initializers")


@since(1, 20)
@in_new_process
def test_an_adapter_may_replace_an_initializer(tmp_path):
    import onnx

    model = onnx.load_from_string(wide())
    model.graph.input.append(onnx.helper.make_tensor_value_info("table", 1, [4, 16]))
    session, whole = start(model.SerializeToString(), limit="24MiB")
    options, stored, adapter = (
        onnxruntime.RunOptions(),
        onnxruntime.AdapterFormat(),
        onnxruntime.LoraAdapter(),
    )
    assert_same(session.run(None, FEED, options), whole)
    table = onnxruntime.OrtValue.ortvalue_from_numpy(random_floats(4, 16, seed=1))
    stored.set_parameters({"table": table})
    stored.export_adapter(str(tmp_path / "a.onnx_adapter"))
    adapter.Load(str(tmp_path / "a.onnx_adapter"))
    options.add_active_adapter(adapter)
    assert_refused(session, "an adapter", options)


@in_new_process
def test_the_proof_is_of_the_model_that_was_loaded(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(wide(axis=0))
    fresh, _ = start(path, limit="24MiB")
    now, time.time = time.time, lambda: now() + 60
    old = new_session(model=path)
    status = path.stat()
    path.write_bytes(wide())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_refused(fresh, "Softmax")
    assert_refused(old, "its file has changed")

    time.time = now
    temporary = new_session(model=path)
    path.unlink()
    temporary.run(None, FEED)
    assert inferpool.stats().splits == 1


@in_new_process
def test_a_session_with_shared_weights_is_split(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(wide())
    inferpool.configure(share_weights=tmp_path / "store")
    session, whole = start(str(path), limit="24MiB")
    assert mapped_bytes(tmp_path / "store")
    assert_same(session.run(None, FEED), whole)
    assert inferpool.stats().splits == 1


PROGRAM = f"""
import onnxruntime
feed = {{"x": np.ones(({ROWS}, 16, 64), "f"), "ids": np.zeros({ROWS}, int)}}
for name in "good.onnx", "bad.onnx":
    onnxruntime.InferenceSession(name).run(None, feed)
"""


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("good.onnx").write_bytes(wide())
    Path("bad.onnx").write_bytes(wide(axis=0))
    return tmp_path


def test_the_log_and_the_profile_show_splits(models):
    record(models, PROGRAM, env={"INFERPOOL_SPLIT": "8MiB"})
    profile = analyse(models / "run.ipool").profile
    names = profile.names_of(profile.marks)
    assert names.count(f"split onnxruntime run rows={ROWS}") == 1
    assert any(" x=4x16x64" in name for name in names)

    log = run_cli("run", "--split", "8MiB", "--verbose", sys.executable, "app.py").stderr
    assert "a call of onnxruntime run was split" in log
    assert "is not split: Softmax (node 'p') mixes" in log


def test_doctor_tells_whether_a_model_can_be_split(models):
    assert "good.onnx can be split" in run_cli("doctor", "good.onnx").stdout
    found = json.loads(run_cli("doctor", "--json", "bad.onnx").stdout)
    assert not found["splittable"]
    assert found["obstacle"] == "Softmax (node 'p') mixes the rows of the batch"

    Path("cut.onnx").write_bytes(wide()[:-9999])
    os.mkfifo("pipe.onnx")
    for name, why in {"cut": "damaged", "pipe": "not a regular file", "no": "No such file"}.items():
        done = run_cli("doctor", f"{name}.onnx", check=False)
        assert done.returncode == 1
        assert why in done.stdout


@in_new_process
def test_the_result_counts_against_the_limit_though_numpy_is_not_hooked():
    inferpool.install("onnxruntime")
    feed, constants = {"x": FEED["x"]}, {"w": random_floats(64, 16384)}
    nodes = [node("MatMul", "x w", "h"), node("Softmax", "h", "y", axis=2)]
    model = model_of(nodes, feed, constants, declared={"x": ["n", 16, 64]})
    session = new_session(model=model.SerializeToString())
    expected = session.run(None, feed)[0].copy()
    inferpool.configure(split="8MiB")
    before, [result] = inferpool.stats().live_bytes, session.run(None, feed)
    assert inferpool.stats().splits == 1
    assert inferpool.stats().live_bytes - before >= result.nbytes == 64 * MIB
    np.testing.assert_allclose(result, expected, rtol=1e-5)
    del result
    inferpool.configure(limit="32MiB")
    assert is_too_large(error_of(session.run, None, feed))
