"""When sharing is safe and worth its cost. The rules are the same for every runtime."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Iterable
from pathlib import Path

from inferpool.integrations.weights._errors import NotSharedError
from inferpool.integrations.weights._file_systems import is_in_memory

SMALLEST_BYTES = 64 << 10
# A model that is dropped this soon after it was stored has not repaid the writing.
THROWAWAY_SECONDS = 600
_THROWAWAYS_ALLOWED = 5

# Set by `inferpool weights build`, whose user has asked for each entry.
is_explicit_build = False


class _StoredModel:
    """Lives as long as any session or storage of a model that this process has stored."""


_holders: weakref.WeakKeyDictionary[object, _StoredModel] = weakref.WeakKeyDictionary()
_in_use: weakref.WeakSet[_StoredModel] = weakref.WeakSet()
_throwaways = 0


def is_on_a_disk(descriptor: int) -> bool:
    """A program that decrypts a model keeps it in memory or in a nameless file. So must we."""
    return os.fstat(descriptor).st_nlink > 0 and not is_in_memory(descriptor)


def mapped_bytes(part_of_path: str) -> int:
    """How much this process has mapped of the files whose paths contain that."""
    wanted, lines = os.fsencode(part_of_path), Path("/proc/self/maps").read_bytes().splitlines()
    ranges = (line.split()[0].split(b"-") for line in lines if wanted in line)
    return sum(int(end, 16) - int(start, 16) for start, end in ranges)


def require_mappings(count: int) -> None:
    """Leave the program half of the kernel's allowance: without any, malloc and threads fail."""
    allowed = int(Path("/proc/sys/vm/max_map_count").read_text())
    if Path("/proc/self/maps").read_bytes().count(b"\n") + count > allowed // 2:
        raise NotSharedError(f"this process would use over half of vm.max_map_count ({allowed})")


def require_few_throwaways() -> None:
    """A search or a training loop loads model after model, and would write each one to disk."""
    if _throwaways >= _THROWAWAYS_ALLOWED + len(_in_use) and not is_explicit_build:
        raise NotSharedError("this process drops most models soon after it has stored them")


def note_stored(holders: Iterable[object]) -> None:
    model = _StoredModel()
    _in_use.add(model)
    _holders.update(dict.fromkeys(holders, model))
    weakref.finalize(model, _count_if_throwaway, time.monotonic()).atexit = False


def note_overwritten(holder: object) -> None:
    _holders.pop(holder, None)


def _count_if_throwaway(stored_at: float) -> None:
    global _throwaways
    _throwaways += time.monotonic() - stored_at < THROWAWAY_SECONDS
