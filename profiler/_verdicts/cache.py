"""Memory that the pool keeps although nothing needs it."""

from __future__ import annotations

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._model import Profile
from inferpool.profiler._verdicts.finding import MIB, SECOND, Finding

_LEAST_UNUSED = 32 * MIB
_LEAST_SHARE_OF_PROCESS = 0.2
# An INFERPOOL_RELEASE_AFTER up to this long is reasonable: cache may then stay twice as long.
_LONGEST_PROMPT_RELEASE = 10 * SECOND


def find_retained_cache(profile: Profile) -> Finding | None:
    samples = profile.samples
    if len(samples) < 2:
        return None
    window = min(profile.setting("release_after_ns"), profile.duration)
    idle_allowed = 2 * window + SECOND
    if preallocates(profile) or (_releases_late(profile) and not _has_released(profile)):
        idle_allowed = min(max(SECOND // 4, profile.duration // 10), _LONGEST_PROMPT_RELEASE)
    # At each sample, the bytes that were held but not live throughout the last `idle_allowed`.
    starts = np.searchsorted(samples.time, samples.time - idle_allowed, side="right") - 1
    now = samples.where(starts >= 0)
    then = samples.where(starts[starts >= 0])
    held = np.minimum(np.minimum(now.resident, then.resident), now.process - now.files)
    unused = held - profile.peak_live_between(then.moment, now.moment)
    is_retained = unused >= np.maximum(_LEAST_UNUSED, _LEAST_SHARE_OF_PROCESS * now.process)
    edges = np.flatnonzero(np.diff(is_retained, prepend=False, append=False))
    if not len(edges):
        return None
    firsts, ends = edges[::2], edges[1::2]
    lengths = now.time[ends - 1] - then.time[firsts]
    longest = int(lengths.argmax())
    size = int(np.median(unused[firsts[longest] : ends[longest]]))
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


def _has_released(profile: Profile) -> bool:
    """Whether the pool was seen to release its cache after INFERPOOL_RELEASE_AFTER had passed."""
    samples, window = profile.samples, profile.setting("release_after_ns")
    if window > profile.duration:
        return False
    later = samples.resident[max(int(np.searchsorted(samples.time, window)) - 1, 0) :]
    return bool((np.maximum.accumulate(later) - later).max() >= _LEAST_UNUSED // 2)


def _cause(profile: Profile) -> tuple[str, str]:
    if preallocates(profile):
        return (
            f"as INFERPOOL_PREALLOC keeps {format_size(profile.setting('prealloc_bytes'))}",
            "Lower INFERPOOL_PREALLOC: pre-allocated memory is never released.",
        )
    if _releases_late(profile) and not _has_released(profile):
        return (
            "as INFERPOOL_RELEASE_AFTER tells it to",
            "Shorten INFERPOOL_RELEASE_AFTER, set INFERPOOL_MAX_CACHED, or call inferpool.trim() "
            "after a burst.",
        )
    return (
        "which is longer than its release window",
        "Locked memory (mlockall) cannot be released, nor can pages that small live blocks share.",
    )
