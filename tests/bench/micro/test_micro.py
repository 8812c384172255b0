"""The microbenchmarks are not collected by themselves; this keeps them working."""

import json
import re
import sys
from pathlib import Path

import pytest

from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.results import Entry
from support import MIB, run
from support.c_loop import loop_on

HERE = Path(__file__).parent


def test_the_microbenchmarks_run(tmp_path):
    files = [
        HERE / f"{name}.py" for name in ("admission", "allocation", "onednn_calls", "python_calls")
    ]
    report = tmp_path / "report.json"
    briefly = ["--benchmark-max-time=0.01", "-k", "not allocate_and_free or (64B and written)"]
    command = [sys.executable, "-m", "pytest", *files, *briefly, f"--benchmark-json={report}"]
    run(command, env={"PYTEST_XDIST_WORKER": None})  # which would turn the timing off
    cases = {case["name"]: case["stats"] for case in json.loads(report.read_text())["benchmarks"]}
    assert "test_allocate_and_free[pool-64B-written-2threads]" in cases
    assert "test_allocate_and_free[default-64B-written-1thread]" in cases
    assert "test_pool_empty_and_release[4KiB]" in cases
    assert all(stats["min"] > 0 for stats in cases.values())


def test_the_loop_allocates_from_the_pool():
    with loop_on(Entry(name="pool", environment={"INFERPOOL_LIMIT": "8MiB"})) as loop:
        assert loop.time_pair(MIB, touched=True, threads=2) > 0
        with pytest.raises(BenchError, match="failed to allocate"):
            loop.time_pair(16 * MIB, touched=False, threads=2)


def test_live_blocks_are_held_at_once_and_then_freed():
    with loop_on(Entry(name="pool", environment={"INFERPOOL_LIMIT": "8MiB"})) as loop:
        with pytest.raises(BenchError, match="failed to allocate"):
            loop.time_pair(MIB, touched=False, threads=1, live_blocks=9)
        assert loop.time_pair(MIB, touched=False, threads=1, live_blocks=3) > 0


def test_the_interleaved_table_sets_the_pool_against_malloc():
    table = run([sys.executable, HERE / "interleaved.py", 1, "64 B and up, 100 live"]).stdout
    assert len(re.findall(r"threads: \d +pool [1-9][\d,]* +default [1-9]", table)) == 2


def test_the_lock_is_timed_on_a_scenario():
    command = [sys.executable, HERE / "locking.py", "frames", "2"]
    figures = json.loads(run(command, env={"INFERPOOL_ENABLE": "numpy"}).stdout)
    assert figures["allocations_per_request"] > 0
    assert figures["holds_per_request"] > 1
    assert 0 < figures["longest_hold_seconds"] < 2 * figures["seconds_held_per_request"]
    assert 0 < figures["share_of_time_held"] < 1


def test_a_peer_that_does_not_load_is_not_timed():
    entry = Entry(name="jemalloc", environment={"LD_PRELOAD": __file__})
    with loop_on(entry) as loop, pytest.raises(BenchError, match="did not load"):
        loop.time_pair(64, touched=False, threads=1)


def test_a_small_malloc_is_timed_with_the_library_and_without():
    table = run([sys.executable, HERE / "small_malloc.py", 1]).stdout
    assert len(re.findall(r"glibc +[1-9][\d.]* ns, --malloc +[1-9]", table)) == 5
