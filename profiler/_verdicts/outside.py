"""A process that grows in memory outside the pool."""

from __future__ import annotations

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._model import OUTSIDE_PARTS, Profile
from inferpool.profiler._records import Ints
from inferpool.profiler._requests import Requests
from inferpool.profiler._verdicts.finding import MIB, SECOND, Finding
from inferpool.profiler._verdicts.trend import (
    END_OF_WORK,
    Window,
    floors_of,
    history_windows,
    is_start_overwritten,
    moments_at,
    shutdown_time,
    spread,
    steady_growth,
    work_windows,
)

SHAPES_CACHED = 16
SHAPE_CACHE_SETTINGS = (
    f"ONEDNN_PRIMITIVE_CACHE_CAPACITY={SHAPES_CACHED} LRU_CACHE_CAPACITY={SHAPES_CACHED}"
)

_LEAST_GROWTH = 16 * MIB
_LEAST_SHARE_OF_PROCESS = 0.03

# Likely causes, each with the parts of the breakdown that it would make grow.
_CAUSES = {
    "Python objects that pile up (results, logs, caches, NumPy arrays under 64 KiB): "
    "tracemalloc and memray show them.": ("python", "libc_used"),
    "Libraries with heaps of their own: tokenizers, image and audio decoders, Arrow, gRPC.": (
        "libc_used",
        "other",
    ),
    f"Caches that grow with every new input shape: PyTorch's two (set {SHAPE_CACHE_SETTINGS}), "
    "ZenDNN's (bound ZENDNNL_LRU_CACHE_CAPACITY, or set ZENDNNL_MATMUL_WEIGHT_CACHE=0), "
    "tf.function and torch.compile. Pad inputs to a few shapes.": ("libc_used", "other"),
    "glibc's heaps, one for each thread, keep freed memory between live blocks: try "
    "MALLOC_ARENA_MAX=2, or `inferpool run --malloc`.": ("libc_free", "libc_used"),
    "Sessions or models made for each request, or a runtime that is not on the pool "
    "(`inferpool doctor`).": ("libc_used", "other"),
    "Threads that never end, such as those of an executor made for each request.": ("stacks",),
    "Shared memory that is never closed: SharedMemory, or tensors sent between processes.": (
        "shared_memory",
    ),
}
_GROWING_PARTS = sorted({part for parts in _CAUSES.values() for part in parts})


def find_outside_growth(profile: Profile, requests: Requests, forked_at: int) -> Finding | None:
    if not len(profile.samples):
        return None
    least = max(_LEAST_GROWTH, int(_LEAST_SHARE_OF_PROCESS * undroppable(profile).max()))
    history = profile.history
    if is_start_overwritten(profile):
        for window in history_windows(profile, requests):
            growth = steady_growth(history.least_outside, window)
            if growth >= least and not _is_importing(history.imports[window.edges]):
                return _describe(profile, growth, history.time[window.edges])
        return None
    at_work = [window.mapped(profile.time.take) for window in work_windows(profile, requests)]
    for window in at_work + _windows_after_work(profile, forked_at):
        growth = _lasting_growth(profile, window)
        imports = np.searchsorted(profile.import_times, window.edges)
        if growth >= least and not _is_importing(imports):
            return _describe(profile, growth, window.edges)
    return None


def undroppable(profile: Profile) -> Ints:
    """The RSS at each sample, less pages of files, which the kernel drops before it kills."""
    samples, breakdowns = profile.samples, profile.breakdowns
    own = samples.process - samples.files
    if not len(breakdowns):
        return own
    return own + breakdowns.shared_memory[breakdowns.rows_at(samples.time)]


def _lasting_growth(profile: Profile, times: Window) -> int:
    samples, breakdowns = profile.samples, profile.breakdowns
    window = times.rows_in(samples.time)
    whole = undroppable(profile)
    outside = whole - samples.resident
    # The pool counts blocks that were never written to. Freeing one raises `outside` but not the
    # RSS, so the RSS must have grown too.
    growth = min(steady_growth(outside, window), int(np.ptp(floors_of(whole, window))))
    # Writing to such a block raises both, and is no growth either. Surveys can tell the difference.
    # Without any, subtract the largest recent block that was left unwritten.
    surveyed = _surveyed_growth(profile, times)
    if surveyed is None:
        lately = slice(max(2 * window.warm - window.end, 0), window.end + 1)
        unwritten = np.minimum(np.diff(samples.resident[lately]), -np.diff(outside[lately]))
        surveyed = growth - int(unwritten.max(initial=0))
    if 2 * surveyed < growth:
        return 0
    after = slice(window.end, int(np.searchsorted(samples.time, shutdown_time(profile))))
    left = outside[after]
    if not growth or not len(left):
        return growth
    if len(breakdowns):
        # Subtract what the program has freed since, which libc may not have given back yet.
        free = breakdowns.libc_free[breakdowns.rows_at(samples.time[after])]
        left = left - (free - free[0]).clip(0)
    return min(growth, int(left.min() - floors_of(outside, window)[0]))


def _surveyed_growth(profile: Profile, times: Window) -> int | None:
    """The growth outside the pool by the kernel's count, or None if no survey is near."""
    breakdowns = profile.breakdowns
    if not len(breakdowns) or breakdowns.time[0] > times.edges[1]:
        return None
    first, last = breakdowns.rows_at(times.edges[[0, -1]])
    if breakdowns.time[last] < times.edges[-2]:
        return None
    outside = breakdowns.process - breakdowns.pool - breakdowns.mapped - breakdowns.code
    return int(outside[last : last + 2].max() - outside[first])


def _is_importing(imports_at_edges: Ints) -> bool:
    """Whether modules were imported in several stretches, so that the program is still starting."""
    return bool(np.count_nonzero(np.diff(imports_at_edges)) > 1)


def _windows_after_work(profile: Profile, forked_at: int) -> list[Window]:
    """Windows by the clock, for the time after the pool's last work and after the last import."""
    idle = int(profile.time[moments_at(profile, END_OF_WORK) if len(profile.blocks) else 0])
    idle = max(idle, forked_at)  # what a parent builds for its workers is no growth
    end = profile.duration if profile.exit_time is None else profile.exit_time
    windows = []
    for start in idle, int(profile.import_times[profile.import_times < end].max(initial=idle)):
        if end - start >= SECOND // 4:
            *edges, last = start + (end - start) * np.append(spread(0.1, 0.8), 0.85)
            windows.append(Window(int(edges[0]), np.array(edges, np.int64), int(last)))
    return windows


def _describe(profile: Profile, growth: int, times: Ints) -> Finding:
    part = _main_part(profile, times)
    where = f" Most of it is in {OUTSIDE_PARTS[part]}." if part else ""
    outlook = "" if part == "libc_free" else ": this allocator will not help"
    return Finding(
        kind="outside_growth",
        title="Growth outside the pool",
        summary=f"The process grew steadily, by {format_size(growth)} in "
        f"{(times[-1] - times[0]) / SECOND:.3g} s after warming up, in memory that is not the "
        f"pool's{outlook}.{where} The usual suspects follow.",
        advice=sorted(_CAUSES, key=lambda cause: part not in _CAUSES[cause])[:5],
        size=growth,
    )


def _main_part(profile: Profile, times: Ints) -> str | None:
    breakdowns = profile.breakdowns
    if not len(breakdowns):
        return None
    first, last = breakdowns.rows_at(times[[0, -1]])
    columns = {part: getattr(breakdowns, part) for part in _GROWING_PARTS}
    growth = {part: max(int(sizes[last] - sizes[first]), 0) for part, sizes in columns.items()}
    part = max(growth, key=growth.__getitem__)
    return part if 2 * growth[part] > max(sum(growth.values()), _LEAST_GROWTH // 2) else None
