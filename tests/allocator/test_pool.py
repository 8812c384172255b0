import copy
import dataclasses
import gc
import json
import pickle
import threading

import psutil
import pytest

import inferpool
from support import MIB, run_python


def test_stats_are_frozen_plain_data():
    pool = inferpool.Pool(limit="64MiB")
    tensor = pool.empty(MIB, "uint8")
    stats = pool.stats()
    assert stats.live_bytes == stats.by_runtime["tensor"] == tensor.nbytes
    assert set(json.loads(json.dumps(stats.as_dict()))) == {
        *("live_bytes", "capacity_bytes", "resident_bytes", "cached_bytes", "peak_live_bytes"),
        *("peak_resident_bytes", "limit_bytes", "allocations", "frees", "moved_bytes"),
        *("released_bytes", "refusals", "by_runtime", "overdrawn_bytes"),
        *("requests_running", "requests_waiting", "waited_ns", "reruns"),
        *("busy_refusals", "too_large_refusals", "splits", "spilled_bytes"),
        *("group_processes", "group_resident_bytes", "group_cached_bytes"),
        *("group_overdrawn_bytes", "shared_limit_bytes"),
    }
    assert pickle.loads(pickle.dumps(stats)) == copy.deepcopy(stats) == stats
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.live_bytes = 0
    with pytest.raises(TypeError):
        stats.by_runtime["tensor"] = 0


def test_trim_returns_what_the_kernel_got_back_and_peaks_reset():
    pool = inferpool.Pool(release_after="never")
    pool.empty(64 * MIB, "uint8").numpy()[:] = 1
    before = psutil.Process().memory_info().rss
    assert pool.trim() == 64 * MIB
    assert before - psutil.Process().memory_info().rss > 60 * MIB
    assert pool.stats().peak_live_bytes == pool.stats().peak_resident_bytes == 64 * MIB
    pool.reset_peak()
    assert pool.stats().peak_live_bytes == pool.stats().peak_resident_bytes == 0


def test_a_refusal_names_the_request_the_live_bytes_and_the_variable():
    pool = inferpool.Pool(limit="8MiB")
    kept = pool.empty(6 * MIB, "uint8")
    words = r"refused 4.0 MiB .* 6.0 MiB live: INFERPOOL_LIMIT is 8.0 MiB"
    with pytest.raises(inferpool.PoolLimitError, match=words) as raised:
        pool.empty(4 * MIB, "uint8")
    assert isinstance(raised.value, MemoryError)
    del kept
    assert pool.empty(4 * MIB, "uint8").nbytes == 4 * MIB


def test_is_limit_error_follows_causes_but_nothing_else():
    with pytest.raises(MemoryError) as refused:
        inferpool.Pool(limit="1MiB").empty(2 * MIB, "uint8")
    with pytest.raises(MemoryError) as impossible:
        inferpool.Pool().empty(2**50, "uint8")
    wrapper, loop = RuntimeError("inference failed"), RuntimeError()
    wrapper.__cause__, loop.__cause__ = refused.value, loop
    for error in (refused.value, wrapper):
        assert inferpool.is_limit_error(error)
    for error in (impossible.value, MemoryError(), ValueError("limit"), loop):
        assert not inferpool.is_limit_error(error)


def test_a_view_outlives_its_pool_and_the_pool_goes_with_it():
    def address_space():
        gc.collect()
        return psutil.Process().memory_info().vms

    before = address_space()
    view = inferpool.Pool().empty(MIB, "uint8").numpy()
    assert address_space() - before > 1024 * MIB
    view[:] = 7
    assert view.sum() == 7 * MIB
    del view
    assert address_space() - before < 1024 * MIB


def test_python_threads_share_a_pool():
    pool, wrong = inferpool.Pool(), []

    def work(value):
        for step in range(300):
            view = pool.empty(step * 4099 % 300_000 + 1, "uint8").numpy()
            view[:] = value
            wrong.extend(view[view != value])

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    pool.check()
    assert not wrong
    assert (pool.stats().frees, pool.stats().live_bytes) == (1200, 0)


def test_importing_and_using_a_pool_imports_no_runtime():
    run_python(
        """
        import sys, inferpool
        inferpool.Pool().stats(), inferpool.install(), inferpool.profile, inferpool.Tensor
        heavy = {"numpy", "onnxruntime", "torch", "tensorflow", "psutil", "click", "pycparser"}
        assert not heavy & set(sys.modules), heavy & set(sys.modules)
        """
    )


def test_every_public_name_resolves():
    for name in inferpool.__all__:
        assert callable(getattr(inferpool, name))


def test_an_idle_pool_has_no_thread_to_use_cpu():
    run_python(
        """
        import signal, time, inferpool, psutil
        signal.alarm(60)
        pool = inferpool.Pool(release_after="400ms", prealloc="4MiB", limit="auto")
        kept = pool.empty(100_000, "uint8")
        for _ in range(2):
            pool.empty(2**24, "uint8")
            while psutil.Process().num_threads() > 1:
                time.sleep(0.01)
            assert pool.stats().resident_bytes == 2**22
        """,
        env={"OPENBLAS_NUM_THREADS": "1"},
    )


def test_a_single_threaded_program_forks_with_one_thread():
    """Python 3.12 and later warn when this count, taken just after the fork, is above one."""
    done = run_python(
        """
        import os, inferpool
        threads = lambda: len(os.listdir("/proc/self/task"))
        for _ in range(20):
            inferpool.default_pool().empty(2**20, "uint8")
            assert threads() == 2
            if os.fork() == 0:
                os._exit(0)
            assert threads() == 1
            os.wait()
        """,
        env={"OPENBLAS_NUM_THREADS": "1", "PYTHONWARNINGS": "always"},
    )
    assert done.stderr == ""


def test_the_cache_gives_way_to_memory_outside_the_pool_and_only_to_that():
    program = """
        import time
        import inferpool
        from support.waiting import wait_for_the_release_thread

        pool = inferpool.Pool(release_after="1h")
        for _ in range(3):
            pool.zeros(200 << 20, "uint8").numpy()[:] = 1
            wait_for_the_release_thread()
        assert pool.stats().cached_bytes >= 200 << 20
        replies = []
        while pool.stats().cached_bytes > 32 << 20:
            assert len(replies) < 400
            replies.append(b"x" * (1 << 20))
            time.sleep(0.005)
        assert len(replies) > 100
    """
    run_python(program)


@pytest.mark.large
def test_memray_does_not_take_the_reserved_addresses_for_an_allocation(tmp_path):
    program = """
        import sys
        import inferpool, memray, numpy

        pool = inferpool.default_pool()
        with memray.Tracker(sys.argv[1]):
            pool.empty(1 << 20, "uint8")
        print(memray.FileReader(sys.argv[1]).metadata.peak_memory)
    """
    assert int(run_python(program, tmp_path / "run.bin").stdout) < 64 * MIB
