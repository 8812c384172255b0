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


@pytest.mark.parametrize("ring", ["none", "1MiB"])
def test_a_recording_does_not_count_as_the_programs_work(ring, tmp_path):
    source = """
        import time
        import inferpool, psutil

        documents = [b"x" * 12_000 for _ in range(20_000)]
        del documents[::2]
        own = psutil.Process()
        before = own.memory_info().rss
        inferpool.default_pool().empty(1 << 20, "uint8")
        for _ in range(8):
            time.sleep(1.5)
            if before - own.memory_info().rss > 30_000_000:
                break
        else:
            raise SystemExit("libc's heap was not trimmed")
    """
    recorded = {"INFERPOOL_TRACE": str(tmp_path / "run.ipool"), "INFERPOOL_TRACE_RING": ring}
    run_python(source, env=recorded | {"INFERPOOL_RELEASE_AFTER": "40ms"})
