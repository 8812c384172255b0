import json
from functools import partial
from subprocess import PIPE

import psutil
import pytest

from support import MIB, run_cli
from support.bench import entries_of
from support.children import CLI, started
from support.waiting import wait_until


@pytest.mark.large
def test_two_workers_that_share_hold_less_and_answer_the_same():
    arguments = ("--workers=2", "--rounds=1", "--idle=0", "--requests=3", "--json")
    [comparison] = json.loads(run_cli("bench", "workers", *arguments).stdout)["scenarios"]
    summaries = {entry["name"]: entry["summary"] for entry in comparison["contenders"]}
    assert list(summaries) == ["default", "preload", "inferpool-shared"]
    assert {summary["outputs"] for summary in summaries.values()} == {"same"}
    default, *others = (summary["figures"] for summary in summaries.values())
    for figures in others:
        assert figures["loaded_bytes"]["median"] < default["loaded_bytes"]["median"] - 40 * MIB
        assert figures["load_seconds"]["median"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["workers", "minilm"], "have different contenders"),
        (["workers", "-c", "tcmalloc"], "no contender is called 'tcmalloc'"),
        (["frames", "--workers=2"], "--workers does not apply to `frames`"),
    ],
)
def test_wrong_arguments(arguments, message):
    done = run_cli("bench", *arguments, check=False)
    assert (done.returncode, message in done.stderr) == (2, True)


@pytest.mark.large
def test_a_worker_that_is_killed_fails_the_run_and_nothing_is_left():
    arguments = ["--workers=2", "--rounds=1", "--requests=100000", "-c", "default", "--json"]
    with started([*CLI, "bench", "workers", *arguments], stdout=PIPE) as bench:
        tree = partial(psutil.Process(bench.pid).children, recursive=True)
        wait_until(lambda: len(tree()) == 3)
        processes = tree()
        processes[-1].kill()
        results = json.loads(bench.communicate(timeout=120)[0])
    assert bench.returncode == 1
    assert entries_of(results)["default"]["failure"]
    for process in psutil.wait_procs(processes, timeout=3)[1]:
        assert process.status() == psutil.STATUS_ZOMBIE
