"""What each of the pool's mechanisms buys: the pool without it, over the whole pool.

PYTHONPATH=tests python tests/bench/ablation.py [--rounds N] [--requests N] WORKLOAD...

A workload is a scenario of `inferpool bench`, a CSV trace for `inferpool replay`, or `calls`.
A mechanism that has no setting is left out of a copy of the core, which is then preloaded.
"""

import argparse
import json
import random
import re
import shutil
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import inferpool
from inferpool._units import format_size
from inferpool.bench._suite.contenders import Contender
from inferpool.bench._suite.families.one_process import OneProcess
from inferpool.bench._suite.family import Method
from inferpool.bench._suite.results import Entry
from inferpool.bench._suite.scenarios import SCENARIOS
from inferpool.bench._suite.summary import FIGURES
from support import KIB, PROJECT, run, run_python
from support.c_loop import loop_on

WHOLE = "whole"
SETTINGS = {"huge-pages": "INFERPOOL_HUGE_PAGES", "moves": "INFERPOOL_MOVE_PAGES"}
# The file, the constant, and the value with which the mechanism never acts.
CONSTANTS = {
    "free-lists": ("large/free_list.h", "FREE_LIST_BLOCKS", "0"),
    "idle-slots": ("small/slab.h", "MOST_IDLE_SLOTS", "0"),
}
# Size and live blocks.
CALLS = [(64, 0), (64, 100), (64 * KIB, 0), (64 * KIB, 100)]
IDLE_SECONDS = 5
COMPILE = "cc -std=c11 -O3 -flto -w -shared -fPIC -D_GNU_SOURCE -fvisibility=hidden -pthread"
LINK = "-Wl,-soname,libinferpool.so.1,-z,nodelete,-Bsymbolic-functions"
TIMED_REPLAY = """
    import json, pathlib, sys, time
    from inferpool.profiler._replay.player import replay
    from inferpool.profiler._replay.schedule import load_schedule

    schedule, start = load_schedule(pathlib.Path(sys.argv[1])), time.perf_counter()
    result = replay(schedule, float(sys.argv[2]))
    print(json.dumps({"seconds": time.perf_counter() - start, **result._asdict()}))
"""


def build(scratch, name):
    folder = shutil.copytree(PROJECT / "native", scratch / name)
    if name != WHOLE:
        file, constant, value = CONSTANTS[name]
        path = folder / "src" / file
        text, count = re.subn(rf"(#define {constant}) .*", rf"\1 {value}", path.read_text())
        assert count == 1, f"{file} no longer defines {constant}"
        path.write_text(text)
    library, sources = folder / "libinferpool.so.1", sorted(folder.glob("src/*/*.c"))
    run([*COMPILE.split(), LINK, "-Iinclude", "-Isrc", *sources, "-o", library], cwd=folder)
    environment = {"LD_PRELOAD": str(library)}
    maps = run_python("import inferpool; print(open('/proc/self/maps').read())", env=environment)
    assert inferpool.get_library() not in maps.stdout, "the installed core is in use"
    return environment


def environments(scratch, names):
    built = [WHOLE, *(name for name in names if name in CONSTANTS)]
    with ThreadPoolExecutor(2) as compilers:
        found = dict(zip(built, compilers.map(partial(build, scratch), built), strict=True))
    return found | {n: found[WHOLE] | {SETTINGS[n]: "off"} for n in names if n in SETTINGS}


def scenario_figures(name, variants, scratch, options):
    method = Method(
        rounds=options.rounds,
        timeout=None,
        idle_seconds=options.idle,
        idle_rounds=1,
        requests=options.requests,
        steady=True,
    )
    contenders = [Contender(each, "", variants[each], pooled=True) for each in variants]
    family = OneProcess(SCENARIOS[name], contenders, method, scratch)
    for step in family.steps():
        step.run()
    assert not family.comparison.failure, family.comparison.failure
    entries = family.comparison.contenders
    assert not any(entry.failure for entry in entries), [entry.failure for entry in entries]
    assert len({each.output_digest for entry in entries for each in entry.runs}) == 1
    keys = ("seconds", "peak_bytes", "idle_bytes", "pool_resident_per_live", "pool_moved_bytes")
    return {
        key: {entry.name: [FIGURES[key](each) for each in entry.runs] for entry in entries}
        for key in (*keys, "faults")
    }


def trace_figures(path, variants, options):
    def replay(name):
        return json.loads(run_python(TIMED_REPLAY, path, options.scale, env=variants[name]).stdout)

    replays = shuffled_rounds(variants, options.rounds, replay)
    return {
        key: {name: [each[key] for each in results] for name, results in replays.items()}
        for key in ("seconds", "resident_over_live", "moved_bytes")
    }


def call_figures(variants, rounds):
    def nanoseconds(size, live, name):
        return loops[name].time_pair(size, touched=False, threads=1, live_blocks=live) * 1e9

    with ExitStack() as stack:
        loops = {
            name: stack.enter_context(loop_on(Entry(name="pool", environment=environment)))
            for name, environment in variants.items()
        }
        return {
            f"{format_size(size)} {'at random' if live else 'repeated'}, ns": shuffled_rounds(
                variants, rounds, partial(nanoseconds, size, live)
            )
            for size, live in CALLS
        }


def shuffled_rounds(names, rounds, measure):
    results, chance = {name: [] for name in names}, random.Random(0)
    for _ in range(rounds):
        for name in chance.sample(list(names), len(names)):
            results[name].append(measure(name))
    return results


def show(figure, by_name):
    whole = by_name.pop(WHOLE)
    if not any(whole):
        return
    cells = [f"{WHOLE} {statistics.median(filter(None, whole)):.4g}"]
    for name, values in by_name.items():
        ratios = [value / base for value, base in zip(values, whole, strict=True) if base]
        spread = (
            f" ({min(ratios):.2f}-{max(ratios):.2f})" if max(ratios) - min(ratios) > 0.01 else ""
        )
        cells.append(f"{name} {statistics.median(ratios):.3f}{spread}")
    print(f"  {figure:<24}", "  ".join(cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+")
    parser.add_argument("--without", action="append", choices=[*SETTINGS, *CONSTANTS])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int)
    parser.add_argument("--idle", type=float, default=IDLE_SECONDS)
    parser.add_argument("--scale", default="1000", help="for the sizes in traces")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        variants = environments(Path(folder), options.without or [*SETTINGS, *CONSTANTS])
        for workload in options.workloads:
            if workload == "calls":
                figures = call_figures(variants, options.rounds)
            elif workload in SCENARIOS:
                figures = scenario_figures(workload, variants, Path(folder), options)
            else:
                figures = trace_figures(workload, variants, options)
            print(workload)
            for figure, by_name in figures.items():
                show(figure, by_name)


if __name__ == "__main__":
    main()
