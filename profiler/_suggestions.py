"""Settings and a container size for what was recorded, each tried on a replay of it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._replay.demand import RELEASE_AFTER_SECONDS, Demand
from inferpool.profiler._replay.traffic import Traffic
from inferpool.profiler._replay.trial import Limits, Outcome, try_limits
from inferpool.profiler._verdicts.finding import MIB

_POOL_HEADROOM = 1.25
_TIGHT_HEADROOM = 1.1
_CONTAINER_HEADROOM = 1.1
_STEP = 16 * MIB
_DEFAULT_WAIT_SECONDS = 30
# Suggest a limit that makes requests wait only if overlapping raised the peak by this factor.
_LEAST_OVERLAP = 1.1
_LEAST_PREALLOC = 32 * MIB


class Setting(NamedTuple):
    name: str
    value: str
    reason: str


class Hints(NamedTuple):
    """What the verdicts contribute to the suggested settings."""

    retains_cache: bool
    usual_peak: int | None  # of any one process, had there been no oversized request
    group: str


def round_up(size: float) -> int:
    return max(math.ceil(size / _STEP), 1) * _STEP


def run_trials(traffic: Traffic, hints: Hints) -> list[dict[str, Any]]:
    """Replay up to three choices of limits.

    The first serves every request that was served. The others save memory by waits or refusals.
    """
    if not any(each.live.peak or len(each.refused_at) for each in traffic.demands):
        return []
    ample, reason = _ample_limits(traffic)
    candidates = [("serve_all", ample, reason)]
    if (tight := _tight_limits(traffic, ample)).total < ample.total:
        candidates.append(("take_turns", tight, "a tenth above what the largest request needs"))
    if hints.usual_peak is not None:
        usual = _usual_limits(traffic, ample, hints.usual_peak)
        reason = f"serves the usual requests ({format_size(hints.usual_peak)} live)"
        candidates.append(("refuse_oversized", usual, reason))
    return [_trial(traffic, hints, *candidate) for candidate in candidates]


def size_alone(demand: Demand) -> int:
    """The container for one process by itself."""
    traffic = Traffic([demand])
    return _container_size(traffic, _ample_limits(traffic)[0])


def _overhead(demand: Demand) -> int:
    """How far the resident peak exceeded the live peak, as where small blocks pin their pages."""
    return 0 if demand.prealloc else max(demand.resident.peak - demand.live.peak, 0)


def _ample_limits(traffic: Traffic) -> tuple[Limits, str]:
    demands = traffic.demands
    peak = max(each.most_live for each in demands)
    held = max(each.live.peak + _overhead(each) for each in demands)
    own = round_up(max(peak * _POOL_HEADROOM, held))
    reason = f"a quarter or more above the peak of {format_size(peak)} live"
    in_force = max((each.limit or 0 for each in demands if len(each.refused_at)), default=0)
    if peak <= in_force < own:
        own, reason = math.ceil(in_force / MIB) * MIB, "the limit in force, which held"
    if traffic.most_pools < 2:
        return Limits(own, None), reason
    # Memory outside requests cannot be made to wait, so assume that it peaks in all workers at
    # once.
    outside_requests = traffic.while_alive(
        lambda each: max(each.baseline.peak - each.inherited.peak, 0)
    )
    at_worst = int(outside_requests.max()) + int(traffic.calls.need.max(initial=0))
    shared = round_up(max(at_worst, int(traffic.live.max())) * _POOL_HEADROOM)
    return Limits(own, min(max(shared, own), own * traffic.most_pools)), reason


def _tight_limits(traffic: Traffic, ample: Limits) -> Limits:
    """Room for one request at a time."""
    calls = traffic.calls
    own = max(
        int((calls.baseline + calls.need).max(initial=0)),
        *(each.baseline.peak for each in traffic.demands),
    )
    total = int(traffic.baseline.max() + calls.need.max(initial=0)) if ample.shared else own
    is_peak_lost = any(each.most_live > each.live.peak * _LEAST_OVERLAP for each in traffic.demands)
    if is_peak_lost or traffic.live.max() < total * _LEAST_OVERLAP:
        return ample
    own = min(round_up(own * _TIGHT_HEADROOM), ample.own)
    return Limits(own, ample.shared and max(round_up(total * _TIGHT_HEADROOM), own))


def _usual_limits(traffic: Traffic, ample: Limits, usual: int) -> Limits:
    """Room for the usual requests in all workers at once."""
    midway = (usual + max(each.live.peak for each in traffic.demands)) // 2 // MIB * MIB
    own = max(min(round_up(usual * _POOL_HEADROOM), midway), MIB)
    if not ample.shared:
        return Limits(own, None)
    at_once = traffic.while_alive(
        lambda each: max(min(each.live.peak, usual) - each.inherited.peak, 0)
    )
    total = round_up(int(max(at_once.max(), traffic.live_up_to(usual).max())) * _POOL_HEADROOM)
    return Limits(own, min(max(total, own), ample.shared, own * traffic.most_pools))


def _trial(
    traffic: Traffic, hints: Hints, name: str, limits: Limits, reason: str
) -> dict[str, Any]:
    outcome = try_limits(traffic, limits)
    settings = [Setting("INFERPOOL_LIMIT", f"{limits.own // MIB}MiB", reason)]
    if limits.shared:
        settings += [
            Setting("INFERPOOL_SHARED_LIMIT", f"{limits.shared // MIB}MiB", "for all workers"),
            Setting("INFERPOOL_GROUP", hints.group, "any name that only this service uses"),
        ]
    cache, prealloc = _cache_settings(traffic, hints, limits)
    settings += [
        *_wait_setting(outcome),
        *cache,
        Setting("INFERPOOL_ENABLE", "1", "turns the pool on"),
    ]
    peak = max(outcome.peak_live + int(traffic.while_alive(_overhead).max()), prealloc)
    is_as_recorded = not outcome.waits and all(
        each.live.peak <= limits.own and not each.prealloc for each in traffic.demands
    )
    if is_as_recorded:
        peak = max(peak, int(traffic.resident.max()))  # one worker's cache beside another's peak
    return {
        "name": name,
        "settings": [setting._asdict() for setting in settings],
        "limit_bytes": limits.own,
        "shared_limit_bytes": limits.shared,
        "peak_resident_bytes": min(peak, limits.total),
        "waits": outcome.waits,
        "longest_wait_seconds": outcome.longest_wait,
        "refusals": outcome.refusals,
        "container_bytes": _container_size(traffic, limits),
    }


def _wait_setting(outcome: Outcome) -> list[Setting]:
    seconds = math.ceil(2 * outcome.longest_wait)
    if seconds <= _DEFAULT_WAIT_SECONDS:
        return []
    return [Setting("INFERPOOL_WAIT", f"{seconds}s", "twice the longest wait in the replay")]


def _cache_settings(traffic: Traffic, hints: Hints, limits: Limits) -> tuple[list[Setting], int]:
    """Settings for the cache, and the bytes that all pools would pre-allocate under them."""
    prealloc = max(each.prealloc for each in traffic.demands)
    together = prealloc * traffic.most_pools
    worst = max(traffic.demands, key=lambda each: each.mean_resident - each.mean_released)
    reason = (
        f"in the replay a pool holds {format_size(worst.mean_released)} on average, "
        f"not {format_size(worst.mean_resident)}"
    )
    is_too_much = prealloc > limits.own or together > limits.total
    if is_too_much or (hints.retains_cache and prealloc >= _LEAST_PREALLOC):
        return [Setting("INFERPOOL_PREALLOC", "0", reason)], 0
    if hints.retains_cache:
        return [Setting("INFERPOOL_RELEASE_AFTER", f"{RELEASE_AFTER_SECONDS}s", reason)], together
    return [], together


def _container_size(traffic: Traffic, limits: Limits) -> int:
    """Room for what was outside the pools, beside pools at their limit."""
    resident = traffic.resident
    # Until the pools first fill, the program is starting up and needs only what it used.
    is_at_work = np.logical_or.accumulate(resident >= limits.total // 2)
    pools = np.where(is_at_work | ~is_at_work.any(), limits.total, resident)
    needed = int((traffic.charged() - resident + pools).max(initial=limits.total))
    unsampled = max(each.unsampled for each in traffic.demands)
    return round_up((needed + unsampled) * _CONTAINER_HEADROOM)
