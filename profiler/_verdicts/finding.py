"""What a verdict says."""

from __future__ import annotations

from dataclasses import dataclass, field

from inferpool.profiler._model import Profile, Site

MIB = 1 << 20
SECOND = 10**9


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: str
    title: str
    summary: str
    advice: list[str] = field(default_factory=list)
    size: int = 0  # the bytes at stake
    site: Site | None = None
    request: str | None = None
    usual_peak: int | None = None  # the most live bytes without the request at fault


def describe_origin(profile: Profile, label: int) -> str:
    """As in "by numpy at app.py:12 in handle"."""
    runtime, site = profile.runtime_of(label), profile.site_of(label)
    if site is None:
        return f"by {runtime}"
    return f"by {runtime} {'after the mark at' if site.is_mark else 'at'} {site.line}"
