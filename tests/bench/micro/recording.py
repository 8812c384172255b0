"""What recording adds to a scenario: the same requests, recorded and not, in turn in one process.

INFERPOOL_ENABLE=1 python tests/bench/micro/recording.py SCENARIO SECONDS

With INFERPOOL_TRACE_RING=16MiB it measures the flight recorder. Its turns are longer, since it
surveys the process at the start of each and then seldom.
"""

import math
import os
import random
import statistics
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import inferpool
from inferpool.bench._suite.contenders import CONTENDERS
from inferpool.bench._suite.scenario import Setup
from inferpool.bench._suite.scenarios import SCENARIOS

# Seconds. In less, the start of a recording would weigh as it does in no real run.
SHORTEST_TURN = 1.5 if os.environ.get("INFERPOOL_TRACE_RING") else 0.25


def time_ratios(workload, profile, seconds):
    def timed(given, repeats, recorded):
        with inferpool.profile(profile) if recorded else nullcontext():
            started = time.perf_counter()
            for _ in range(repeats):
                workload.serve(given)
            elapsed = time.perf_counter() - started
        profile.unlink(missing_ok=True)
        return elapsed

    chance, deadline = random.Random(0), time.monotonic() + seconds
    while time.monotonic() < deadline:
        given = workload.make_input(chance.choice(workload.requests))
        repeats = math.ceil(SHORTEST_TURN / timed(given, 1, recorded=False))
        order = chance.sample([False, True], 2)
        times = {recorded: timed(given, repeats, recorded) for recorded in order}
        yield times[True] / times[False]


def main(scenario, seconds):
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(scenario.prepare(Path(scratch)), pooled=True, arena=CONTENDERS["pool"].arena)
        ratios = list(time_ratios(scenario.load(setup), Path(scratch, "run.profile"), seconds))
    assert inferpool.stats().allocations > len(ratios), "set INFERPOOL_ENABLE=1"
    low, median, high = statistics.quantiles(ratios)
    print(f"{median:.3f} times as long (quartiles {low:.3f}-{high:.3f}, {len(ratios)} pairs)")


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    main(SCENARIOS[sys.argv[1]], float(sys.argv[2]))
