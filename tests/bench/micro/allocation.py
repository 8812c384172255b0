"""One allocation and its free, timed in C. Run with `pytest tests/bench/micro/allocation.py`."""

from contextlib import closing

import pytest

from inferpool._units import format_size
from inferpool.bench._micro.timer import LoopProcess
from inferpool.bench._suite.contenders import CONTENDERS, enter
from support import GIB, KIB, MIB
from support.bench import CLOCK

SIZES = (64, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 128 * MIB, GIB)


@pytest.fixture(scope="module", params=["default", "pool", "tcmalloc", "mimalloc", "jemalloc"])
def loop(request):
    entry = enter(CONTENDERS[request.param], "", peer_folders=())
    if entry.missing:
        pytest.skip(entry.missing)
    with closing(LoopProcess(entry)) as process:
        yield process


def size_id(size):
    return format_size(size).replace(".0", "").replace(" ", "")


@pytest.mark.benchmark(timer=CLOCK.read)
@pytest.mark.parametrize("threads", [1, 2], ids=["1thread", "2threads"])
@pytest.mark.parametrize("pages", ["untouched", "written"])
@pytest.mark.parametrize("size", SIZES, ids=size_id)
def test_allocate_and_free(benchmark, loop, size, pages, threads):
    def one_round():
        CLOCK.advance(loop.time_pair(size, touched=pages == "written", threads=threads))

    benchmark.group = f"{size:>13,} bytes, {pages}, threads: {threads}"
    benchmark.pedantic(one_round, rounds=3 if size >= 128 * MIB and pages == "written" else 15)
    assert benchmark.disabled or benchmark.stats["min"] > 0


@pytest.mark.benchmark(timer=CLOCK.read)
@pytest.mark.parametrize(("live", "threads"), [(100, 1), (100, 2), (10_000, 1), (100_000, 1)])
@pytest.mark.parametrize("size", [64, 64 * KIB], ids=size_id)
def test_replace_at_random(benchmark, loop, size, live, threads):
    def one_round():
        CLOCK.advance(loop.time_pair(size, touched=False, threads=threads, live_blocks=live))

    benchmark.group = f"{size:>13,} bytes and up, {live:>7,} live, threads: {threads}"
    benchmark.pedantic(one_round, rounds=5)
    assert benchmark.disabled or benchmark.stats["min"] > 0
