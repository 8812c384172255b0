"""Where weights came from: a file on a disk, or memory, where a program may have decrypted them."""

from __future__ import annotations

import io
import os
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from inferpool.integrations.weights._policy import is_on_a_disk


def is_disk_file(file: Any) -> bool:
    """Other file objects may decrypt what they read, even if they have a descriptor."""
    with suppress(OSError, ValueError):
        is_plain = type(file) in (io.BufferedReader, io.BufferedRandom, io.FileIO)
        return is_plain and is_on_a_disk(file.fileno())
    return False


def mapped_files(addresses: Iterable[int]) -> set[str | None]:
    """The files on a disk in whose mappings the addresses lie, and None if any lies elsewhere."""
    lines = [line.split(None, 5) for line in Path("/proc/self/maps").read_bytes().splitlines()]
    starts = [int(line[0].partition(b"-")[0], 16) for line in lines]
    names = {b"".join(lines[bisect_right(starts, address) - 1][5:]) for address in addresses}
    return {_path_if_on_a_disk(os.fsdecode(name)) for name in names}


def _path_if_on_a_disk(name: str) -> str | None:
    if name.startswith("/") and Path(name).is_file():
        with suppress(OSError), Path(name).open("rb") as file:
            return name if is_disk_file(file) else None
    return None
