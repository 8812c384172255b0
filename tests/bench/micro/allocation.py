"""One allocation and its free, timed in C. Run with `pytest tests/bench/micro/allocation.py`."""

import pytest

from inferpool._units import format_size
from inferpool.bench._suite.contenders import CONTENDERS, make_entry
from support import GIB, KIB, MIB
from support.bench import CLOCK
from support.c_loop import loop_on

SIZES = (64, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 128 * MIB, GIB)


@pytest.fixture(scope="module", params=["default", "pool", "tcmalloc", "mimalloc", "jemalloc"])
def loop(request):
    entry = make_entry(CONTENDERS[request.param], "", peer_folders=())
    if entry.missing:
        pytest.skip(entry.missing)
    with loop_on(entry) as process:
        yield process


@pytest.mark.benchmark(timer=CLOCK.read)
@pytest.mark.parametrize("threads", [1, 2], ids=["1thread", "2threads"])
@pytest.mark.parametrize("pages", ["untouched", "written"])
@pytest.mark.parametrize(
    "size", SIZES, ids=lambda size: format_size(size).replace(".0", "").replace(" ", "")
)
def test_allocate_and_free(benchmark, loop, size, pages, threads):
    def one_round():
        CLOCK.advance(loop.time_pair(size, touched=pages == "written", threads=threads))

    benchmark.group = f"{size:>13,} bytes, {pages}, threads: {threads}"
    benchmark.pedantic(one_round, rounds=3 if size == GIB else 7)
    assert benchmark.disabled or benchmark.stats["min"] > 0
