"""Running a schedule through a pool of its own."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np
import psutil

from inferpool._ffi import ffi, lib
from inferpool._native import check_status
from inferpool._pool import Pool
from inferpool._units import format_size
from inferpool.profiler._replay.schedule import ReplayError, Schedule

_STEPS_PER_BATCH = 1 << 16


class Result(NamedTuple):
    resident_over_live: float
    peak_live_bytes: int
    peak_resident_bytes: int
    process_growth_bytes: int  # the kernel's figure, where live bytes peaked
    moved_bytes: int
    blocks: int


def replay(schedule: Schedule, scale: float = 1.0) -> Result:
    steps = schedule.steps
    # Rounded first, or 100 x 1.1 would come to 111.
    sizes = np.ceil((schedule.sizes * min(scale, 2.0**64)).round(6))
    live = np.cumsum(np.where(steps >= 0, 1, -1) * sizes[np.maximum(steps, ~steps)])
    peak_live = int(live.max(initial=0))
    _require_room(peak_live)
    pool, peak_step = Pool(), int(live.argmax()) + 1
    player, process = _Player(pool, sizes), psutil.Process()
    before = process.memory_info().rss
    try:
        player.play(steps[:peak_step])
        growth = process.memory_info().rss - before
        player.play(steps[peak_step:])
    except MemoryError as error:
        raise ReplayError(str(error).removeprefix("inferpool: ")) from error
    finally:
        player.free_all()
    stats = pool.stats()
    return Result(
        resident_over_live=stats.peak_resident_bytes / peak_live,
        peak_live_bytes=peak_live,
        peak_resident_bytes=stats.peak_resident_bytes,
        process_growth_bytes=max(growth, 0),
        moved_bytes=stats.moved_bytes,
        blocks=len(steps) // 2,
    )


def _require_room(peak_live: int) -> None:
    if not peak_live:
        raise ReplayError("there is nothing to replay: no block with a size is ever live")
    system = ffi.new("inferpool_private_system *")
    lib.inferpool_private_get_system(system)
    room = min(psutil.virtual_memory().available, system.cgroup_limit_bytes)
    if peak_live > 0.9 * room:
        raise ReplayError(
            f"the replay needs {format_size(peak_live)} at once and {format_size(room)} is "
            "available; lower --scale"
        )


class _Player:
    def __init__(self, pool: Pool, sizes: Any) -> None:
        self._handle = pool._handle
        self._sizes = sizes
        self._live: dict[int, Any] = {}

    def play(self, steps: Any) -> None:
        block = ffi.new("void **")
        for first in range(0, len(steps), _STEPS_PER_BATCH):
            for step in steps[first : first + _STEPS_PER_BATCH].tolist():
                if step < 0:
                    check_status(lib.inferpool_free(self._handle, self._live.pop(~step)))
                    continue
                size = int(self._sizes[step])
                check_status(lib.inferpool_allocate(self._handle, size, 0, 0, block))
                self._live[step] = block[0]
                ctypes.memset(int(ffi.cast("uintptr_t", block[0])), 1, size)

    def free_all(self) -> None:
        while self._live:
            lib.inferpool_free(self._handle, self._live.popitem()[1])
