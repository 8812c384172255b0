"""Live bytes that only grow."""

from __future__ import annotations

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._model import Blocks, Profile
from inferpool.profiler._records import Ints
from inferpool.profiler._requests import Requests
from inferpool.profiler._verdicts.finding import MIB, SECOND, Finding, describe_origin
from inferpool.profiler._verdicts.trend import floor_growth, is_steady, work_windows

_LEAST_GROWTH = 2 * MIB
# One array that is replaced by ever larger ones may be a sweep over batch sizes. It counts
# only as this share of the peak.
_LEAST_SHARE_IF_REPLACED = 0.2


def find_leak(profile: Profile, requests: Requests) -> Finding | None:
    for window in work_windows(profile, requests):
        growth = floor_growth(profile.live, window)
        if not is_steady(growth) or growth.sum() < _LEAST_GROWTH:
            continue
        kept = profile.blocks.live_at(window[-1])
        kept = kept.where(kept.born > window[0])
        piles_up = np.diff(np.searchsorted(kept.born, window[:-1], side="right")).min() > 0
        if piles_up or growth.sum() >= _LEAST_SHARE_IF_REPLACED * profile.live.max():
            return _describe(profile, window, int(growth.sum()), kept)
    return None


def _describe(profile: Profile, window: Ints, growth: int, kept: Blocks) -> Finding:
    labels = _with_lines_shared(profile, kept)
    origins, groups = np.unique(labels, return_inverse=True)
    label = int(origins[np.bincount(groups, kept.size).argmax()])
    held = profile.blocks.live_at(window[-1])
    held = held.where(_with_lines_shared(profile, held) == label)
    site = profile.site_of(label)
    if site is None or site.is_mark:
        # Without a line of their own, older blocks of this origin may be the model's weights.
        held = kept.where(labels == label)
    seconds = (profile.time[window[-2]] - profile.time[window[0]]) / SECOND
    advice = [
        "Find what keeps them: a list, a dict or a cache without a bound, a slice that pins the "
        "array it was cut from, or an autograd graph (use torch.inference_mode()).",
        "No allocator can free what the program still refers to. A limit makes it end in an "
        "exception instead of a kill.",
    ]
    if site is None or site.is_mark:
        advice.append(
            "This runtime allocates without the GIL, so only marks place its blocks: put "
            "`with inferpool.mark(...)` around each step to narrow it down."
        )
    return Finding(
        kind="tensor_leak",
        title="Tensor leak",
        summary=f"Live memory rose steadily, by {format_size(growth)} in {seconds:.3g} s after "
        f"warming up, and did not come back. {format_size(int(held.size.sum()))} still held in "
        f"{len(held):,} block{'s' * (len(held) != 1)} was allocated "
        f"{describe_origin(profile, label)}.",
        advice=advice,
        size=growth,
        site=site,
    )


def _with_lines_shared(profile: Profile, blocks: Blocks) -> Ints:
    """Only some small blocks get a line; the others take that of one of their size and runtime."""
    labels = blocks.label.astype(np.int64)
    exact = [number for number, site in profile.sites.items() if not site.is_mark]
    has_line = np.isin(labels >> 8, exact)
    _, groups = np.unique(blocks.size << 8 | labels & 0xFF, return_inverse=True)
    shared = np.zeros(len(blocks), np.int64)
    shared[groups[has_line]] = labels[has_line]
    return np.where(has_line | (shared[groups] == 0), labels, shared[groups])
