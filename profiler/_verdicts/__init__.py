"""The verdicts, one a module. docs/profiler.md gives their rules."""

from __future__ import annotations

from inferpool.profiler._model import Marks, Profile
from inferpool.profiler._requests import Requests
from inferpool.profiler._startup import Startup
from inferpool.profiler._verdicts.cache import find_retained_cache
from inferpool.profiler._verdicts.copying import find_copying
from inferpool.profiler._verdicts.duplicates import find_duplicate_models
from inferpool.profiler._verdicts.finding import Finding
from inferpool.profiler._verdicts.leak import find_leak
from inferpool.profiler._verdicts.outside import find_outside_growth
from inferpool.profiler._verdicts.oversized import find_oversized_request, find_refusal
from inferpool.profiler._verdicts.spike import find_spike

HEALTHY = Finding(
    kind="healthy",
    title="Healthy",
    summary="No steady growth inside or outside the pool, no peak far above the usual level, "
    "and no cache kept past its use.",
)


def judge(
    profile: Profile, requests: Requests, startup: Startup, notes: Marks, forked_at: int | None
) -> list[Finding]:
    """Every finding, worst first, and at least one. `forked_at` is when a fork began to record."""
    findings = [
        find_leak(profile, requests),
        growth := find_outside_growth(profile, requests, forked_at or 0),
        find_copying(profile, forked_at is not None),
        refusal := find_refusal(profile),
        find_retained_cache(profile),
    ]
    about_the_peak = [
        None if refusal else find_oversized_request(profile, requests),
        None if growth else find_spike(profile, startup, notes),
        find_duplicate_models(profile, startup, notes),
    ]
    found = [finding for finding in about_the_peak if finding]
    findings += sorted(found, key=lambda finding: -finding.size)
    return [finding for finding in findings if finding] or [_nothing_found(profile)]


def _nothing_found(profile: Profile) -> Finding:
    if not len(profile.blocks) and not profile.history.most_live.any():
        return Finding(
            kind="no_data",
            title="Nothing to judge",
            summary="The pool served no block while this was recorded.",
            advice=[
                "Put a runtime on the pool: use `inferpool profile`, set INFERPOOL_ENABLE=1 or "
                "call inferpool.install(). `inferpool doctor` shows what can be hooked."
            ],
        )
    return HEALTHY
