"""Settings and a container size that fit what was recorded."""

from __future__ import annotations

import math
from typing import NamedTuple

from inferpool._units import format_size
from inferpool.bench._profile.model import Profile
from inferpool.bench._profile.peak import Peak
from inferpool.bench._profile.verdicts.cache import preallocates
from inferpool.bench._profile.verdicts.finding import MIB, Finding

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


def suggest_process_size(profile: Profile, findings: list[Finding], peak: Peak) -> int:
    """Room for a pool at its suggested limit beside the most that was ever outside it."""
    samples = profile.samples
    limit, _ = suggest_limit(profile, findings)
    outside = max(int((samples.process - samples.resident).max(initial=0)), peak.outside)
    # What the kernel saw between samples may have been outside the pool.
    fullest_pool = max(int(samples.resident.max(initial=0)), int(profile.live.max()))
    outside = max(outside, profile.high_water - fullest_pool)
    return round_up((limit + outside) * _CONTAINER_HEADROOM)
