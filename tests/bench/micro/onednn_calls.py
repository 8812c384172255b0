"""A oneDNN op from Python. Run with `pytest tests/bench/micro/onednn_calls.py`."""

import pytest

from support.bench import CLOCK
from support.onednn_overhead import measure


@pytest.fixture(scope="module")
def microseconds():
    figures = measure()
    return {
        "bare_primitive": figures["bare_us"],
        "from_python": figures["python_us"],
        "overhead": figures["python_us"] - figures["bare_us"],
    }


@pytest.mark.benchmark(timer=CLOCK.read, group="a small matmul with bias and GELU")
@pytest.mark.parametrize("figure", ["bare_primitive", "from_python", "overhead"])
def test_onednn_op(benchmark, microseconds, figure):
    assert microseconds[figure] > 0
    benchmark.pedantic(CLOCK.advance, [microseconds[figure] / 1e6])
