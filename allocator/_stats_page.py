"""Reading the page on which another process's pool shows its figures."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from inferpool._ffi import lib

_UNNAMED_FILES = ("/dev/shm/#", "/memfd:inferpool")


def read_stats_page(link: Path, seen: Any) -> int:
    """Fills `seen` from a link in /proc/PID/fd, if that leads to a stats page."""
    # Descriptors come and go meanwhile.
    with suppress(FileNotFoundError):
        if str(link.readlink()).startswith(_UNNAMED_FILES):
            file = os.open(link, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            status = lib.inferpool_private_read_stats_page(file, seen)
            os.close(file)
            return int(status)
    return int(lib.INFERPOOL_PRIVATE_NO_STATS_PAGE)
