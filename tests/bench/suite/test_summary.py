import pytest

from inferpool.bench._suite.contenders import Contender
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.family import Method, Rounds
from inferpool.bench._suite.results import Comparison, Entry, Run
from inferpool.bench._suite.summary import Spread, percentile, summarize


def make_run(round_, seconds=1.0, output="a"):
    return Run(round=round_, seconds=seconds, faults=0, peak_bytes=100, output_digest=output)


def summary_of(default_runs, pool_runs):
    pool = Entry(name="pool", runs=pool_runs)
    entries = [Entry(name="default", runs=default_runs), pool]
    return summarize(Comparison(name="", description="", contenders=entries), pool)


def test_ratios_pair_the_runs_of_a_round():
    summary = summary_of(
        [make_run(1, 2), make_run(2, 12), make_run(3, 4)],
        [make_run(1, 1), make_run(2, 3), make_run(3, 4), make_run(4, 100)],
    )
    assert summary.ratios["speed"] == Spread(median=2, low=1, high=4)
    assert summary.figures["seconds"] == Spread(median=3.5, low=1, high=100)
    assert set(summary.ratios) == {"speed", "peak"}


@pytest.mark.parametrize(
    ("default", "pool", "verdict"),
    [
        ("aa", "aa", "same"),
        ("aa", "ab", "different"),
        ("ab", "ab", "unstable"),
        ("", "a", "unchecked"),
    ],
)
def test_outputs_are_compared_with_the_default(default, pool, verdict):
    runs = ([make_run(at, output=o) for at, o in enumerate(each)] for each in (default, pool))
    assert summary_of(*runs).outputs == verdict


def test_percentiles_are_by_nearest_rank():
    values = list(range(200, 0, -1))
    assert (percentile(values, 50), percentile(values, 99)) == (100, 198)
    assert (percentile([7], 99), percentile([], 50)) == (7, None)


def test_rounds_interleave_and_a_failure_loses_nothing_else(tmp_path):
    order = []

    class Recorded(Rounds):
        def measure(self, entry, round_):
            order.append(entry.name)
            if (entry.name, round_) == ("b", 2):
                raise BenchError("broke")
            return make_run(round_)

    comparison, method = Comparison(name="", description=""), Method(rounds=3, timeout=None)
    rounds = Recorded(comparison, [Contender(name, "") for name in "abcd"], "1", method, tmp_path)
    entries = comparison.contenders
    entries[3].missing = "not here"
    for step in rounds.steps():
        step.run()
    assert "".join(order) == "abc" + "cba" + "ac"
    assert [len(entry.runs) for entry in entries] == [3, 1, 3, 0]
    assert entries[1].failure == "broke"
