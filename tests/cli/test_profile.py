"""`inferpool profile`."""

import sys

from inferpool.profiler._header import siblings_of
from support import MIB, run_cli
from support.profiles import report_of

PROGRAM = """
import numpy, subprocess, sys
numpy.ones(int(sys.argv[1]) << 20, "u1")
if sys.argv[2:]:
    subprocess.run([sys.executable, "-c", "import numpy; numpy.ones(1 << 20)"], cwd="/")
sys.exit(3)
"""


def profile(folder, name, *command):
    return run_cli("profile", "-o", name, "--", *command, cwd=folder, check=False)


def test_a_command_and_its_children_are_recorded_and_a_rerun_replaces_them(tmp_path):
    path, backup = tmp_path / "my run.ipool", tmp_path / "my run.ipool.1"
    assert profile(tmp_path, path.name, sys.executable, "-c", PROGRAM, 20, "child").returncode == 3
    report = report_of(path)
    processes = (report, *report["other_processes"])
    assert [process["peak_live_bytes"] // MIB for process in processes] == [20, 8]

    backup.write_bytes(next(iter(siblings_of(path))).read_bytes())
    assert profile(tmp_path, path.name, "no-such-program").returncode == 127
    assert report_of(path)["pid"] == report["pid"]

    profile(tmp_path, path.name, sys.executable, "-c", PROGRAM, 10)
    assert report_of(path)["peak_live_bytes"] // MIB == 10
    assert sorted(tmp_path.iterdir()) == [path, backup]


def test_another_file_is_not_overwritten(tmp_path):
    (tmp_path / "app.py").write_text("print('ran')")
    done = profile(tmp_path, "app.py", sys.executable, "app.py")
    assert (done.returncode, done.stdout) == (2, "")
    assert "app.py exists and is not a profile" in done.stderr
    assert (tmp_path / "app.py").read_text() == "print('ran')"


def test_a_command_that_never_uses_the_pool_is_explained(tmp_path):
    assert profile(tmp_path, "run.ipool", "true").returncode == 0
    assert (
        "no process used the pool" in run_cli("report", tmp_path / "run.ipool", check=False).stderr
    )
