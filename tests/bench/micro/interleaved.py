"""Allocating and freeing from C, with the allocators in turn so that they share the machine's mood.

PYTHONPATH=tests python tests/bench/micro/interleaved.py [ROUNDS [WORDS]]

Each cell is a median in nanoseconds. In brackets is the median of the pool's time over that one's.
"""

import random
import statistics
import sys
from contextlib import ExitStack

from inferpool._units import format_size
from inferpool.bench._suite.contenders import CONTENDERS, make_entry
from support.c_loop import loop_on

NAMES = ("pool", "default", "tcmalloc", "mimalloc", "jemalloc")
# Size, live blocks, threads. Cases of one group are interleaved with each other too.
GROUPS = [
    *([(1 << shift, 0, 1), (1 << shift, 0, 2)] for shift in (6, 12, 16, 20, 24, 30)),
    *([(1 << shift, 100, 1), (1 << shift, 100, 2)] for shift in (6, 16)),
    *([(1 << shift, 10_000, 1), (1 << shift, 100_000, 1)] for shift in (6, 16)),
]


def label(size, live, threads):
    pattern = f"and up, {live:,} live" if live else "repeated"
    return f"{format_size(size)} {pattern}, threads: {threads}"


def median_ratio(tops, bottoms):
    return statistics.median(top / bottom for top, bottom in zip(tops, bottoms, strict=True))


def measure(loops, cases, rounds):
    times = {(case, name): [] for case in cases for name in loops}
    chance = random.Random(0)
    for _ in range(rounds):
        for case, name in chance.sample(list(times), len(times)):
            size, live, threads = case
            times[case, name].append(
                loops[name].time_pair(size, touched=False, threads=threads, live_blocks=live)
            )
    return times


def show(times, cases, names):
    for case in cases:
        pool = times[case, "pool"]
        cells = [f"pool {statistics.median(pool) * 1e9:,.0f}"]
        for name in names[1:]:
            theirs = times[case, name]
            ratio = median_ratio(pool, theirs)
            cells.append(f"{name} {statistics.median(theirs) * 1e9:,.0f} ({ratio:.2f})")
        print(f"{label(*case):<44}", "  ".join(cells))
    growth = (
        f"{name} {median_ratio(*(times[c, name] for c in cases[::-1])):.2f}" for name in names
    )
    print(f"{'  the second over the first':<44}", "  ".join(growth), flush=True)


def main(rounds=15, words=""):
    entries = [make_entry(CONTENDERS[name], "", peer_folders=()) for name in NAMES]
    for cases in GROUPS:
        if words not in label(*cases[0]):
            continue
        with ExitStack() as stack:
            loops = {
                entry.name: stack.enter_context(loop_on(entry))
                for entry in entries
                if not entry.missing
            }
            show(measure(loops, cases, int(rounds)), cases, list(loops))


if __name__ == "__main__":
    main(*sys.argv[1:])
