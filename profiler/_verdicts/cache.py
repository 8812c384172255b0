"""Memory that the pool keeps although nothing needs it."""

from __future__ import annotations

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._model import Profile
from inferpool.profiler._verdicts.finding import MIB, SECOND, Finding

_LEAST_UNUSED = 32 * MIB
_LEAST_SHARE_OF_PROCESS = 0.2
# A release window up to this long is the pool doing its job, and gets twice its time.
_LONGEST_PROMPT_RELEASE = 5 * SECOND


def find_retained_cache(profile: Profile) -> Finding | None:
    samples = profile.samples
    if len(samples) < 2:
        return None
    needed = profile.peak_live_between(samples.moment[:-1], samples.moment[1:])
    held = np.minimum(samples.resident, samples.process)
    unused = np.minimum(held[:-1], held[1:]) - needed
    least = np.maximum(_LEAST_UNUSED, _LEAST_SHARE_OF_PROCESS * samples.process[1:])
    edges = np.flatnonzero(np.diff(unused >= least, prepend=False, append=False))
    if not len(edges):
        return None
    starts, ends = edges[::2], edges[1::2]
    lengths = samples.time[ends] - samples.time[starts]
    longest = int(lengths.argmax())
    if lengths[longest] < _patience(profile):
        return None
    size = int(np.median(unused[starts[longest] : ends[longest]]))
    cause, advice = _cause(profile)
    return Finding(
        kind="retained_cache",
        title="Retained cache",
        summary=f"The pool held {format_size(size)} that nothing needed for "
        f"{lengths[longest] / SECOND:.3g} s, {cause}. It is cache, not a leak.",
        advice=[advice],
        size=size,
    )


def preallocates(profile: Profile) -> bool:
    return profile.setting("prealloc_bytes") >= _LEAST_UNUSED


def _releases_late(profile: Profile) -> bool:
    return profile.setting("release_after_ns") > _LONGEST_PROMPT_RELEASE


def _patience(profile: Profile) -> int:
    if _releases_late(profile) or preallocates(profile):
        return min(max(SECOND // 4, profile.duration // 10), 2 * _LONGEST_PROMPT_RELEASE)
    return 2 * profile.setting("release_after_ns") + SECOND


def _cause(profile: Profile) -> tuple[str, str]:
    if preallocates(profile):
        return (
            f"as INFERPOOL_PREALLOC keeps {format_size(profile.setting('prealloc_bytes'))}",
            "Lower INFERPOOL_PREALLOC: pre-allocated memory is never released.",
        )
    if _releases_late(profile):
        return (
            "as INFERPOOL_RELEASE_AFTER tells it to",
            "Shorten INFERPOOL_RELEASE_AFTER, set INFERPOOL_MAX_CACHED, or call inferpool.trim() "
            "after a burst.",
        )
    return (
        "which is longer than its release window",
        "Locked memory (mlockall) cannot be released, nor can pages that small live blocks share.",
    )
