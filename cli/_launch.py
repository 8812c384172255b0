"""Replacing this process with the user's command."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from inferpool._errors import HookError
from inferpool.integrations._preload import preload_obstacle, preload_variables
from inferpool.integrations._runtimes import parse_enable

# As shells report them.
_CANNOT_EXECUTE = 126
_NOT_FOUND = 127


def _interpreter_of(program: str) -> Path | None:
    """The Python that `program` is, or names in its #! line."""
    words = [program]
    try:
        with Path(shutil.which(program) or program).open("rb") as file:
            first_line = file.readline(512)
    except OSError:
        return None
    if first_line.startswith(b"#!"):
        words = os.fsdecode(first_line[2:]).split() + words
    for word in words:
        found = shutil.which(word) if Path(word).name.startswith("python") else None
        if found:
            return Path(found).absolute()
    return None


def starts_inferpool(interpreter: str | Path) -> bool:
    """Whether this Python runs inferpool.pth. One that does not ignores INFERPOOL_ENABLE."""
    probe = "import sys; sys.exit('inferpool.integrations._startup' not in sys.modules)"
    environment = os.environ | {"INFERPOOL_ENABLE": "0"}
    done = subprocess.run([interpreter, "-c", probe], env=environment, capture_output=True)
    return done.returncode == 0


def malloc_variables(program: str) -> dict[str, str]:
    """For --malloc. A static program still runs, since it may be a launcher such as tini."""
    variables = preload_variables()
    if obstacle := preload_obstacle(program):
        print(f"inferpool: {obstacle}", file=sys.stderr)
    return variables


def replace_process(command: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    """Run `command` in this process's place, so that signals and the exit code are its own."""
    python = _interpreter_of(command[0])
    if python and python != Path(sys.executable) and not starts_inferpool(python):
        absent = f"inferpool: it is not installed for {python}, which the command runs"
        if "LD_PRELOAD" not in variables or parse_enable(variables.get("INFERPOOL_ENABLE", "")):
            raise HookError(absent)
        print(f"{absent}, so only malloc is pooled", file=sys.stderr)
    # Python ignores these two, and an ignored signal stays so across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    sys.stdout.flush()
    try:
        os.execvpe(command[0], list(command), {**os.environ, **variables})
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        print(f"inferpool: cannot run {command[0]!r}: {reason}", file=sys.stderr)
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE)
