"""Pages that a fork shared, and that writes have copied. RSS does not show it."""

from __future__ import annotations

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._model import Profile
from inferpool.profiler._records import MAX_BYTES, Ints
from inferpool.profiler._verdicts.finding import MIB, SECOND, Finding

_LEAST_COPIED = 32 * MIB
# Every Python worker copies some pages in its first garbage collection. So copying that comes all
# at once is reported only if it is this share of the process.
_LEAST_SHARE_AT_ONCE = 0.25
# Copying this close to the exit is ignored: exit handlers, which may collect garbage, run before
# the exit is recorded.
_EXIT_HANDLERS = 2 * SECOND


def find_copying(profile: Profile, has_recorded_forks: bool) -> Finding | None:
    """Copy-on-write growth.

    A parent's pages also become private when its forks write to them or exit. So where the forks
    have profiles of their own, only the parent's own writes count.
    """
    breakdowns = profile.breakdowns
    if profile.exit_time is not None:  # Python's shutdown writes to every object
        breakdowns = breakdowns.where(breakdowns.time <= profile.exit_time)
    if not len(breakdowns):
        return None
    # A forked process starts with all its pages shared. A flight recording may have lost that
    # start.
    at_fork = 0 if profile.time[0] else min(profile.header.inherited_bytes, MAX_BYTES)
    inherited, private, faulted, pool = (
        np.diff(column, prepend=start if at_fork else column[0])
        for column, start in (
            (breakdowns.inherited, at_fork),
            (breakdowns.private, 0),
            (breakdowns.faulted, 0),
            (breakdowns.pool, min(profile.header.prior_live_bytes, at_fork)),
        )
    )
    unshared = np.minimum(-inherited, private).clip(0)
    # Pages also become private when the other process ends, but at once and with no faults here.
    new = (inherited + private - pool).clip(0)
    written = np.minimum(unshared, (faulted - new).clip(0))
    steps = np.array([written if has_recorded_forks else unshared, written, written])
    if profile.exit_time is not None:
        last_work = int(profile.time[profile.blocks.born[-1:]].max(initial=0))
        steps[:2, breakdowns.time > max(last_work, profile.exit_time - _EXIT_HANDLERS)] = 0
    # Each new fork shares everything again.
    generations = np.split(steps, np.flatnonzero(inherited[1:] > MIB) + 1, axis=1)
    least_at_once = _LEAST_SHARE_AT_ONCE * int(breakdowns.process.max())
    copied = max(_count_copied(each, least_at_once) for each in generations)
    if copied < _LEAST_COPIED:
        return None
    return Finding(
        kind="outside_growth",
        title="Growth by copy-on-write",
        summary=f"{format_size(copied)} that a fork had shared was written to, and so copied. The "
        "container pays for that in each worker, although no process's RSS shows it. "
        f"{format_size(breakdowns.inherited[-1])} is still shared.",
        advice=[
            "Reading a Python object writes its reference count. Keep large tables in a few NumPy "
            "or Arrow arrays, or in a mapped file, and not in lists and dicts.",
            "Call gc.freeze() before the fork, since a collection writes to every container.",
            "Change inherited arrays and weights before the fork, not in each worker.",
        ],
        size=copied,
    )


def _count_copied(steps: Ints, least_at_once: float) -> int:
    unshared, written, to_the_exit = steps
    in_all = int(to_the_exit.sum()) * bool(to_the_exit.sum() >= least_at_once)
    if 2 * unshared.max() < unshared.sum():
        return int(max(in_all, written.sum(), unshared.sum() - unshared.max()))
    return in_all
