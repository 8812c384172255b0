"""The start of a profile, and the files that belong together. See docs/profile-reference.md."""

from __future__ import annotations

import fcntl
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MAGIC = b"inferpool trace\n"
VERSION = 2
LAYOUT = struct.Struct("<16s6I6Q40x")
NO_LIMIT = 2**64 - 1

# How the recorder left the file, in the order of its codes.
ENDINGS = ("unfinished", "complete", "size_cap", "write_error", "terminated")


class ProfileError(ValueError):
    """A file cannot be read or written as a profile."""


class Header(NamedTuple):
    ending: int
    pid: int
    parent_pid: int
    is_sibling: int
    error_number: int
    started_unix_ns: int
    record_count: int
    prior_live_bytes: int
    container_limit_bytes: int
    ring_segments: int = 0  # of a flight recording
    inherited_bytes: int = 0  # anonymous memory that a forked process had at the fork

    def pack(self) -> bytes:
        return LAYOUT.pack(MAGIC, VERSION, *self)


def read_header(path: Path) -> Header:
    try:
        if path.exists() and not path.is_file():
            raise ProfileError(f"{path} is not a regular file")
        with path.open("rb") as file:
            start = file.read(LAYOUT.size)
    except OSError as error:
        raise ProfileError(f"cannot read {path}: {error.strerror}") from error
    if not start:
        raise ProfileError(
            f"{path} is empty: no process used the pool. The command must run a Python that has "
            "inferpool installed, and import NumPy, ONNX Runtime, PyTorch or TensorFlow"
        )
    if not MAGIC.startswith(start[: len(MAGIC)]):
        raise ProfileError(
            f"{path} is not an inferpool profile; "
            "record one with `inferpool profile -o FILE -- COMMAND`"
        )
    if len(start) < LAYOUT.size:
        raise ProfileError(f"{path} is cut off inside its header, before the first event")
    _, version, *fields = LAYOUT.unpack(start)
    if not 1 <= version <= VERSION:
        raise ProfileError(
            f"{path} has format version {version} and this inferpool reads up to {VERSION}; "
            "upgrade inferpool"
        )
    return Header(*fields)


def is_being_recorded(path: Path) -> bool:
    """A recorder holds a lock on its file, which the kernel drops when the process dies."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def siblings_of(path: Path) -> dict[Path, Header]:
    """The files that other processes wrote because `path` was taken, oldest first."""
    found = [
        (header.started_unix_ns, candidate, header)
        for candidate, pid, header in _named_as_siblings(path)
        if header and header.is_sibling and header.pid == pid
    ]
    return {candidate: header for _, candidate, header in sorted(found)}


def unreadable_siblings_of(path: Path) -> list[Path]:
    return sorted(candidate for candidate, _, header in _named_as_siblings(path) if not header)


def _named_as_siblings(path: Path) -> Iterator[tuple[Path, int, Header | None]]:
    name = re.compile(re.escape(path.name) + r"\.([0-9]+)(-[0-9]+)?")
    with suppress(OSError):
        for candidate in path.parent.iterdir():
            if match := name.fullmatch(candidate.name):
                header = None
                with suppress(ProfileError):
                    header = read_header(candidate)
                yield candidate, int(match[1]), header


def clear_for_recording(path: Path) -> None:
    """Leave an empty file at `path` in place of an earlier profile and its siblings.

    Any other file is refused. One that is being recorded stays, and the recorder then takes
    a sibling's name.
    """
    try:
        if path.exists() and not (path.is_file() and path.stat().st_size == 0):
            _require_profile(path)
            if is_being_recorded(path):
                return
            path.resolve().unlink(missing_ok=True)
        for sibling in siblings_of(path):
            if not is_being_recorded(sibling):
                sibling.unlink(missing_ok=True)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
    except OSError as error:
        raise ProfileError(f"cannot write {path}: {error.strerror}") from error


def _require_profile(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(MAGIC)) == MAGIC:
                return
    raise ProfileError(f"{path} exists and is not a profile; choose another name or remove it")
