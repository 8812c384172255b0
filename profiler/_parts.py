"""What the whole service's memory was made of at its peak."""

from __future__ import annotations

from typing import Any

import numpy as np

from inferpool.profiler._replay.traffic import Traffic

PARTS = {
    "activations": "tensors of the work under way",
    "long_lived": "weights and other long-lived blocks",
    "cache": "the pools' cache",
    "startup": "Python, imports and what else start-up left outside the pools",
    "outside": "libraries' heaps and objects, outside the pools",
    "files": "code and mapped files",
}

_RECENT_SECONDS = 0.25


def describe_peak(traffic: Traffic, cell: int) -> dict[str, Any]:
    """The parts add up to the PSS in that cell of the grid, and come largest first."""
    total = rest = int(traffic.proportional[cell])

    def take(size: int) -> int:
        nonlocal rest
        taken = min(max(int(size), 0), rest)
        rest -= taken
        return taken

    written = (traffic.resident - traffic.sum_of(lambda each: each.unwritten))[cell]
    # A sample may come just after the blocks that made the peak were freed.
    first = max(int(traffic.cells_at(traffic.grid[cell : cell + 1] - _RECENT_SECONDS)[0]), 0)
    cell_of_work = cell - int(traffic.live[first : cell + 1][::-1].argmax())
    live = min(traffic.live[cell_of_work], written)
    long_lived = min(traffic.long_lived()[cell], live)
    sizes = {
        "long_lived": take(long_lived),
        "activations": take(live - long_lived),
        "cache": take(written - live),
        "files": take(total - traffic.anonymous()[cell]),
        "outside": take(traffic.sum_of(lambda each: each.grown_outside)[cell]),
    }
    sizes["startup"] = rest
    calls, (begin, end) = traffic.calls, np.append(traffic.grid, np.inf)[cell_of_work:][:2]
    under_way = np.flatnonzero((calls.begin < end) & (calls.end > begin))
    largest = under_way[np.argsort(-calls.need[under_way])[:1]]
    return {
        "parts": [
            {"part": part, "bytes": size}
            for part, size in sorted(sizes.items(), key=lambda pair: -pair[1])
        ],
        "calls_at_peak": len(np.unique(calls.thread[under_way])),
        "largest_call_at_peak": traffic.name_of_call(int(largest[0])) if len(largest) else None,
    }
