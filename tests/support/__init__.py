"""Helpers that tests share."""

import os
import subprocess
import sys
import textwrap

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30


def run(command, *, env=None, check=True, timeout=300, **options):
    """Run a command with `env` added to the environment; on failure show what it printed."""
    done = subprocess.run(
        [str(part) for part in command],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
        **options,
    )
    if check:
        assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def run_python(source, *arguments, **options):
    """Run `source` in a fresh interpreter: hooks and the default pool are process-wide."""
    command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source), *arguments]
    return run(command, **options)


def run_cli(*arguments, **options):
    return run([sys.executable, "-m", "inferpool.cli", *arguments], **options)
