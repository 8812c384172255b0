"""Digests of files, cached for as long as a file's status proves that it has not changed."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from blake3 import blake3

from inferpool.integrations.weights._errors import NotSharedError
from inferpool.integrations.weights._file_systems import has_reliable_times
from inferpool.integrations.weights._permissions import private

_Finding = TypeVar("_Finding")

# Two writes in one tick of the kernel's clock, 10 ms at most, leave the same time.
SETTLING_SECONDS = 0.025
CHUNK_BYTES = 1 << 20


def digest_of_file(file: BinaryIO) -> str:
    hasher = blake3()
    while chunk := file.read(CHUNK_BYTES):
        hasher.update(chunk)
    return hasher.hexdigest()


def digest_of(value: object) -> str:
    """Of anything that JSON can hold."""
    return blake3(json.dumps(value, sort_keys=True).encode()).hexdigest()


def write_record(path: Path, value: object) -> None:
    """As JSON with a checksum."""
    with open(path, "w", opener=private) as file:
        json.dump({"content": value, "digest": digest_of(value)}, file, indent=1)


def read_record(path: Path) -> Any:
    """None if the file is missing, half written or damaged."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(path.read_bytes())
        if stored["digest"] == digest_of(stored["content"]):
            return stored["content"]
    return None


def examine_cached(
    folder: Path, file: BinaryIO, examine: Callable[[BinaryIO], _Finding]
) -> _Finding:
    """`examine(file)`, or what that gave before. The finding must survive JSON."""
    status = os.fstat(file.fileno())
    if not _times_can_be_trusted(file, status):
        return _examine_unchanged(file, status, examine)
    identity = [_boot(), examine.__name__, *_signature(status)]
    record = folder / digest_of(identity)[:32]
    if (known := read_record(record)) and known[0] == identity:
        return cast(_Finding, known[1])
    is_later_change_seen = _expose_later_writes(file, status)
    finding = _examine_unchanged(file, status, examine)
    if is_later_change_seen:
        with suppress(OSError):
            write_record(record, [identity, finding])
    return finding


def _examine_unchanged(
    file: BinaryIO, before: os.stat_result, examine: Callable[[BinaryIO], _Finding]
) -> _Finding:
    file.seek(0)
    finding = examine(file)
    if _signature(os.fstat(file.fileno())) != _signature(before):
        raise NotSharedError("a file changed while it was being read")
    return finding


def _signature(status: os.stat_result) -> list[int]:
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _times_can_be_trusted(file: BinaryIO, status: os.stat_result) -> bool:
    # A time in whole seconds is from a coarse clock, or was made up for a container's image.
    return status.st_ctime_ns % 10**9 != 0 and has_reliable_times(file.fileno()) and bool(_boot())


def _expose_later_writes(file: BinaryIO, status: os.stat_result) -> bool:
    """Whether any write that a read from now on misses will alter the file's change time."""
    if time.time() - status.st_ctime < SETTLING_SECONDS:
        return False
    try:
        # A write sets the time as it starts. This takes the inode's lock, and so waits for it.
        os.lseek(file.fileno(), 0, os.SEEK_HOLE)
        # A mapped page sets the time only as it turns dirty, so all must be clean.
        os.fdatasync(file.fileno())
    except OSError:
        return False
    return True


@cache
def _boot() -> str:
    """Device numbers mean nothing on another host, or after a restart."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    return ""
