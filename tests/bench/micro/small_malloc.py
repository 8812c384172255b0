"""What the malloc library adds to a small malloc and its free. The aim is 3 ns at most.

PYTHONPATH=tests python tests/bench/micro/small_malloc.py [ROUNDS]
"""

import statistics
import sys
import tempfile
from pathlib import Path

from support import run
from support.preload import PRELOADED

# Size, live blocks.
CASES = [(16, 1), (64, 1), (1000, 1), (16, 256), (4096, 256)]


def main(rounds=9):
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "loop")
        run(["cc", "-O2", "-fno-builtin", Path(__file__).with_suffix(".c"), "-o", program])
        for size, live in CASES:
            pairs = [
                [float(run([program, size, live], env=env).stdout) for env in ({}, PRELOADED)]
                for _ in range(int(rounds))
            ]
            plain, preloaded = map(statistics.median, zip(*pairs, strict=True))
            added = statistics.median(after - before for before, after in pairs)
            times = f"glibc {plain:5.1f} ns, --malloc {preloaded:5.1f} ns, added {added:4.1f} ns"
            print(f"{size:>5} B, {live:>3} live: {times}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
