"""The one failure that the suite reports in words instead of a traceback."""

from __future__ import annotations

import signal
from pathlib import Path

_LOG_TAIL_BYTES = 2000
_LOG_TAIL_LINES = 6


class BenchError(Exception):
    """Its message is meant for the user."""


def timed_out(seconds: float | None) -> BenchError:
    return BenchError(f"stopped after {seconds:g} s (--timeout)")


def process_failure(exit_code: int, log: Path) -> BenchError:
    """How a process ended, with the last lines that it wrote to `log`."""
    if exit_code < 0:
        ending = f"ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    else:
        ending = f"exit code {exit_code}"
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL_BYTES))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return BenchError("\n".join([ending, *lines[-_LOG_TAIL_LINES:]]))
