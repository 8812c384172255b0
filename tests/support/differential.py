"""Running one program without the pool and with it, and saying what differs."""

import functools
import json
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support import MIB, run

PEAK_FACTOR = 1.25
PEAK_ALLOWANCE = 32 * MIB

_HERE = Path(__file__).parent
_REPEATABLE = {"PYTHONHASHSEED": "0", "TF_CPP_MIN_LOG_LEVEL": "3"}


@dataclass
class Outcome:
    exit_code: int
    stdout: str
    stderr: str
    peak_bytes: int
    threads_after_imports: list | None = None
    threads_at_end: list | None = None
    allocations_after_imports: int = 0
    allocations_at_end: int = 0


def outcome_of(program, **env):
    """The program starts in an empty folder."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
        peak, notes = Path(folder, "peak"), Path(folder, "notes")
        notes.write_text("{}")
        command = [sys.executable, "-S", _HERE / "peak_memory.py", peak]
        command += [sys.executable, _HERE / "observer.py", notes, program]
        done = run(command, env=_REPEATABLE | env, cwd=home, check=False)
        noted = json.loads(notes.read_text())
        return Outcome(done.returncode, done.stdout, done.stderr, int(peak.read_text()), **noted)


# A program is tried under several settings, and one run without the pool serves them all.
_plain_outcome_of = functools.cache(outcome_of)


def _without_numbers(log):
    """Log lines carry times and process ids."""
    return re.sub(r" *\d+", " N", log)


def _differences(plain, pooled):
    for aspect, compared_as in (
        ("exit_code", int),
        ("stdout", str),
        ("stderr", _without_numbers),
        ("threads_after_imports", str),
        ("threads_at_end", str),
    ):
        before, after = getattr(plain, aspect), getattr(pooled, aspect)
        if compared_as(before) != compared_as(after):
            yield aspect, f"plain {before!r}, pooled {after!r}"
    if pooled.peak_bytes > PEAK_FACTOR * plain.peak_bytes + PEAK_ALLOWANCE:
        yield "peak", f"plain {plain.peak_bytes // MIB} MiB, pooled {pooled.peak_bytes // MIB} MiB"


def harms_to(program, **pool_env):
    """A description for each aspect in which the pooled run differs."""
    plain = _plain_outcome_of(program)
    # Two runs that fail alike, or that both leave the pool alone, would prove nothing.
    ended_itself = plain.threads_at_end and "Traceback" not in plain.stderr
    assert ended_itself, f"the program is broken without the pool: {plain}"
    assert plain.stdout, "the program prints nothing to compare"
    pooled = outcome_of(program, INFERPOOL_ENABLE="1", **pool_env)
    print(f"peak: plain {plain.peak_bytes // MIB} MiB, pooled {pooled.peak_bytes // MIB} MiB")
    harms = dict(_differences(plain, pooled))
    used_pool = pooled.allocations_at_end > pooled.allocations_after_imports
    assert harms or used_pool, "the program takes nothing from the pool"
    return harms
