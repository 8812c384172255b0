"""Settings and a container size that fit what was recorded."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._model import Profile
from inferpool.profiler._verdicts.cache import preallocates
from inferpool.profiler._verdicts.finding import MIB, Finding

_POOL_HEADROOM = 1.25
_CONTAINER_HEADROOM = 1.1
_STEP = 16 * MIB


class Setting(NamedTuple):
    name: str
    value: str
    reason: str


def round_up(size: float) -> int:
    return max(math.ceil(size / _STEP), 1) * _STEP


def suggest_limit(profile: Profile, findings: list[Finding]) -> tuple[int, str]:
    """The pool's limit, and why."""
    peak = int(profile.live.max())
    in_force = profile.limits[-1][1] if profile.limits else None
    if len(profile.refusals) and in_force:
        return math.ceil(in_force / MIB) * MIB, "the limit in force, which kept the process alive"
    for finding in findings:
        if (usual := finding.usual_peak) is not None:
            limit = min(round_up(usual * _POOL_HEADROOM), (usual + peak) // 2 // MIB * MIB)
            return limit, f"serves the other requests ({format_size(usual)}), refuses that one"
    return round_up(peak * _POOL_HEADROOM), f"a quarter above the peak of {format_size(peak)} live"


def suggest_settings(profile: Profile, findings: list[Finding]) -> list[Setting]:
    if not len(profile.blocks) and not len(profile.refusals):
        return []
    limit, reason = suggest_limit(profile, findings)
    settings = [Setting("INFERPOOL_LIMIT", f"{limit // MIB}MiB", reason)]
    retains = any(finding.kind == "retained_cache" for finding in findings)
    if (retains and preallocates(profile)) or profile.setting("prealloc_bytes") > limit:
        settings.append(Setting("INFERPOOL_PREALLOC", "0", "keeps nothing that is not needed"))
    elif retains:
        settings.append(Setting("INFERPOOL_RELEASE_AFTER", "2s", "gives the cache back when idle"))
    return settings


def suggest_process_size(profile: Profile, findings: list[Finding]) -> int:
    """Room for what was outside the pool, beside a pool at its suggested limit."""
    samples = profile.samples
    limit, _ = suggest_limit(profile, findings)
    # Until the pool first fills, the program is starting up and needs only what it used.
    is_at_work = np.logical_or.accumulate(samples.resident >= limit // 2)
    pool = np.where(is_at_work | ~is_at_work.any(), limit, samples.resident)
    needed = int((samples.process - samples.resident + pool).max(initial=limit))
    between_samples = profile.process_peak - int(samples.process.max(initial=0))
    return round_up((needed + between_samples) * _CONTAINER_HEADROOM)
