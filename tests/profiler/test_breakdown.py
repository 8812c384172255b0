"""What the recorder says a process is made of, against programs of known make."""

from pathlib import Path

import pytest

from inferpool.profiler._header import siblings_of
from inferpool.profiler._model import OUTSIDE_PARTS
from inferpool.profiler._reader import read_profile
from support import MIB, run, run_cli
from support.profiles import record

# libc's heap is counted by the recorder's thread, so a program waits until that has looked twice.
AWAIT_SURVEY = """
from pathlib import Path
from inferpool.profiler._reader import read_profile
def await_survey():
    count = lambda: len(read_profile(Path("run.ipool"), 1000).breakdowns)
    before = count()
    while count() < before + 3:
        time.sleep(0.05)
"""


def last_of(path):
    profile = read_profile(path)
    last = profile.breakdowns.where(profile.breakdowns.rows_at(profile.exit_time))
    return {name: int(size) / MIB for name, size in vars(last).items()}


def test_each_kind_of_memory_lands_in_its_part(tmp_path):
    source = """
import mmap
pooled = np.ones(40 * MIB, "u1")
objects = [float(number) for number in range(1_500_000)]
chunks = [bytearray(4000) for _ in range(20_000)]
del chunks[::2]
weights = np.memmap("weights", "u1", "c")
weights.sum()
shared = mmap.mmap(-1, 20 * MIB)
shared.write(b"s" * 20 * MIB)
await_survey()
"""
    (tmp_path / "plain").mkdir()
    (tmp_path / "weights").write_bytes(b"w" * 30 * MIB)
    record(tmp_path / "plain", AWAIT_SURVEY + "await_survey()")
    record(tmp_path, AWAIT_SURVEY + source)
    plain, full = last_of(tmp_path / "plain/run.ipool"), last_of(tmp_path / "run.ipool")
    added = {name: full[name] - plain[name] for name in ("pool", *OUTSIDE_PARTS)}
    expected = {"pool": 40, "python": 46, "libc_used": 38 + 11.5, "libc_free": 38}
    expected |= {"mapped": 30, "shared_memory": 20, "code": 0, "stacks": 0, "other": 0}
    assert added == pytest.approx(expected, abs=5)
    assert full["pool"] + sum(full[name] for name in OUTSIDE_PARTS) == full["process"]
    assert full["shared"] > 30
    assert full["private"] - plain["private"] == pytest.approx(173.5, abs=10)


def test_forked_workers_add_up_by_pss(tmp_path):
    source = """
        import multiprocessing
        table = b"t" * 120 * MIB
        together = multiprocessing.Barrier(3)
        def work():
            np.ones(MIB, "u1")
            together.wait()
            inferpool.configure(trace=None)
            together.wait()
        for _ in range(2):
            multiprocessing.get_context("fork").Process(target=work).start()
        work()
    """
    record(tmp_path, source)
    paths = [tmp_path / "run.ipool", *siblings_of(tmp_path / "run.ipool")]
    parent, *workers = profiles = [read_profile(path) for path in paths]
    assert [worker.header.parent_pid for worker in workers] == [parent.header.pid] * 2
    assert 120 * MIB < sum(profile.samples.proportional[-1] for profile in profiles) < 200 * MIB
    for profile in profiles:
        assert profile.samples.process[-1] > profile.breakdowns.inherited[-1] > 120 * MIB
        assert profile.samples.private[-1] < 20 * MIB


@pytest.mark.parametrize("ring", ["none", "1MiB"])
def test_a_c_program_under_the_preloaded_malloc(tmp_path, ring):
    source = Path(__file__).with_name("busy_heap.c")
    run(["cc", "-O1", "-fno-builtin", "-pthread", source, "-o", tmp_path / "busy"])
    command = ["profile", "--malloc", "-o", "run.ipool", "--", "./busy"]
    run_cli(*command, cwd=tmp_path, env={"INFERPOOL_TRACE_RING": ring}, timeout=120)
    profile = read_profile(tmp_path / "run.ipool")
    assert profile.ending == "complete"
    assert profile.runtime_of(int(profile.blocks.label[-1])) == "malloc"
    assert profile.live[-1] == pytest.approx(8 * MIB, abs=MIB)
    assert profile.breakdowns.libc_used[-1] == pytest.approx(20 * MIB, abs=3 * MIB)
    assert not profile.breakdowns.python.any()
