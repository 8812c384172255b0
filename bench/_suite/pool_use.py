"""Watching from outside whether a process uses its pool. A killed one prints no summary."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path

from inferpool._ffi import ffi, lib
from inferpool._stats_page import read_stats_page

# Each hook tests itself with a few small blocks, which say nothing about the command.
MOST_SELF_TEST_ALLOCATIONS = 16
MOST_SELF_TEST_BYTES = 1 << 20
_LONGEST_SELF_TEST_SECONDS = 0.25


@dataclass
class PoolWatch:
    preallocates: bool  # and so holds memory whether or not it is used
    saw_use: bool = False
    _holding_since: dict[int, float] = field(default_factory=dict)

    def look_at(self, pid: int) -> None:
        if self.saw_use:
            return
        seen = ffi.new("inferpool_private_worker_stats *")
        links = Path(f"/proc/{pid}/fd").iterdir()
        if not any(
            read_stats_page(link, seen) == lib.INFERPOOL_PRIVATE_PAGE_READ for link in links
        ):
            return
        # A short request leaves a cache behind, and a hook's self-test does not.
        now = time.monotonic()
        if self.preallocates or not seen.held_bytes:
            self._holding_since.pop(pid, None)
        held_for = now - self._holding_since.get(pid, now)
        if seen.held_bytes:
            self._holding_since.setdefault(pid, now)
        self.saw_use = (
            seen.live_bytes > MOST_SELF_TEST_BYTES or held_for > _LONGEST_SELF_TEST_SECONDS
        )
