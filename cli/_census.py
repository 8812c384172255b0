"""What `inferpool doctor -- COMMAND` finds out, as the data that `--json` prints."""

from __future__ import annotations

import os
import signal
import struct
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any

from inferpool._errors import ConfigError
from inferpool._settings import validate
from inferpool.cli._other_runtimes import malloc_is_preloaded
from inferpool.integrations._preload import library_path, preload_obstacle, preload_variables
from inferpool.integrations._runtimes import parse_enable

# As in native/tally.c: a key, the kind, a count, bytes and a name.
_ROW = struct.Struct("=8xQQQ96s")
_ROWS = 1024
# No advice is given above this share on the pool. The rest is Python's own large objects, such as
# the files that it imports.
_SHARE_WITHOUT_ADVICE = 0.9

Rows = dict[str, dict[str, int]]


class _Kind(IntEnum):
    ARRIVED = 1
    MISSED = 2
    WATCHED = 3
    OWN_MALLOC = 4


def _variables(malloc: bool) -> dict[str, str]:
    """The variables of `inferpool run`, with the counting library ahead of any allocator."""
    validate({})
    runtimes = parse_enable(os.environ.get("INFERPOOL_ENABLE", ""))
    with_malloc = preload_variables() if malloc else preload_variables({})  # it checks the path
    others = (with_malloc if malloc else os.environ).get("LD_PRELOAD", "")
    counter = library_path().with_name("libinferpool_census.so")
    return {
        "INFERPOOL_ENABLE": ",".join(runtimes or ()) or "1",
        "LD_PRELOAD": f"{counter} {others}",
    }


def _run(program: Sequence[str], variables: Mapping[str, str], quiet: bool) -> int:
    """Run the command to its end. Ctrl-C reaches it directly, and a SIGTERM is passed on to it."""
    stops = {signal.SIGINT, signal.SIGTERM}
    # Blocked until the handlers below are set, so that none is lost. The child unblocks them.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    try:
        process = subprocess.Popen(
            program,
            env={**os.environ, **variables},
            stdout=sys.stderr if quiet else None,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, before),
        )
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ConfigError(f"inferpool: cannot run {program[0]!r}: {reason}") from None
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return process.wait()


def _rows_of(kind: _Kind, table: bytes) -> Rows:
    """The rows of one kind by name, the largest first."""
    rows = [row[1:] for row in _ROW.iter_unpack(table) if row[0] == kind]
    return {
        name.rstrip(b"\0").decode(errors="replace"): {"count": count, "bytes": size}
        for count, size, name in sorted(rows, key=lambda row: -row[1])
    }


def _share(arrived: Rows, missed: Rows) -> float | None:
    pooled, lost = (sum(row["bytes"] for row in rows.values()) for rows in (arrived, missed))
    return pooled / (pooled + lost) if pooled + lost else None


def _problems(program: str, table: bytes) -> list[str]:
    own = _rows_of(_Kind.OWN_MALLOC, table)
    problems = [
        f"{name} has a malloc of its own, which can be neither seen nor replaced" for name in own
    ]
    if obstacle := preload_obstacle(program):
        problems.append(obstacle)
    elif not own and not _rows_of(_Kind.WATCHED, table):
        problems.append(f"{program} did not load the library in LD_PRELOAD, so nothing was seen")
    return problems


def _notes(share: float | None, has_malloc: bool, exit_code: int) -> list[str]:
    notes = []
    if share is not None and share < _SHARE_WITHOUT_ADVICE and not has_malloc:
        notes.append(
            "`inferpool run --malloc` would send the rest to the pool; try `doctor --malloc`"
        )
    if exit_code:
        how = f"with status {exit_code}" if exit_code > 0 else f"by signal {-exit_code}"
        notes.append(f"the command ended {how}")
    return notes


def take_census(program: Sequence[str], *, malloc: bool, quiet: bool) -> dict[str, Any]:
    """With `quiet`, the command's standard output goes to standard error."""
    variables = _variables(malloc)
    with tempfile.NamedTemporaryFile(prefix="inferpool-census-") as file:
        file.truncate(_ROWS * _ROW.size)
        exit_code = _run(program, variables | {"_INFERPOOL_CENSUS": file.name}, quiet)
        table = file.read()
    arrived, missed = _rows_of(_Kind.ARRIVED, table), _rows_of(_Kind.MISSED, table)
    share = _share(arrived, missed)
    problems = _problems(program[0], table)
    return {
        "ok": not problems and exit_code in (0, -signal.SIGINT, -signal.SIGTERM),
        "share": share,
        "arrived": arrived,
        "missed": missed,
        "exit_code": exit_code,
        "notes": _notes(share, malloc or malloc_is_preloaded() or "malloc" in arrived, exit_code),
        "problems": problems,
    }
