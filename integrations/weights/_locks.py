"""One builder for each entry. A lock only saves work: an entry is right even if two build it.

These are the kernel's per-process locks, which end with their holder and which no fork inherits.
"""

from __future__ import annotations

import fcntl
import os
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from inferpool.integrations.weights._errors import NotSharedError
from inferpool.integrations.weights._permissions import private

_POLL_SECONDS = 0.01
_STOPPED_SECONDS = 1
_FLOCK = struct.Struct("hhqqi4x")

# The kernel does not tell a process's threads apart. By folder and name, the holder's token.
_held_here: dict[tuple[int, str], object] = {}
os.register_at_fork(after_in_child=_held_here.clear)


class BusyError(NotSharedError):
    pass


@contextmanager
def locked(path: Path, timeout: float) -> Iterator[None]:
    """Raises BusyError after `timeout` seconds, or sooner if the holder has been stopped."""
    start = seen_running = time.monotonic()
    while True:
        with ExitStack() as holding:
            holder = _take(path, holding)
            if holder is None:
                yield
                return
        now = time.monotonic()
        if not _is_stopped(holder):
            seen_running = now
        if now - seen_running > _STOPPED_SECONDS:
            raise BusyError(f"process {holder}, which is storing it, has been stopped")
        if now - start >= timeout:
            raise BusyError(f"another process has been storing it for over {timeout:.0f} s")
        time.sleep(_POLL_SECONDS)


def _take(path: Path, holding: ExitStack) -> int | None:
    """None once it is ours, or else the holder's process id, or 0 if that is unknown."""
    name, token = (path.parent.stat().st_ino, path.name), object()
    if _held_here.setdefault(name, token) is not token:
        return 0
    holding.callback(_held_here.pop, name, None)
    file = holding.enter_context(open(path, "ab", opener=private))  # noqa: SIM115
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        whole_file = _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0)
        return int(_FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, whole_file))[4])
    # The last holder may have removed the file since it was opened.
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            holding.callback(path.unlink, missing_ok=True)
            return None
    return 0


def _is_stopped(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] == b"T"
    return False
