import copy
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import inferpool
from support import MIB, run_python

USES = {
    "numpy": lambda tensor: tensor.numpy(),
    "asarray": np.asarray,
    "dlpack": lambda tensor: tensor.__dlpack__(),
    "address": lambda tensor: tensor.address,
    "capacity": lambda tensor: tensor.capacity,
    "resize": lambda tensor: tensor.resize(1),
    "append": lambda tensor: tensor.append([1]),
    "update_slice": lambda tensor: tensor.update_slice([1], [0]),
    "consumed": lambda tensor: tensor.consumed(),
    "copy": copy.copy,
    "pin": lambda tensor: tensor._pin(),
    "take_shape": lambda tensor: tensor._take_shape(1),
}


@pytest.fixture
def eager_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def test_the_last_reference_frees_the_block(pool):
    tensor = pool.empty(MIB, "u1")
    view = tensor.numpy()[10:]
    del tensor
    assert pool.stats().live_bytes == MIB
    del view
    assert pool.stats().live_bytes == 0


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_use_after_release_raises(pool, use):
    tensor = pool.empty(4, consumers=2)
    tensor.release()
    tensor.release()
    assert (pool.stats().live_bytes, pool.stats().frees) == (0, 1)
    with pytest.raises(ValueError, match="was released"):
        use(tensor)


def test_the_last_consumer_returns_the_block(pool):
    tensor = pool.empty(MIB, "u1", consumers=2)
    tensor.consumed()
    assert pool.stats().live_bytes == MIB
    tensor.consumed()
    assert pool.stats().live_bytes == 0
    with pytest.raises(ValueError, match="released by its last consumer"):
        tensor.consumed()


def test_consumed_needs_a_count(pool):
    tensor = pool.zeros(1)
    with pytest.raises(ValueError, match="without consumers"):
        tensor.consumed()
    assert tensor.numpy() == 0


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack])
def test_a_count_that_is_too_low_cannot_overwrite_a_reader(pool, export):
    tensor = pool.zeros(MIB, "u1", consumers=1)
    uncounted_reader = export(tensor)
    tensor.consumed()
    pool.empty(MIB, "u1").numpy().fill(9)
    assert not uncounted_reader.any()
    del uncounted_reader
    assert pool.stats().live_bytes == 0


def test_a_shape_that_releases_the_tensor_while_it_is_read(pool):
    tensor = pool.empty(4)

    class Releases:
        def __index__(self):
            tensor.release()
            return MIB

    with pytest.raises(ValueError, match="was released"):
        tensor.resize((Releases(),))


def test_a_view_outlives_its_tensor_and_its_pool():
    view = inferpool.Pool().zeros(4 * MIB, "u1").numpy()
    gc.collect()
    view += 1
    assert view.sum() == 4 * MIB


def test_tensors_can_be_used_while_the_interpreter_shuts_down():
    done = run_python("""
        import os, inferpool

        class Late:
            def __init__(self):
                self.write, self.tensor = os.write, inferpool.Pool().zeros(1 << 20, "u1")
                self.view, self.cycle = self.tensor.numpy(), self

            def __del__(self):
                self.view[-1] = 65
                self.write(1, self.tensor.numpy()[-1:].tobytes())
                self.tensor.release()

        late = Late()
    """)
    assert (done.stdout, done.stderr) == ("A", "")


@pytest.mark.usefixtures("eager_threads")
def test_threads_lose_no_append_and_no_consumer(pool):
    tensor = pool.empty((0, 64), "i4", consumers=4 * 2000 + 1)

    def work(number):
        row = np.full((1, 64), number, "i4")
        for _ in range(2000):
            tensor.append(row)
            tensor.consumed()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert np.bincount(tensor.numpy().ravel()).tolist() == [2000 * 64] * 4
    tensor.consumed()
    assert pool.stats().live_bytes == 0


@pytest.mark.usefixtures("eager_threads")
def test_exports_racing_with_growth_and_release_see_only_their_own_data(pool):
    def sevens():
        tensor = pool.empty(0, "u1")
        tensor.append(rows)
        return tensor

    def read(export):
        reads = 0
        while not finished.is_set() or not reads:
            with suppress(ValueError):
                assert (export(shared[0]) == 7).all()
                reads += 1

    rows, finished = np.full(40_000, 7, "u1"), threading.Event()
    shared = [sevens()]
    with ThreadPoolExecutor(2) as threads:
        readers = [threads.submit(read, export) for export in (np.asarray, np.from_dlpack)]
        try:
            for _ in range(300):
                for _ in range(4):
                    with suppress(BufferError):
                        shared[0].append(rows)
                    pool.empty(len(rows), "u1").numpy().fill(0)  # takes what was just freed
                shared[0].release()
                shared[0] = sevens()
        finally:
            finished.set()
    for reader in readers:
        reader.result()
    shared.clear()
    assert pool.stats().live_bytes == 0
