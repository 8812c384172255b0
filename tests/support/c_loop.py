"""A child process that runs the C loop on one contender. A peer can only be loaded at start-up."""

import atexit
import ctypes
import functools
import json
import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import inferpool
from inferpool.bench._suite import kernel
from inferpool.bench._suite.contenders import CONTENDERS, environment_with
from inferpool.bench._suite.errors import BenchError
from support.children import run, started

_LEAST_SECONDS = 0.01


@functools.cache
def _built_loop():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    core = Path(inferpool.get_library())
    # -fno-builtin, or the compiler would remove a malloc whose block is only freed.
    command = ["cc", "-std=c11", "-D_GNU_SOURCE", "-O3", "-fno-builtin", "-shared", "-fPIC"]
    command += [f"-I{inferpool.get_include()}", Path(__file__).with_suffix(".c"), "-pthread"]
    run([*command, core, f"-Wl,-rpath,{core.parent}", "-o", folder / "loop.so"])
    return folder / "loop.so"


class _Loop:
    def __init__(self, entry, process):
        self._pooled = CONTENDERS[entry.name].pooled
        self._library = entry.environment.get("LD_PRELOAD")
        self._process = process

    def time_pair(self, size, *, touched, threads, live_blocks=0):
        """The seconds that one allocation and its free take, as the loop itself timed them."""
        order = [self._pooled, size, touched, threads, live_blocks]
        print(json.dumps(order), file=self._process.stdin, flush=True)
        seconds = float(self._process.stdout.readline() or -1)
        if seconds < 0:
            raise BenchError(f"the loop failed to allocate {size} bytes")
        if self._library and self._library not in kernel.mapped_files(self._process.pid):
            raise BenchError(f"{self._library} did not load")
        return seconds


@contextmanager
def loop_on(entry):
    command = [sys.executable, "-m", __name__, _built_loop()]
    env = dict.fromkeys(os.environ) | environment_with(entry.environment)
    with started(command, env=env, stdin=PIPE, stdout=PIPE, text=True) as process:
        yield _Loop(entry, process)


def _answer_requests(library):
    time_pairs = ctypes.CDLL(library).inferpool_bench_time_pairs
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
    _answer_requests(sys.argv[1])
