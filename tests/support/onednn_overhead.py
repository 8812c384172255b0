"""What an op costs from Python, checks included, against its bare primitive."""

import statistics
import timeit

from inferpool._pool import Pool

_CALLS = 2000
_ROUNDS = 9


def measure():
    """Median microseconds a call of a small matmul with bias and GELU, into `out=`."""
    from inferpool.integrations import onednn
    from inferpool.integrations.onednn import _call, _plans

    pool = Pool()
    a, b, bias = pool.zeros((4, 16)), pool.zeros((16, 16)), pool.zeros(16)
    out = onednn.matmul(a, b, bias, "gelu")

    def from_python():
        for _ in range(_CALLS):
            onednn.matmul(a, b, bias, "gelu", out)

    def bare():
        inputs, options = {"a": a, "b": b, "bias": bias}, (_plans.epilogue_of("gelu"),)
        _call.run(_plans.matmul, inputs, options, out, repeats=_CALLS)

    rounds = [
        [timeit.timeit(calls, number=1) / _CALLS * 1e6 for calls in (from_python, bare)]
        for _ in range(_ROUNDS)
    ]
    python_us, bare_us = map(statistics.median, zip(*rounds, strict=True))
    return {"python_us": python_us, "bare_us": bare_us}
