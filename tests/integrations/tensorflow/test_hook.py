import ctypes
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import inferpool
from support import MIB, run
from support.tensorflow_forks import forked
from support.tensorflow_work import WORKLOADS, as_bytes, held, keras_predict

pytestmark = pytest.mark.large

HERE = Path(__file__).parent


def mebibytes(count):
    import tensorflow as tf

    return tf.fill([count, MIB // 4], 1.0)


def run_workloads(hooked):
    if hooked:
        inferpool.install("tensorflow")
    results = {}
    for workload in [*WORKLOADS, keras_predict]:
        step = workload()
        before = inferpool.stats().allocations
        results[workload.__name__] = as_bytes(step())
        assert (inferpool.stats().allocations > before) == hooked, workload.__name__
    return results


def test_results_are_bit_identical(forks):
    assert forks.call(run_workloads, True) == forks.call(run_workloads, False)


@forked
def test_tensors_live_in_the_pool_on_every_thread():
    inferpool.install("tensorflow")
    assert held() == 0
    with ThreadPoolExecutor(4) as threads:
        tensors = list(threads.map(mebibytes, [1, 2, 3, 4]))
    assert held() // MIB == 10
    del tensors
    assert held() < MIB
    inferpool.default_pool().check()


@forked
def test_xla_updates_a_slice_in_pool_memory():
    import numpy as np

    from support.tensorflow_work import noise, xla_update_slice

    inferpool.install("tensorflow")
    step = xla_update_slice()
    before = held()
    (result,) = step()
    assert held() - before == MIB
    expected = noise(512, 512)
    expected[504:, 3:11] = 1
    np.testing.assert_array_equal(result, expected)


@forked
def test_uninstall_and_reinstall_send_each_block_to_its_owner():
    inferpool.install("tensorflow")
    pooled = mebibytes(4)
    inferpool.uninstall()
    unpooled = mebibytes(8) + pooled[0]
    assert held() // MIB == 4
    del pooled
    assert held() < MIB
    inferpool.install("tensorflow")
    again = unpooled + 1
    del unpooled
    assert held() // MIB == 8
    assert (again.numpy() == 3).all()
    inferpool.default_pool().check()


@forked
def test_the_program_keeps_its_options():
    import tensorflow as tf

    inferpool.install("tensorflow")
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.config.set_visible_devices([], "GPU")
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    with tf.device("CPU:1"):
        tensor = mebibytes(4)
    assert tensor.device.endswith("CPU:1")
    assert held() // MIB == 4


@forked
def test_version_1_sessions_use_the_pool():
    import tensorflow.compat.v1 as tf

    inferpool.install("tensorflow")
    tf.disable_eager_execution()
    rows = tf.placeholder(tf.int32, [])
    with tf.Session() as session:
        assert session.run(tf.reduce_sum(mebibytes(rows)), {rows: 4}) == MIB
    assert inferpool.stats().peak_live_bytes >= 4 * MIB


@forked
def test_get_memory_info_reports_the_pool():
    import tensorflow as tf

    def in_mebibytes():
        return {k: v // MIB for k, v in tf.config.experimental.get_memory_info("CPU:0").items()}

    inferpool.install("tensorflow")
    tensors = [mebibytes(4), mebibytes(8)]
    tensors.pop()
    assert in_mebibytes() == {"current": 4, "peak": 12}
    tf.config.experimental.reset_memory_stats("CPU:0")
    assert in_mebibytes() == {"current": 4, "peak": 4}


def assert_not_hooked(reason):
    for _ in range(2):
        with pytest.raises(inferpool.HookError, match=reason):
            inferpool.install("tensorflow")
    assert mebibytes(1).numpy().all()
    assert inferpool.stats().allocations == 0


def hook_after(statement):
    import tensorflow as tf

    framework = ctypes.CDLL("libtensorflow_framework.so.2")
    exec(statement, {"tf": tf, "framework": framework})
    assert_not_hooked("already chosen its allocator")


@pytest.mark.parametrize(
    "statement",
    [
        "tf.constant(1.0) + 1",
        "tf.config.list_logical_devices()",
        "tf.compat.v1.Session(graph=tf.Graph())",
        "framework.TF_AllocateTensor(1, None, 0, 4)",
    ],
)
def test_a_late_hook_is_an_error(forks, statement):
    forks.call(hook_after, statement)


@forked
def test_tensorflows_own_pool_is_an_error():
    os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "True"
    assert_not_hooked("TF_CPU_ALLOCATOR_USE_BFC=True")


@forked
def test_tensorflows_own_pool_cannot_bypass_the_hook_later():
    inferpool.install("tensorflow")
    os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"
    tensor = mebibytes(4)
    assert held() // MIB == len(tensor)


@forked
def test_an_unknown_version_is_an_error():
    import tensorflow as tf

    tf.__version__ = "2.99.0-rc1"
    assert_not_hooked("layout of TensorFlow 2.99.0-rc1 is unknown")


@forked
def test_an_unknown_virtual_table_is_an_error():
    framework = ctypes.CDLL("libtensorflow_framework.so.2")
    table = (ctypes.c_void_p * 7).in_dll(framework, "_ZTVN3tsl9AllocatorE")
    page = ctypes.addressof(table) // mmap.PAGESIZE * mmap.PAGESIZE
    length = ctypes.addressof(table) + ctypes.sizeof(table) - page
    writable = mmap.PROT_READ | mmap.PROT_WRITE
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), length, writable) == 0
    table[5], table[6] = table[6], table[5]  # the class is abstract, so nothing calls these
    assert_not_hooked("layout of this TensorFlow is unknown")


def test_declarations_match_the_real_headers():
    from importlib.util import find_spec

    headers = Path(find_spec("tensorflow").origin).parent / "include"
    shim = HERE.parents[2] / "integrations/tensorflow/native"
    run(
        ["c++", "-std=c++17", "-fsyntax-only", "-isystem", headers, "-I", shim, HERE / "layout.cpp"]
    )
