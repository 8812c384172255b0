"""The one place where tests start a process."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from subprocess import PIPE

CLI = (sys.executable, "-m", "inferpool.cli")


def before_start():
    """`pytest --quick` replaces this with a function that skips the test."""


@contextmanager
def started(command, *, env=None, **options):
    """A running command, with `env` added to the environment.

    A variable that is None is removed. The end of the block waits for the command, and an
    exception kills it first.
    """
    before_start()
    merged = os.environ | (env or {})
    variables = {name: value for name, value in merged.items() if value is not None}
    arguments = [str(part) for part in command]
    with subprocess.Popen(arguments, env=variables, **options) as process:
        try:
            yield process
        except BaseException:
            process.kill()
            raise


def run(command, *, input=None, check=True, timeout=300, **options):
    """Run a command to its end; on failure show what it printed."""
    stdin = None if input is None else PIPE
    with started(command, stdin=stdin, stdout=PIPE, stderr=PIPE, text=True, **options) as process:
        stdout, stderr = process.communicate(input, timeout)
    if check:
        assert process.returncode == 0, f"exit {process.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_python(source, *arguments, **options):
    """Run `source` in a fresh interpreter: hooks and the default pool are process-wide."""
    command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source), *arguments]
    return run(command, **options)


def run_cli(*arguments, **options):
    return run([*CLI, *arguments], **options)
