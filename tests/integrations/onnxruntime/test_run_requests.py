"""Under a limit, an unchanged program's runs are requests."""

import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper

import inferpool
from support import MIB, onnx_models
from support.admission import Held, in_background, is_too_large, teach, until_waiting
from support.hooked import error_of
from support.onnx_sessions import in_fresh_process, new_session


def session_that_fills():
    """Takes as many floats as its input's value says."""
    nodes = [
        helper.make_node("ConstantOfShape", ["x"], ["filled"]),
        helper.make_node("ReduceSum", ["filled"], ["y"]),
    ]
    return new_session(model=onnx_models.serialize(nodes, {"x": TensorProto.INT64}, ["y"]))


def floats_in(mib):
    return {"x": np.array([mib * MIB // 4])}


def session_with_attention():
    """For x of [batch, length, 1], takes batch * length * length floats."""
    nodes = [
        helper.make_node("Transpose", ["x"], ["t"], perm=[0, 2, 1]),
        helper.make_node("Mul", ["x", "t"], ["scores"]),
        helper.make_node("ReduceSum", ["scores"], ["y"]),
    ]
    return new_session(model=onnx_models.serialize(nodes, ["x"], ["y"]))


def tokens(batch, length):
    return {"x": np.ones((batch, length, 1), np.float32)}


def start():
    inferpool.install("onnxruntime")
    inferpool.configure(limit="100MiB")


@in_fresh_process
def test_every_run_that_fits_alone_is_served():
    start()
    session = session_with_attention()
    shapes = [(1, 4096), (4, 2048), (16, 256), (2, 2048), (1, 1024), (1, 8192)] * 8

    def outcome(shape):
        try:
            return session.run(None, tokens(*shape))[0].item() == shape[0] * shape[1] ** 2
        except Exception as error:
            return "too large" if is_too_large(error) else error

    with ThreadPoolExecutor(8) as clients:
        assert list(clients.map(outcome, shapes)) == [*[True] * 5, "too large"] * 8
    assert inferpool.stats().waited_ns > 0


@in_fresh_process
def test_an_oversized_value_does_not_condemn_its_shape():
    start()
    session = session_that_fills()
    assert is_too_large(error_of(session.run, None, floats_in(200)))
    session.run(None, floats_in(1))


@in_fresh_process
def test_a_request_may_wait_for_a_thread_that_batches_runs():
    import threading

    start()
    session, jobs = session_that_fills(), queue.Queue()

    def batcher():
        for done in iter(jobs.get, None):
            session.run(None, floats_in(1))
            done.set()

    finished = in_background(batcher)
    for size in range(3):
        with inferpool.request("a", size):
            jobs.put(done := threading.Event())
            assert done.wait(20)
    jobs.put(None)
    finished.result()


@in_fresh_process
def test_a_run_whose_estimate_is_low_waits_for_the_rest():
    start()
    teach(other=55)
    session = session_that_fills()
    binding = session.io_binding()

    def run_bound(mib):
        binding.bind_cpu_input("x", floats_in(mib)["x"])
        binding.bind_output("y")
        session.run_with_iobinding(binding)

    run_bound(1)
    other = Held("other", 55)
    result = in_background(run_bound, 80)
    until_waiting(1)
    other.end()
    result.result()
    assert inferpool.stats().refusals == 0


@pytest.mark.parametrize("measured_mib", [1, 80], ids=["in an allocation", "before it starts"])
@in_fresh_process
def test_terminate_ends_a_wait(measured_mib):
    import onnxruntime

    start()
    session, options = session_that_fills(), onnxruntime.RunOptions()
    session.run(None, floats_in(measured_mib))
    other = Held("other", 55)
    result = in_background(session.run, None, floats_in(80), options)
    until_waiting(1)
    options.terminate = True
    assert result.exception(20)
    assert measured_mib == 1 or "terminate" in str(result.exception())
    assert inferpool.stats().reruns == 0
    other.end()
