import pytest

from inferpool.bench._suite.results import Comparison, Entry, Run
from inferpool.bench._suite.rivals import Rivalry, against_best, median_interval


def entry(name, *seconds, peak=100):
    runs = [
        Run(round=at, seconds=each, faults=0, peak_bytes=peak, output_digest="")
        for at, each in enumerate(seconds, 1)
    ]
    return Entry(name=name, runs=runs)


@pytest.mark.parametrize(
    ("count", "ranks"), [(0, None), (5, None), (6, (1, 6)), (15, (4, 12)), (100, (40, 61))]
)
def test_the_interval_takes_the_ranks_of_the_sign_test(count, ranks):
    assert median_interval(list(range(count, 0, -1))) == ranks


def test_each_figure_has_its_own_rival_and_none_is_the_pool():
    entries = [
        entry("default", 8, 8, 8, peak=50),
        entry("tcmalloc", 2, 4, 5, peak=400),
        entry("jemalloc"),
        entry("pool", 1, 5, 4),
        entry("pool-split", 1, 1, 1, peak=1),
    ]
    comparison = Comparison(name="", description="", contenders=entries)
    assert against_best(comparison, "seconds") == Rivalry("tcmalloc", 0.8, None)
    assert against_best(comparison, "peak_bytes") == Rivalry("default", 2, None)
    assert against_best(comparison, "seconds", "pool-split") == Rivalry("tcmalloc", 0.25, None)
    assert against_best(comparison, "idle_bytes") is None


def test_the_peak_with_loading_is_the_higher_of_the_two():
    pool, default = entry("pool", 1, peak=100), entry("default", 1, peak=150)
    pool.runs[0].loading_peak_bytes, default.runs[0].loading_peak_bytes = 300, 120
    comparison = Comparison(name="", description="", contenders=[default, pool])
    assert against_best(comparison, "lifetime_peak_bytes") == Rivalry("default", 2, None)


def test_only_those_that_gave_memory_back_are_rivals_after_idle():
    entries = []
    for name, idle, seconds in [("default", 70, 1), ("jemalloc", 60, 4), ("pool", 20, 2)]:
        entries.append(entry(name, 1, peak=100))
        entries[-1].runs[0].idle_bytes, entries[-1].runs[0].after_idle_seconds = idle, seconds
    comparison = Comparison(name="", description="", contenders=entries)
    assert against_best(comparison, "after_idle_seconds") == Rivalry("jemalloc", 0.5, None)
