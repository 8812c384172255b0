import mmap
import threading
import tracemalloc

import numpy
import pytest

from inferpool.bench._suite import kernel
from inferpool.bench._suite.scenario import Workload, text_shapes
from inferpool.bench._suite.traffic import Clients, digest
from support import MIB


def fault_in(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(pages)


def test_digest_sees_one_bit_the_shape_and_the_dtype():
    array = numpy.arange(1 << 16, dtype="float32")
    changed = array.copy()
    changed.view("uint32")[40_000] ^= 1
    variants = [array, changed, array.reshape(256, 256), array.view("int32")]
    assert len({digest([variant]) for variant in variants}) == len(variants)
    assert digest([array]) == digest([array.copy()])


def test_digest_takes_whatever_a_model_returns():
    def outputs(last):
        words = numpy.array(["a", "b" * 40], object)
        return [words, numpy.array(1.0), numpy.empty((0, 3)), None, [{"cat": 0.5, "dog": last}]]

    assert digest(outputs(0.5)) == digest(outputs(0.5)) != digest(outputs(0.25))


@pytest.mark.parametrize("order", "CF")
def test_digest_copies_no_array(order):
    array = numpy.arange(MIB, dtype="float32").reshape(1024, -1).copy(order)
    tracemalloc.start()
    checksum = digest(array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < MIB / 2
    assert checksum == digest(array.copy("C"))


def test_only_serving_is_counted():
    clients = Clients(Workload([], None, lambda _: fault_in(5000), lambda _: fault_in(500)))
    served = clients.send([1, 2])
    assert 1000 <= clients.meter.faults < 2000
    assert clients.meter.seconds >= sum(each.seconds for each in served) > 0


def test_overlapping_requests_are_counted_once():
    together = threading.Barrier(4, timeout=60)

    def serve(request):
        together.wait()
        fault_in(500)
        together.wait()
        return request

    clients = Clients(Workload([], None, int, serve, threads=4, concurrent=True))
    served = clients.send(range(4))
    assert [each.digest for each in served] == [digest(number) for number in range(4)]
    assert 2000 <= clients.meter.faults < 4000


def test_threads_take_turns_and_stay_alive():
    threads = []
    workload = Workload([], None, int, lambda _: threads.append(threading.current_thread()), 3)
    clients = Clients(workload)
    clients.send(range(2))
    clients.send(range(4))
    assert threads[:3] == threads[3:]
    assert len(set(threads)) == 3
    assert all(thread.is_alive() for thread in threads)


def test_the_peak_is_kept_until_it_is_reset():
    kernel.reset_peak()
    fault_in(64 * MIB // mmap.PAGESIZE)
    resident, peak = kernel.resident_and_peak_bytes()
    assert peak > resident + 50 * MIB
    assert kernel.reset_peak()
    assert kernel.resident_and_peak_bytes()[1] < peak - 50 * MIB


def test_text_traffic_has_one_outlier():
    shapes = text_shapes(25)
    assert len(shapes) == 25
    assert shapes.count((16, 384)) == 1
    assert all(1 <= batch <= 16 and 8 <= length <= 384 for batch, length in shapes)
