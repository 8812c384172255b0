"""Telling the user what the hooks leave out. Start-up uses this, so it imports little."""

import os
import sys

from inferpool._core_settings import parse_switch, read_settings

# A program that never called `install` must not fail over our warning, even under -W error.
warnings_may_raise = False


def warn_of_miss(problem: object) -> None:
    import warnings

    message = f"{problem}; it runs on its own allocator"
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    except RuntimeWarning:
        if warnings_may_raise:
            raise
        print_line(message)


def is_verbose() -> bool:
    return bool(parse_switch(read_settings()["verbose"][0]))


def print_verbose_line(text: str) -> None:
    """With the process's id, since workers share one log."""
    if is_verbose():
        print_line(f"inferpool: {text} (pid {os.getpid()})")


def print_line(line: str) -> None:
    # Standard error may be closed or None, for which `print` would take standard output.
    try:
        sys.stderr.write(f"{line}\n")
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        pass
