"""The container sizes that every report suggests, each tried on a replay of the recording."""

from __future__ import annotations

from typing import Any

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._replay.traffic import Traffic
from inferpool.profiler._sizing import Plan, Sizing, size_for
from inferpool.profiler._verdicts.finding import MIB

LEAST_WAIT_SECONDS = 1e-3

# A smaller size is worth its waits or refusals only if it is below this share of the larger.
_WORTHWHILE = 0.9
_LEAST_PREALLOC = 32 * MIB


def run_trials(sizing: Sizing, usual_peak: int | None, retains_cache: bool) -> list[dict[str, Any]]:
    """`usual_peak` is that of any one pool, had there been no oversized request."""
    traffic = sizing.traffic
    if not any(each.live.peak or len(each.refused_at) for each in traffic.demands):
        return []
    sizes = [("serve_all", sizing.ample_size, f"above the peak of {format_size(sizing.peak)}")]
    if (smallest := sizing.smallest_size()) < _WORTHWHILE * sizing.ample_size:
        sizes.append(("take_turns", smallest, "the least in which every request is served"))
    if usual_peak is not None:
        usual = size_for((sizing.outside + traffic.live_up_to(usual_peak)).max())
        if usual < _WORTHWHILE * smallest:
            sizes.append(("refuse_oversized", usual, "serves the usual requests"))
    return [
        _trial(sizing, name, sizing.plan(size), reason, retains_cache)
        for name, size, reason in sizes
    ]


def _trial(
    sizing: Sizing, name: str, plan: Plan, reason: str, retains_cache: bool
) -> dict[str, Any]:
    traffic, waits = sizing.traffic, plan.outcome.waits
    settings = [
        ("INFERPOOL_MEMORY", f"{plan.size // MIB}MiB", reason),
        *(
            (f"INFERPOOL_{name.upper()}", value, "so that no request times out")
            for name, value in plan.settings.items()
        ),
        *_cache_settings(traffic, plan, retains_cache),
        ("INFERPOOL_ENABLE", "1", "turns the pool on"),
    ]
    peak = min(int(traffic.live.max()), int(traffic.baseline.max()) + plan.outcome.peak)
    return {
        "name": name,
        "settings": [
            dict(zip(("name", "value", "reason"), each, strict=True)) for each in settings
        ],
        "limit_bytes": plan.pool_limit,
        "shared_limit_bytes": plan.pool_limit if traffic.most_pools > 1 else None,
        "peak_resident_bytes": min(peak, plan.pool_limit),
        "waits": int((waits >= LEAST_WAIT_SECONDS).sum()),
        "longest_wait_seconds": float(waits.max(initial=0)),
        "refusals": _count_refusals(sizing, plan),
        "container_bytes": plan.size,
    }


def _cache_settings(
    traffic: Traffic, plan: Plan, retains_cache: bool
) -> list[tuple[str, str, str]]:
    prealloc = max(each.prealloc for each in traffic.demands)
    is_too_much = prealloc * traffic.most_pools > plan.pool_limit
    if is_too_much or (retains_cache and prealloc >= _LEAST_PREALLOC):
        return [("INFERPOOL_PREALLOC", "0", "more was pre-allocated than the work needs")]
    return [("INFERPOOL_RELEASE_AFTER", "2s", "gives the cache back")] * retains_cache


def _count_refusals(sizing: Sizing, plan: Plan) -> int:
    """Requests where there are marks, and otherwise each climb past the limit."""
    traffic, count = sizing.traffic, 0
    is_too_large = sizing.least_needs > plan.room
    for number, demand in enumerate(traffic.demands):
        is_over = demand.baseline.value > plan.pool_limit
        times = np.concatenate(
            [
                demand.calls.begin[is_too_large[traffic.owner == number]],
                demand.baseline.time[is_over & np.diff(is_over, prepend=False)],
                demand.refused_at[demand.refused_need > plan.pool_limit],
            ]
        )
        if len(demand.request_begins):
            times = np.unique(np.searchsorted(demand.request_begins, times, side="right"))
        count += len(times)
    return count
