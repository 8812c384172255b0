"""What warm requests do that would not scale with cores: hold the shared lock and move pages.

INFERPOOL_ENABLE=1 python tests/bench/micro/locking.py SCENARIO [REQUESTS]
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import inferpool
from inferpool._ffi import ffi, lib
from inferpool.bench._suite.contenders import CONTENDERS
from inferpool.bench._suite.job import Job
from inferpool.bench._suite.measurement import Measurement
from inferpool.bench._suite.scenarios import SCENARIOS


def lock_times():
    times = ffi.new("inferpool_private_lock_times *")
    lib.inferpool_private_time_lock(inferpool.default_pool()._handle, times)
    return times


def frame_bytes():
    system = ffi.new("inferpool_private_system *")
    lib.inferpool_private_get_system(system)
    return system.frame_bytes


def main(name, requests=None):
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(
            load=SCENARIOS[name].load,
            runtime=SCENARIOS[name].runtime,
            contender=CONTENDERS["pool"],
            prepared=SCENARIOS[name].prepare(Path(scratch)),
            requests=requests and int(requests),
        )
        measurement = Measurement(job)
        for _ in ("cold", "warm"):
            measurement.start()
            lock_times()
            measurement.serve()
            held = lock_times()
    run = measurement.finish(1)
    count = len(run.request_seconds)
    figures = {
        "allocations_per_request": run.pool.allocations / count,
        "holds_per_request": held.holds / count,
        "moves_per_request": run.pool.moved_bytes / frame_bytes() / count,
        "moves_per_second": run.pool.moved_bytes / frame_bytes() / run.seconds,
        "seconds_held_per_request": held.total_ns / 1e9 / count,
        "longest_hold_seconds": held.longest_ns / 1e9,
        "share_of_time_held": held.total_ns / 1e9 / run.seconds,
    }
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    main(*sys.argv[1:])
