from subprocess import PIPE

import psutil
import pytest

from inferpool.bench._suite.contenders import Contender
from inferpool.bench._suite.families.one_process import OneProcess
from inferpool.bench._suite.family import Method
from inferpool.bench._suite.scenarios import SCENARIOS
from inferpool.bench._suite.steady import split_into_turns
from support import MIB
from support.bench import entries_of, run_json
from support.children import CLI, started

FRAMES = ["frames", "--steady", "--requests", "2"]


def measured_children(parent):
    return [each for each in parent.children() if "_suite.child" in " ".join(each.cmdline())]


@pytest.mark.parametrize(
    ("seconds", "at_once", "turns"),
    [
        ([0.06, 0.06, 3, 0.01], 1, [(0, 2), (2, 3), (3, 4)]),
        ([0.01] * 3, 1, [(0, 3)]),
        ([1] * 9, 2, [(0, 4), (4, 9)]),
        ([1] * 3, 4, [(0, 3)]),
    ],
)
def test_turns_cover_every_request_once(seconds, at_once, turns):
    assert split_into_turns(seconds, at_once) == turns


def test_rounds_are_warm_and_the_last_one_idles():
    arguments = [*FRAMES, "-c", "pool", "--rounds", 2, "--idle", 1]
    results = run_json("bench", *arguments, env={"INFERPOOL_RELEASE_AFTER": "never"})
    pool = entries_of(results)["pool"]
    first, last = pool["runs"]
    assert results["steady"]
    assert pool["summary"]["outputs"] == "same"
    assert len(first["request_seconds"]) == len(last["request_seconds"]) == 2
    assert first["pool"]["allocations"] == last["pool"]["allocations"] > 0
    assert first["idle_bytes"] is first["after_idle_seconds"] is None
    assert last["idle_bytes"] > last["loaded_bytes"] + 50 * MIB
    assert last["after_idle_seconds"] > 0


def test_with_turns_each_round_starts_cold():
    arguments = ["frames", "--turns", "--requests", 2, "-c", "pool", "--rounds", 2, "--idle", 0]
    results = run_json("bench", *arguments, env={"INFERPOOL_RELEASE_AFTER": "never"})
    pool = entries_of(results)["pool"]
    assert (results["turns"], results["steady"]) == (True, False)
    assert pool["summary"]["outputs"] == "same"
    # A warm process would have had its memory already.
    assert [run["faults"] > 10 for run in pool["runs"]] == [True, True]


def test_the_pool_runs_and_releases_during_the_idle_wait():
    arguments = [*FRAMES, "-c", "pool", "--rounds", 1, "--idle", 2]
    results = run_json("bench", *arguments, env={"INFERPOOL_RELEASE_AFTER": "300ms"})
    (run,) = entries_of(results)["pool"]["runs"]
    assert run["idle_bytes"] < run["peak_bytes"] - 50 * MIB


def test_a_contender_that_cannot_start_loses_no_other():
    arguments = [*FRAMES, "-c", "pool", "--rounds", 1, "--idle", 0]
    entries = entries_of(
        run_json("bench", *arguments, env={"INFERPOOL_LIMIT": "1MiB"}, exit_code=1)
    )
    assert "Unable to allocate" in entries["pool"]["failure"]
    assert len(entries["default"]["runs"]) == 1


def test_a_slow_turn_is_stopped():
    results = run_json("bench", *FRAMES, "-c", "default", "--timeout", 0.01, exit_code=1)
    assert "stopped after 0.01 s" in entries_of(results)["default"]["failure"]


def test_processes_are_stopped_between_turns_and_one_that_is_killed_drops_out(tmp_path):
    method = Method(rounds=1, timeout=60, requests=1, turns=True)
    contenders = [Contender("one", ""), Contender("two", "")]
    family = OneProcess(SCENARIOS["frames"], contenders, method, tmp_path)
    prepare, load, run_round = family.steps()
    prepare.run()
    load.run()
    processes = measured_children(psutil.Process())
    assert [each.status() for each in processes] == [psutil.STATUS_STOPPED] * 2
    processes[0].kill()
    run_round.run()
    failed, finished = sorted(family.comparison.contenders, key=lambda entry: len(entry.runs))
    assert "ended by signal 9" in failed.failure
    assert (len(finished.runs), finished.failure) == (1, None)
    assert not any(each.is_running() for each in processes)


def test_stopped_processes_end_with_a_killed_benchmark():
    with started([*CLI, "bench", *FRAMES, "-c", "pool", "--rounds=99"], stderr=PIPE) as bench:
        assert any(b"round 1" in line for line in bench.stderr)
        processes = measured_children(psutil.Process(bench.pid))
        bench.kill()
    assert len(processes) == 2
    for process in psutil.wait_procs(processes, timeout=3)[1]:
        assert process.status() == psutil.STATUS_ZOMBIE
