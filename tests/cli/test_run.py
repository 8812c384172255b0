import signal
import sys
from subprocess import PIPE

import pytest

from support import run, run_cli
from support.children import CLI, started


def test_options_reach_the_pool_of_an_unmodified_program():
    source = "import numpy; a = numpy.ones(2**20); print('fits', flush=True); numpy.ones(2**24)"
    done = run_cli("run", "--limit", "64MiB", "--", sys.executable, "-c", source, check=False)
    assert (done.returncode, done.stdout) == (1, "fits\n")
    assert "MemoryError" in done.stderr


def test_the_command_takes_over_the_process():
    script = "echo $$; grep SigIgn /proc/$$/status; exec sleep 60"
    with started([*CLI, "run", "sh", "-c", script], stdout=PIPE, text=True) as process:
        assert int(process.stdout.readline()) == process.pid
        ignored = int(process.stdout.readline().split()[1], 16)
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert not ignored & 1 << signal.SIGPIPE - 1


def test_arguments_and_the_exit_code_are_the_commands_own():
    done = run_cli("run", "sh", "-c", 'echo "$@"; exit 7', "-", "--limit", "$HOME; *", check=False)
    assert (done.returncode, done.stdout) == (7, "--limit $HOME; *\n")


@pytest.mark.parametrize(
    ("options", "env", "expected"),
    [
        ([], {}, "1"),
        ([], {"INFERPOOL_ENABLE": "0"}, "1"),
        ([], {"INFERPOOL_ENABLE": "numpy"}, "numpy"),
        (["--enable", "numpy, onnxruntime"], {}, "numpy,onnxruntime"),
    ],
)
def test_which_runtimes_are_enabled(options, env, expected):
    done = run_cli("run", *options, "printenv", "INFERPOOL_ENABLE", env=env)
    assert done.stdout == expected + "\n"


@pytest.mark.parametrize(
    ("before", "after"), [(None, "on"), ("", "on"), ("off", "on"), ("/srv/store", "/srv/store")]
)
def test_sharing_weights_keeps_a_store_that_was_chosen(before, after):
    name = "INFERPOOL_SHARE_WEIGHTS"
    done = run_cli("run", "--share-weights", "printenv", name, env={name: before})
    assert done.stdout == after + "\n"


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--limit", "lots", "true"], 2, "limit='lots' cannot be used"),
        (["--enable", "jax", "true"], 2, "INFERPOOL_ENABLE='jax'"),
        (["no-such-program"], 127, "cannot run 'no-such-program': No such file"),
        (["/etc/passwd"], 126, "Permission denied"),
    ],
)
def test_mistakes_get_one_line(arguments, code, words):
    done = run_cli("run", *arguments, check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == code
    assert words in line


def test_a_python_without_the_package_is_refused(tmp_path):
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path])
    script = tmp_path / "serve"
    script.write_text(f"#!{tmp_path}/bin/python\nprint('unhooked')\n")
    script.chmod(0o755)
    done = run_cli("run", script, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"not installed for {tmp_path}/bin/python" in done.stderr


def test_run_loads_no_benchmark_code():
    imported = run_cli("run", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "inferpool.cli._launch" in imported
    assert "inferpool.bench" not in imported
    assert "numpy" not in imported
