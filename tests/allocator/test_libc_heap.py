"""The release thread trims libc's heap only where that stops nobody for long."""

import pytest

from support import run_python

PROGRAM = """
    import sys, time
    import inferpool, numpy, psutil

    size, count, nap = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
    own = psutil.Process()
    documents = [b"x" * size for _ in range(count)]
    del documents[::2]
    before = own.memory_info().rss
    pool = inferpool.Pool(release_after="40ms")
    pool.empty(1 << 20, "uint8")
    deadline = time.monotonic() + 60
    while own.num_threads() > 1 and time.monotonic() < deadline:
        time.sleep(nap)
    print(before - own.memory_info().rss > size * count / 8)
"""


@pytest.mark.parametrize(
    ("size", "count", "nap", "trimmed"),
    [(100_000, 400, 0.2, True), (12_000, 20_000, 0.2, False), (12_000, 20_000, 1.5, True)],
    ids=["few holes", "many holes, light traffic", "many holes, asleep"],
)
def test_a_long_trim_waits_until_the_program_sleeps(size, count, nap, trimmed):
    done = run_python(PROGRAM, size, count, nap, env={"OPENBLAS_NUM_THREADS": "1"})
    assert done.stdout.split() == [str(trimmed)]
