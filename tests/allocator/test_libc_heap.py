"""The release thread trims libc's heap only where that stops nobody for long."""

import pytest

from support import run_python

PROGRAM = """
    import sys, time
    import inferpool, numpy, psutil

    size, count, busy = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "True"
    own = psutil.Process()
    documents = [b"x" * size for _ in range(count)]
    del documents[::2]
    before = own.memory_info().rss
    pool = inferpool.Pool(release_after="40ms")
    pool.empty(1 << 20, "uint8")
    deadline = time.monotonic() + 60
    while own.num_threads() > 1 and time.monotonic() < deadline:
        time.sleep(0 if busy else 1.5)
    print(before - own.memory_info().rss > size * count / 8)
"""


@pytest.mark.parametrize(
    ("size", "count", "busy", "trimmed"),
    [(100_000, 400, True, True), (12_000, 20_000, True, False), (12_000, 20_000, False, True)],
    ids=["few holes", "many holes, at work", "many holes, asleep"],
)
def test_a_long_trim_waits_until_the_program_sleeps(size, count, busy, trimmed):
    done = run_python(PROGRAM, size, count, busy, env={"OPENBLAS_NUM_THREADS": "1"})
    assert done.stdout.split() == [str(trimmed)]
