"""A child process that runs the C loop on one contender. A peer can only be loaded at start-up."""

from __future__ import annotations

import ctypes
import json
import subprocess
import sys
from importlib.util import find_spec

from inferpool.bench._suite import kernel
from inferpool.bench._suite.contenders import CONTENDERS, environment_with
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.results import Entry

_LEAST_SECONDS = 0.01


class LoopProcess:
    def __init__(self, entry: Entry) -> None:
        self._pooled = CONTENDERS[entry.name].pooled
        self._library = entry.environment.get("LD_PRELOAD")
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            env=environment_with(entry.environment),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def time_pair(self, size: int, *, touched: bool, threads: int, live_blocks: int = 0) -> float:
        """The seconds that one allocation and its free take, as the loop itself timed them."""
        process = self._process
        assert process.stdin
        assert process.stdout
        order = [self._pooled, size, touched, threads, live_blocks]
        print(json.dumps(order), file=process.stdin, flush=True)
        seconds = float(process.stdout.readline() or -1)
        if seconds < 0:
            raise BenchError(f"the loop failed to allocate {size} bytes")
        if self._library and self._library not in kernel.mapped_files(process.pid):
            raise BenchError(f"{self._library} did not load")
        return seconds

    def close(self) -> None:
        self._process.communicate()


def _answer_requests() -> None:
    spec = find_spec("inferpool.bench._micro._loop")
    assert spec
    time_pairs = ctypes.CDLL(spec.origin).inferpool_bench_time_pairs
    time_pairs.restype = ctypes.c_double
    time_pairs.argtypes = (
        ctypes.c_bool,
        ctypes.c_size_t,
        ctypes.c_bool,
        ctypes.c_int,
        ctypes.c_size_t,
        ctypes.c_double,
    )
    for line in sys.stdin:
        print(time_pairs(*json.loads(line), _LEAST_SECONDS), flush=True)


if __name__ == "__main__":
    _answer_requests()
