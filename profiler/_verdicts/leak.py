"""Live bytes that only grow."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from inferpool._units import format_size
from inferpool.profiler._model import Blocks, Profile
from inferpool.profiler._records import Ints
from inferpool.profiler._requests import Requests
from inferpool.profiler._verdicts.finding import MIB, SECOND, Finding, describe_origin
from inferpool.profiler._verdicts.trend import (
    Window,
    floors_of,
    history_windows,
    is_start_overwritten,
    moment_of,
    shutdown_time,
    steady_growth,
    work_windows,
)

_LEAST_GROWTH = MIB
# One array that is replaced by ever larger ones may be a sweep over batch sizes. It is a leak only
# if its growth is this share of the peak.
_LEAST_SHARE_IF_REPLACED = 0.2
# In a flight recording's digests, growth below this share of the peak may be running requests.
_LEAST_SHARE_IN_DIGESTS = 0.02
_MOST_GROUPS = 8


def find_leak(profile: Profile, requests: Requests) -> Finding | None:
    for window in [] if is_start_overwritten(profile) else work_windows(profile, requests):
        if finding := _accumulating(profile, requests, window) or _ever_larger(profile, window):
            return finding
    return _in_history(profile, requests)


def _accumulating(profile: Profile, requests: Requests, window: Window) -> Finding | None:
    """Blocks are judged origin by origin, so that a large cache cannot hide a small leak."""
    blocks, edges = profile.blocks, window.edges
    closing = max(window.end, moment_of(profile, shutdown_time(profile)))
    briefest = np.diff(edges).min() // 8

    def lasts(some: Blocks) -> NDArray[np.bool_]:
        # Blocks that are freed during the work are kept too: such evictions show a bounded cache.
        is_evicted = (some.died <= window.end) & (some.died > window.warm)
        is_evicted &= some.died - some.born > briefest
        return (some.born <= int(edges[-1])) & (is_evicted | (some.died > closing))

    lasting = blocks.chosen(lasts)
    # A block that a slow request frees before it ends is an activation, not an eviction.
    lasting = lasting.where((lasting.died > closing) | ~requests.outlast(lasting))
    labels = _labels_with_lines(profile, lasting)
    is_new = (lasting.died > closing) & (lasting.born > edges[0])
    least = _LEAST_GROWTH + _prior_live(profile, int(edges[0])) - _prior_live(profile, window.end)
    for rows in _groups_to_test(labels, lasting.size, is_new):
        group, kept = lasting.where(rows), lasting.where(rows & is_new)
        moments, live = _curve_of(group)
        growth = steady_growth(live, window.rows_in(moments))
        if growth < least or _is_at_its_bound(window, group):
            continue
        if not _was_loading(profile, window, kept):
            seconds = profile.time[edges[-1]] - profile.time[edges[0]]
            return _describe(profile, growth, seconds, kept, closing)
    return None


def _groups_to_test(
    labels: Ints, sizes: Ints, is_new: NDArray[np.bool_]
) -> Iterator[NDArray[np.bool_]]:
    """Groups to test for growth: the largest origins, each size in an origin, then all."""
    for keys in labels, sizes << 32 ^ labels:
        names, groups = np.unique(keys[is_new], return_inverse=True)
        totals = np.bincount(groups, sizes[is_new])
        for group in np.argsort(-totals)[:_MOST_GROUPS]:
            if totals[group] >= _LEAST_GROWTH:
                yield keys == names[group]
    if is_new.any():
        yield np.ones(len(labels), bool)


def _curve_of(blocks: Blocks) -> tuple[Ints, Ints]:
    """The moments at which the live bytes of these blocks change, and to what."""
    moments = np.concatenate([[0], blocks.born, blocks.died])
    order = np.argsort(moments, kind="stable")
    return moments[order], np.concatenate([[0], blocks.size, -blocks.size])[order].cumsum()


def _is_at_its_bound(window: Window, group: Blocks) -> bool:
    """Whether as much has lately been evicted as added."""
    last = window.edges[-1]
    lately = last - (last - window.edges[0]) // 8
    evicted = group.size[(group.died > lately) & (group.died <= last)].sum()
    return bool(evicted and evicted >= 0.9 * group.size[group.born > lately].sum())


def _was_loading(profile: Profile, window: Window, kept: Blocks) -> bool:
    """Whether most allocations came after these blocks, and hardly any of their origin was kept."""
    blocks = profile.blocks
    first, last = np.searchsorted(blocks.born, [window.edges[0], kept.born[-1]], side="right")
    later = blocks.where(slice(last + (len(blocks) - last) // 2, None))
    later = later.chosen(
        lambda some: (some.label == kept.label[-1]) & (some.died > blocks.born[-1])
    )
    goes_on = later.size.sum() >= np.median(kept.size)
    return bool(len(blocks) - last > last - first and not goes_on)


def _prior_live(profile: Profile, moment: int) -> int:
    """The live bytes in blocks older than the recording, which a cache may be evicting."""
    if not profile.live[0]:
        return 0
    return int(profile.live[moment] - profile.blocks.live_at(moment).size.sum())


def _ever_larger(profile: Profile, window: Window) -> Finding | None:
    window = window._replace(end=max(window.end, moment_of(profile, shutdown_time(profile))))
    growth = steady_growth(profile.live, window)
    if growth < max(2 * _LEAST_GROWTH, _LEAST_SHARE_IF_REPLACED * profile.live.max()):
        return None
    kept = profile.blocks.live_at(window.end)
    kept = kept.where(kept.born > window.edges[-2])
    if 2 * kept.size.sum() < growth:
        return None  # many blocks accumulate, which `_accumulating` has judged
    # Several blocks that grow together and are freed before the exit are a KV cache's layers.
    if profile.exit_time is not None and 2 * kept.size.max() <= kept.size.sum():
        stays = kept.died > moment_of(profile, profile.exit_time)
        if 2 * kept.size[stays].sum() < growth:
            return None
    seconds = profile.time[window.edges[-1]] - profile.time[window.edges[0]]
    return _describe(profile, growth, seconds, kept, window.end)


def _in_history(profile: Profile, requests: Requests) -> Finding | None:
    """A leak in a flight recording's digests, which also cover its start and its small blocks."""
    history = profile.history
    least = max(2 * _LEAST_GROWTH, _LEAST_SHARE_IN_DIGESTS * history.most_live.max(initial=0))
    closing = moment_of(profile, shutdown_time(profile))
    for window in history_windows(profile, requests):
        growth = steady_growth(history.least_live, window)
        times = window.mapped(history.time.take)
        moments = times.rows_in(profile.time)
        seen = np.ptp(floors_of(profile.live, moments))
        if growth < least or (2 * seen > growth and not is_start_overwritten(profile)):
            continue
        kept = profile.blocks.live_at(closing)
        # Leave out the newest blocks, which belong to requests that are still running.
        kept = kept.where((kept.born > moments.edges[0]) & (kept.born < 0.9 * closing))
        return _describe(profile, growth, times.edges[-1] - times.edges[0], kept, closing)
    return None


def _describe(profile: Profile, growth: int, duration: int, kept: Blocks, moment: int) -> Finding:
    summary = (
        f"Live memory rose steadily, by {format_size(growth)} in {duration / SECOND:.3g} s after "
        "warming up, and did not come back."
    )
    advice = [
        "Find what keeps them: a list, a dict or a cache without a bound, a slice that pins the "
        "array it was cut from, or an autograd graph (use torch.inference_mode()).",
        "No allocator can free what the program still refers to. A limit makes it end in an "
        "exception instead of a kill.",
    ]
    site = None
    if len(kept):
        label, held = _main_origin(profile, kept, moment)
        site = profile.site_of(label)
        summary += (
            f" {format_size(int(held.size.sum()))} still held in {len(held):,} "
            f"block{'s' * (len(held) != 1)} was allocated {describe_origin(profile, label)}."
        )
        if site is None or site.is_mark:
            advice.append(
                "This runtime allocates without the GIL, so only marks place its blocks: put "
                "`with inferpool.mark(...)` around each step to narrow it down."
            )
    return Finding(
        kind="tensor_leak",
        title="Tensor leak",
        summary=summary,
        advice=advice,
        size=growth,
        site=site,
    )


def _main_origin(profile: Profile, kept: Blocks, moment: int) -> tuple[int, Blocks]:
    labels = _labels_with_lines(profile, kept)
    origins, groups = np.unique(labels, return_inverse=True)
    label = int(origins[np.bincount(groups, kept.size).argmax()])
    site = profile.site_of(label)
    if site is None or site.is_mark:
        # Without a line of their own, older blocks of this origin may be the model's weights.
        return label, kept.where(labels == label)
    held = profile.blocks.live_at(moment)
    return label, held.where(_labels_with_lines(profile, held) == label)


def _labels_with_lines(profile: Profile, blocks: Blocks) -> Ints:
    """Each block's label.

    Only some small blocks have a line recorded, so the others take the line of a block of the same
    size and runtime.
    """
    labels = blocks.label.astype(np.int64)
    exact = [number for number, site in profile.sites.items() if not site.is_mark]
    has_line = np.isin(labels >> 8, exact)
    _, groups = np.unique(blocks.size << 8 | labels & 0xFF, return_inverse=True)
    shared = np.zeros(len(blocks), np.int64)
    shared[groups[has_line]] = labels[has_line]
    return np.where(has_line | (shared[groups] == 0), labels, shared[groups])
