import ctypes
import io
import pickle
import random
import sysconfig
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import inferpool
from inferpool.integrations._runtimes import hook_of
from support import GIB, KIB, MIB, run, run_python
from support.hooked import ARRAY_OFFSET, held_by, in_new_process, in_pool
from support.page_advice import needs_huge_pages, wants_huge_pages

THRESHOLD = 64 * KIB


@in_new_process
def test_large_arrays_are_pooled_and_small_ones_never_reach_the_pool():
    inferpool.install("numpy")
    for make in (np.empty, np.zeros, np.ones):
        requests = inferpool.stats().allocations
        assert not any(in_pool(make(size, np.uint8)) for size in (0, 1, KIB, THRESHOLD - 1))
        assert inferpool.stats().allocations == requests
        array = make(THRESHOLD, np.uint8)
        assert in_pool(array)
        assert held_by("numpy") == THRESHOLD + ARRAY_OFFSET
        del array
        assert held_by("numpy") == 0
    result = hook_of("numpy").exercise()
    assert held_by("numpy") == result.nbytes + ARRAY_OFFSET >= MIB


def computations():
    matrix = np.random.default_rng(0).normal(size=(200, 200))
    text = " ".join(map(str, range(30_000)))
    return [
        np.linalg.inv(matrix @ matrix.T),
        np.fft.fft2(matrix),
        np.sort(matrix, axis=None),
        np.fromiter(iter(range(30_000)), float),
        np.fromstring(text, sep=" "),
        np.loadtxt(io.StringIO(text.replace(" ", "\n"))),
        pickle.loads(pickle.dumps(matrix.astype(">f8"), protocol=2)) + 1,
        np.empty(20_000, object),
    ]


@in_new_process
def test_results_are_identical():
    expected = computations()
    inferpool.install("numpy")
    for result, unhooked in zip(computations(), expected, strict=True):
        assert in_pool(result)
        assert np.array_equal(result, unhooked)


@in_new_process
def test_threads_older_and_newer_than_the_hook_are_pooled():
    with ThreadPoolExecutor(1) as older, ThreadPoolExecutor(1) as newer:
        assert not in_pool(older.submit(np.ones, MIB).result())
        inferpool.install("numpy")
        assert in_pool(older.submit(np.ones, MIB).result())
        assert in_pool(newer.submit(np.ones, MIB).result())


@in_new_process
def test_recycled_zeros_are_zero():
    inferpool.install("numpy")
    for size in (THRESHOLD, 300 * KIB + 1, 2 * MIB, 9 * MIB + 5, 70 * MIB):
        np.full(size, 0xFF, np.uint8)
        zeros = np.zeros(size, np.uint8)
        assert in_pool(zeros)
        assert not zeros.any()


@in_new_process
def test_huge_untouched_zeros_stay_unresident():
    inferpool.install("numpy")
    before = psutil.Process().memory_info().rss
    zeros = np.zeros(4 * GIB, np.uint8)
    zeros[GIB] = 1
    assert in_pool(zeros)
    assert psutil.Process().memory_info().rss - before < 16 * MIB


@in_new_process
def test_resize_keeps_data_across_the_threshold_and_across_the_hook():
    chance = random.Random(0)
    sizes = [0, 1, 1000, THRESHOLD - 1, THRESHOLD, THRESHOLD + 1, MIB, 5 * MIB + 3]
    pattern = np.random.default_rng(0).integers(1, 256, max(sizes), np.uint8)
    array = pattern[:MIB].copy()
    for _ in range(400):
        hooked = chance.random() < 0.75
        inferpool.install("numpy") if hooked else inferpool.uninstall()
        size = chance.choice([size for size in sizes if size != len(array)])
        kept = min(size, len(array))
        array.resize(size, refcheck=False)
        assert in_pool(array) == (hooked and size >= THRESHOLD)
        assert inferpool.stats().live_bytes == (size + ARRAY_OFFSET if in_pool(array) else 0)
        assert np.array_equal(array[:kept], pattern[:kept])
        assert not array[kept:].any()
        array[:] = pattern[:size]


@in_new_process
def test_threads_may_grow_arrays_without_the_gil():
    inferpool.install("numpy")

    def parse(count):
        parsed = np.fromstring(" ".join(["7"] * count), sep=" ")
        return len(parsed) == count and (parsed == 7).all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(parse, [3, 4097, 8191, 20_000] * 20))
    assert held_by("numpy") == 0


@in_new_process
def test_arrays_outlive_install_and_uninstall():
    older = np.ones(MIB)
    inferpool.install("numpy")
    del older
    pooled = np.ones(MIB)
    inferpool.uninstall()
    assert not in_pool(np.ones(MIB))
    assert pooled.sum() == MIB
    del pooled
    assert held_by("numpy") == 0
    inferpool.install("numpy")
    assert in_pool(np.ones(MIB))


@in_new_process
def test_tracemalloc_still_sees_arrays():
    inferpool.install("numpy")
    tracemalloc.start()
    array = np.ones(MIB)
    assert in_pool(array)
    assert tracemalloc.get_traced_memory()[0] >= array.nbytes


@pytest.fixture
def own_handler(tmp_path):
    here = Path(__file__).parent
    shim_sources = here.parents[2] / "integrations/numpy/native"
    includes = [
        f"-I{path}" for path in (np.get_include(), sysconfig.get_path("include"), shim_sources)
    ]
    run(["cc", "-shared", "-fPIC", *includes, here / "own_handler.c", "-o", tmp_path / "own.so"])
    return tmp_path / "own.so"


@in_new_process
def test_a_users_own_handler_is_respected(own_handler):
    library = ctypes.PyDLL(own_handler)
    assert library.slots_match()
    assert library.use_own_handler(True)
    inferpool.install("numpy")
    theirs = np.ones(MIB)
    assert library.use_own_handler(False)
    ours = np.ones(MIB)
    assert library.use_own_handler(True)
    for array in (theirs, ours):
        array.resize(2 * MIB, refcheck=False)
    assert not in_pool(theirs)
    assert in_pool(ours)
    del array, theirs, ours
    assert held_by("numpy") == 0


@in_new_process
def test_an_unknown_c_interface_is_a_hook_error():
    from inferpool.integrations.numpy._internals import numpy_core_module

    version_three = ctypes.CFUNCTYPE(ctypes.c_uint)(lambda: 3 << 24)
    table = (ctypes.c_void_p * 1)(ctypes.cast(version_three, ctypes.c_void_p))
    new_capsule = ctypes.pythonapi.PyCapsule_New
    new_capsule.restype = ctypes.py_object
    numpy_core_module("_multiarray_umath")._ARRAY_API = new_capsule(table, None, None)
    with pytest.raises(inferpool.HookError, match="unknown version 3"):
        inferpool.install("numpy")
    assert not in_pool(np.ones(MIB))


def test_exit_with_live_arrays_and_busy_threads_is_clean():
    done = run_python("""
        import threading, inferpool
        inferpool.install("numpy")
        import numpy as np

        def work():
            while True:
                np.ones(1 << 17).sum()

        kept = [np.ones(1 << 20)]
        kept.append(kept)
        threading.Thread(target=work, daemon=True).start()
        print(inferpool.stats().by_runtime["numpy"])
    """)
    assert int(done.stdout) >= 8 * MIB
    assert done.stderr == ""


@needs_huge_pages
@in_new_process
def test_huge_pages_are_asked_for_where_numpy_would():
    from inferpool.integrations.numpy._internals import numpy_core_module

    arrays = []  # kept, so that each is fresh memory

    def advice():
        for setting in (True, False):
            numpy_core_module("_multiarray_umath")._set_madvise_hugepage(setting)
            for make in (np.empty, np.zeros):
                arrays.append(make(128 * MIB, np.uint8))
                yield wants_huge_pages(arrays[-1].ctypes.data + 100 * MIB)

    plain = list(advice())
    inferpool.install("numpy")
    assert list(advice()) == plain
    assert in_pool(arrays[-1])
    assert set(plain) == {True, False}
