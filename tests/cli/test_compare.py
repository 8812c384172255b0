import sys

import psutil
import pytest

from support import MIB, run, run_cli
from support.bench import build_library, entries_of, refusal, run_json
from support.children import CLI

USES_NUMPY = "import numpy; print(numpy.ones(1 << 23).sum())"
SLEEPS = "import time; time.sleep(0.3)"


def python(source, *arguments):
    return ["--", sys.executable, "-c", source, *arguments]


def compare(contenders, *arguments, **options):
    return entries_of(run_json("compare", "--rounds", 1, "-c", contenders, *arguments, **options))


def default_run(*arguments):
    return compare("default", *arguments)["default"]["runs"][0]


@pytest.fixture
def peers(tmp_path):
    """Options that name a library which loads and does nothing."""
    build_library(tmp_path / "libmimalloc.so.2")
    return ["--peers", tmp_path]


def test_one_table_covers_the_default_the_pool_and_the_peers(peers):
    done = run_cli("compare", "--rounds", 1, *peers, *python(USES_NUMPY))
    rows = [line.split() for line in done.stdout.splitlines() if line.endswith("same")]
    assert {"default", "pool", "mimalloc"} <= {row[0] for row in rows}
    assert all(64 < int(row[3]) < 200 for row in rows)
    assert "tcmalloc" in done.stdout
    assert "arena" not in done.stdout


def test_the_peak_is_that_of_the_tree_with_shared_pages_counted_once():
    source = """if True:
        import os, time
        shared = b"s" * (100 << 20)
        for _ in range(2):
            if os.fork() == 0:
                own = b"o" * (60 << 20)
                time.sleep(1.5)
                os._exit(0)
        os.wait(), os.wait()
    """
    assert 220 * MIB < default_run(*python(source))["peak_bytes"] < 260 * MIB


def test_a_spike_in_an_orphan_counts():
    source = """if True:
        import mmap, os
        if os.fork() == 0:
            memory = mmap.mmap(-1, 120 << 20, flags=mmap.MAP_PRIVATE)
            memory.madvise(mmap.MADV_NOHUGEPAGE)
            memory[::4096] = bytes(30720)
            os._exit(0)
    """
    measured = default_run(*python(source))
    assert measured["peak_bytes"] > 120 * MIB
    assert measured["faults"] > 30720


def test_a_small_command_is_not_charged_for_its_launcher():
    assert 0 < default_run("--", "sleep", "0.2")["peak_bytes"] < 8 * MIB


def test_what_outlives_the_command_is_stopped(tmp_path):
    script = 'sleep 500 & echo $! > "$0"'
    measured = default_run("--", "sh", "-c", script, tmp_path / "pid")
    assert measured["warnings"] == ["processes that outlived the command were stopped"]
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_child_that_compare_inherits_is_left_alone(tmp_path):
    script = 'sleep 500 >/dev/null 2>&1 & echo $! > "$0"; exec "$@"'
    arguments = ["compare", "-c", "default", "--rounds", 1, "--", "true"]
    done = run(["sh", "-c", script, tmp_path / "pid", *CLI, *arguments])
    bystander = psutil.Process(int((tmp_path / "pid").read_text()))
    status = bystander.status()
    bystander.kill()
    assert status == psutil.STATUS_SLEEPING
    assert "outlived" not in done.stdout


def test_a_command_that_hangs_is_stopped():
    entries = compare("default", "--timeout", 0.2, "--", "sleep", "500", exit_code=1)
    assert "stopped after 0.2 s" in entries["default"]["failure"]


def test_arguments_arrive_as_they_were_given(tmp_path):
    words = ["two words", "$HOME", "*", "a;b", "--rounds", ""]
    source = "import sys; open(sys.argv[1], 'w').write(repr(sys.argv[2:]))"
    default_run(*python(source, tmp_path / "seen", *words))
    assert (tmp_path / "seen").read_text() == repr(words)


@pytest.mark.parametrize(
    ("source", "failure"),
    [
        ("import sys; sys.exit('no model here')", "exit code 1\nno model here"),
        ("import os; os.kill(os.getpid(), 9)", "ended by signal 9 (Killed)"),
    ],
)
def test_a_failing_command_is_reported(source, failure):
    assert compare("default", *python(source), exit_code=1)["default"]["failure"] == failure


@pytest.mark.parametrize("command", [python("import numpy"), ["--", "true"]], ids=["idle", "other"])
def test_a_pool_that_sees_nothing_is_reported(command):
    entries = compare("pool", *command, exit_code=1)
    assert "the pool saw no allocations" in entries["pool"]["failure"]
    assert entries["default"]["runs"]


@pytest.mark.parametrize("ending", ["os._exit(0)", "signal.raise_signal(signal.SIGTERM)"])
def test_a_service_that_never_sums_up_is_confirmed_while_it_runs(ending):
    source = f"import numpy, os, signal, time; numpy.ones(100_000); time.sleep(1.5); {ending}"
    command = ["--", "sh", "-c", '"$0" -c "$1"; true', sys.executable, source]
    assert compare("pool", *command)["pool"]["runs"][0]["warnings"] == []


def test_a_pool_that_shows_nothing_and_cannot_report_is_unconfirmed():
    source = f"import numpy; {SLEEPS}; {SLEEPS}; import os; os._exit(0)"
    assert "UNCONFIRMED" in compare("pool", *python(source))["pool"]["runs"][0]["warnings"][0]


def test_the_pools_own_lines_are_not_output():
    pool = compare("pool", "--", "sh", "-c", '"$0" -c "$1" 2>&1', sys.executable, USES_NUMPY)[
        "pool"
    ]
    assert (pool["summary"]["outputs"], pool["runs"][0]["warnings"]) == ("same", [])


def test_a_peer_that_is_dropped_is_reported(peers):
    command = ["--", "env", "-u", "LD_PRELOAD", sys.executable, "-c", SLEEPS]
    entries = compare("mimalloc", *peers, *command, exit_code=1)
    assert "did not load" in entries["mimalloc"]["failure"]


def test_different_output_is_shown_but_is_no_failure(peers):
    source = f"{SLEEPS}; import os; print(os.getpid())"
    assert (
        compare("mimalloc", *peers, *python(source))["mimalloc"]["summary"]["outputs"]
        == "different"
    )


def test_sharing_weights_has_a_store_of_its_own_and_a_run_to_fill_it(tmp_path):
    note = "print(os.environ.get('INFERPOOL_SHARE_WEIGHTS'), file=open(sys.argv[1], 'a'))"
    command = python(f"import os, sys; {USES_NUMPY}; {note}", tmp_path / "stores")
    entries = compare("inferpool-shared", *command, env={"INFERPOOL_SHARE_WEIGHTS": "on"})
    filling, default, measured = (tmp_path / "stores").read_text().split()
    assert filling == measured not in (default, "on")
    assert default == "None"
    assert len(entries["inferpool-shared"]["runs"]) == 1


def test_bad_arguments_are_refused():
    assert "no shell splits them" in refusal("compare", "--", "python app.py")
    assert "only `bench` can run it" in refusal("compare", "-c", "arena-off", "--", "true")
    assert "Missing argument" in refusal("compare")
