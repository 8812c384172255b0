"""A refusal reaches only the callers that are known to survive it. The others overdraw."""

import asyncio
import ctypes
import functools
import pickle
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import inferpool
from inferpool import is_limit_error
from support import MIB, run
from support.hooked import error_of, held_by, in_new_process, in_pool
from support.refusal_sweep import sweep

ROWS = 9000
HOSTS = ["gevent", "uvloop"]


def too_large():
    return np.ones(32 * MIB, np.uint8)


async def too_large_in_a_task():
    return too_large()


def hook_with_a_limit():
    inferpool.configure(limit="16MiB")
    inferpool.install("numpy")
    assert inferpool.stats().live_bytes == 0


@pytest.fixture
def careless(tmp_path):
    source, library = Path(__file__).with_name("careless.c"), tmp_path / "careless.so"
    run(["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", source, "-o", library])
    return library


@in_new_process
def test_an_unknown_extension_overdraws_and_the_next_plain_call_is_refused(careless):
    call_unchecked = ctypes.PyDLL(careless).call_unchecked
    call_unchecked.argtypes, call_unchecked.restype = [ctypes.py_object] * 2, ctypes.py_object
    hook_with_a_limit()
    for native_or_python in (np.zeros, np.ones):
        (array,) = call_unchecked(native_or_python, 4 * MIB)
        stats = inferpool.stats()
        assert in_pool(array)
        assert stats.resident_bytes <= 16 * MIB <= stats.overdrawn_bytes
        assert is_limit_error(error_of(np.empty, MIB, np.uint8))
        del array
        assert inferpool.stats().overdrawn_bytes == 0
        assert in_pool(np.empty(MIB, np.uint8))


@in_new_process
def test_a_callback_that_cannot_raise_overdraws():
    hook_with_a_limit()
    assert ctypes.CFUNCTYPE(ctypes.c_long)(lambda: int(too_large().sum()))() == 32 * MIB
    assert inferpool.stats().refusals == 1


@in_new_process
def test_the_standard_library_passes_a_refusal_on():
    hook_with_a_limit()
    with ThreadPoolExecutor(1) as thread:
        assert is_limit_error(thread.submit(too_large).exception())
    assert is_limit_error(error_of(asyncio.run, too_large_in_a_task()))
    assert is_limit_error(error_of(functools.cache(too_large)))


@pytest.mark.skipif(not all(map(find_spec, HOSTS)), reason="needs gevent and uvloop")
@in_new_process
def test_known_hosts_pass_a_refusal_on():
    import gevent
    import greenlet
    import uvloop

    hook_with_a_limit()
    assert is_limit_error(error_of(greenlet.greenlet(too_large).switch))
    assert is_limit_error(gevent.spawn(error_of, too_large).get())
    assert is_limit_error(error_of(uvloop.run, too_large_in_a_task()))


@in_new_process
def test_plain_calls_raise_and_never_overdraw():
    table = np.random.default_rng(0).normal(size=(100, 100))
    line, order = table.ravel(), np.arange(10_000)[::-1]
    pickled = pickle.dumps(line.astype(object))
    operations = {
        "creation": lambda: [np.zeros(ROWS), np.arange(ROWS), np.array([0.5] * ROWS)],
        "ufuncs": lambda: np.exp(table) + table.T,
        "comparison": lambda: (line == line.tolist(), np.array_equal(*np.ones((2, 8 * ROWS)))),
        "products": lambda: np.dot(table @ table, table.T),
        "joining": lambda: np.concatenate([table, table]).astype(np.float32).copy(),
        "indexing": lambda: (line[order], line.take(order), np.where(line > 0, line, 0)),
        "sorting": lambda: (np.sort(line), line.argsort(), line.cumsum()),
        "random": lambda: np.random.default_rng(0).permutation(line),
        "linalg": lambda: np.linalg.inv(table),
        "fft": lambda: np.fft.rfft2(table),
        "resize": lambda: line.copy().resize(3 * ROWS, refcheck=False),
        "unpickling": lambda: pickle.loads(pickled),
    }
    inferpool.install("numpy")
    for name, operation in operations.items():
        assert sweep(name, operation).keys() == {"raised"}, name
    assert held_by("numpy") == 0


@in_new_process
def test_calls_in_which_numpy_ignores_a_failure_are_right():
    values = [0.5] * ROWS

    def sort_records():
        records = np.zeros(3, [("pad", "u1"), ("field", "f8", ROWS)])
        records["field"] = [[2], [0], [1]]
        return records.argsort()

    def shrink_objects():
        array = np.full(3 * ROWS, "kept", object)
        array.resize(2 * ROWS, refcheck=False)
        return array

    operations = {
        "array_equal": lambda: np.array_equal(values, values),
        "array_equiv": lambda: np.array_equiv(values, values),
        "no common type": lambda: np.zeros(ROWS, "M8[D]") == values,
        "records": sort_records,
        "shrinking": shrink_objects,
    }
    inferpool.install("numpy")
    for name, operation in operations.items():
        assert sweep(name, operation)["overdrew"] > 0, name


@pytest.mark.skipif("_pickle" in sys.builtin_module_names, reason="the unpickler is built in")
@pytest.mark.parametrize("dtype", [">f8", "object"])
@in_new_process
def test_setstate_never_leaves_an_array_without_data(dtype):
    array, state = np.empty(0), np.arange(ROWS).astype(dtype).__reduce__()[2]
    inferpool.install("numpy")
    inferpool.configure(limit=1)
    array.__setstate__(state)
    assert in_pool(array)
    assert array.tolist() == list(range(ROWS))


@pytest.mark.matrix
def test_ray_passes_a_refusal_on(tmp_path):
    source = """if True:
        import ray

        @ray.remote
        def is_refused():
            import inferpool, numpy
            try:
                numpy.ones(1 << 27, numpy.uint8)
            except MemoryError as error:
                return inferpool.is_limit_error(error)

        small = {"num_cpus": 1, "include_dashboard": False, "object_store_memory": 100 << 20}
        ray.init("local", **small)
        print(ray.get(is_refused.remote()))
    """
    # Without this file in the home folder, Ray asks the clouds' metadata services where it runs.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    offline = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    env = {"INFERPOOL_ENABLE": "numpy", "INFERPOOL_LIMIT": "64MiB"}
    env |= {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0"}
    env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # or it looks for its public address
    assert "True" in run([*offline, sys.executable, "-c", source], env=env).stdout.split()
