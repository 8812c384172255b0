"""malloc's blocks beside those of the Python hooks: one budget, ledger, queue and profile."""

import ctypes
import os
import sys
import threading
import uuid
from pathlib import Path

import pytest

import inferpool
from support import MIB, run_cli, run_python
from support.admission import PATIENCE_SECONDS, in_background, until_waiting
from support.isolation import fresh_interpreter, isolated
from support.preload import LIBRARY
from support.profiles import report_of


def in_new_process(test):
    return isolated(test, fresh_interpreter, silent=True)


@pytest.fixture(autouse=True)
def preloaded(monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", LIBRARY)
    monkeypatch.setenv("INFERPOOL_ENABLE", "1")


@pytest.fixture
def shared_limit(monkeypatch):
    name = uuid.uuid4().hex
    monkeypatch.setenv("INFERPOOL_GROUP", name)
    monkeypatch.setenv("INFERPOOL_SHARED_LIMIT", "128MiB")
    yield
    Path(f"/dev/shm/inferpool-{os.geteuid()}-group-{name}").unlink(missing_ok=True)


def mebibytes_of(tag):
    return inferpool.stats().by_runtime.get(tag, 0) / MIB


@in_new_process
def test_each_block_is_counted_once_under_its_own_tag():
    import numpy

    before = mebibytes_of("malloc")
    held = numpy.ones(8 * MIB, "uint8"), bytearray(20 * MIB)
    assert (round(mebibytes_of("numpy")), round(mebibytes_of("malloc") - before)) == (8, 20)
    del held
    assert (mebibytes_of("numpy"), round(mebibytes_of("malloc") - before)) == (0, 0)


@in_new_process
def test_an_array_moves_between_the_hook_and_malloc():
    import numpy

    array = numpy.arange(1000)
    for step in (inferpool.install, inferpool.uninstall) * 2:
        step()
        for length in (100_000, 900_000, 1000, 200_000):
            array.resize(length, refcheck=False)
            assert (array[:1000] == numpy.arange(1000)).all()
    del array
    assert mebibytes_of("numpy") == 0


@in_new_process
def test_what_a_model_loader_takes_for_itself_is_counted():
    import onnxruntime
    from onnx import helper

    from support.onnx_models import random_floats, serialize

    weights = {"w": random_floats(2048, 2048)}
    model = serialize([helper.make_node("MatMul", ["x", "w"], ["y"])], ["x"], ["y"], weights)
    inferpool.reset_peak()
    before = inferpool.stats().live_bytes
    session = onnxruntime.InferenceSession(model)
    parsed_and_packed = 2 * weights["w"].nbytes
    assert inferpool.stats().peak_live_bytes >= before + parsed_and_packed
    assert session.run(None, {"x": random_floats(1, 2048)})[0].shape == (1, 2048)


@pytest.mark.large
@pytest.mark.matrix
def test_tensorflows_own_buffers_are_counted_and_its_figures_hold():
    source = """
        import inferpool, tensorflow as tf
        def by_tag(tag):
            return inferpool.stats().by_runtime.get(tag, 0) >> 20
        def own_figure():
            return tf.config.experimental.get_memory_info("CPU:0")["current"] >> 20
        tensor, before = tf.ones(1 << 20), by_tag("malloc")
        text = tf.strings.join([tf.constant(b"x" * 4096)] * 4096)
        print(by_tag("tensorflow"), by_tag("malloc") - before >= 15)
        inferpool.uninstall()
        tf.ones(1 << 22)
        print(own_figure())
    """
    assert run_python(source).stdout.split() == ["4", "True", "4"]


@in_new_process
def test_at_the_limit_malloc_overdraws_and_a_hook_refuses():
    import numpy

    inferpool.configure(limit="64MiB")
    held = bytearray(100 * MIB)
    assert inferpool.stats().overdrawn_bytes > 36 * MIB
    with pytest.raises(MemoryError):
        numpy.ones(8 * MIB, "uint8")
    del held
    assert numpy.ones(8 * MIB, "uint8").all()
    assert inferpool.stats().overdrawn_bytes == 0


@in_new_process
def test_a_sibling_has_less_room_for_what_malloc_holds(shared_limit):
    sibling = "import inferpool; inferpool.default_pool().empty(64 << 20, 'uint8')"
    held = bytearray(100 * MIB)
    assert "1 other process holds" in run_python(sibling, check=False).stderr
    del held
    run_python(sibling)


@in_new_process
def test_a_request_waits_for_what_another_will_take_from_malloc():
    inferpool.configure(limit="128MiB")
    entered, may_go_on = threading.Semaphore(0), threading.Event()

    @inferpool.request("work")
    def work():
        entered.release()
        assert may_go_on.wait(PATIENCE_SECONDS)
        bytes(50 * MIB)

    may_go_on.set()
    for _ in range(3):
        work()
        entered.acquire()
    may_go_on.clear()
    requests = [in_background(work) for _ in range(3)]
    assert all(entered.acquire(timeout=PATIENCE_SECONDS) for _ in range(2))
    until_waiting(1)
    may_go_on.set()
    for request in requests:
        request.result(PATIENCE_SECONDS)
    assert inferpool.stats().peak_live_bytes < 128 * MIB


@in_new_process
def test_ctypes_frees_through_libc_what_a_library_allocated():
    allocate = ctypes.CDLL(None).malloc
    allocate.restype = ctypes.c_void_p
    before, block = mebibytes_of("malloc"), allocate(8 * MIB)
    assert mebibytes_of("malloc") == before + (8 * MIB + 16) / MIB
    ctypes.CDLL("libc.so.6").free(ctypes.c_void_p(block))
    assert mebibytes_of("malloc") == before


def test_a_profile_has_both_and_stays_out_of_pythons_allocator(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_PRELOAD")
    # tracemalloc's tables grow through malloc, under a lock that a look at the frames would take.
    source = """if True:
        import numpy, tracemalloc
        tracemalloc.start()
        def make():
            return object()
        held = numpy.ones(8 << 20, "uint8"), bytearray(40 << 20), [make() for _ in range(50_000)]
    """
    path = tmp_path / "run.ipool"
    run_cli("profile", "--malloc", "-o", path, sys.executable, "-c", source, timeout=60)
    first, second, *_ = report_of(path)["at_peak"]["largest_blocks"]
    assert (first["runtime"], first["bytes"] // MIB, first["line"]) == ("malloc", 40, None)
    assert (second["runtime"], second["line"]) == ("numpy", "<string>:6 in <module>")
