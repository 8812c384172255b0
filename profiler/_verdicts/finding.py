"""What a verdict says."""

from __future__ import annotations

from dataclasses import dataclass, field

from inferpool.profiler._model import Profile, Site

MIB = 1 << 20
SECOND = 10**9

_LEAST_OF_PEAK, _LEAST_SHARE_OF_PEAK = 32 * MIB, 1 / 3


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


def is_much_of_peak(size: int, peak: int) -> bool:
    return size >= max(_LEAST_OF_PEAK, _LEAST_SHARE_OF_PEAK * peak)


def describe_origin(profile: Profile, label: int) -> str:
    """As in "by numpy at app.py:12 in handle"."""
    runtime, site = profile.runtime_of(label), profile.site_of(label)
    if site is None:
        return f"by {runtime}"
    line = describe_line(site.line, site.library_line)
    return f"by {runtime} {'after the mark at' if site.is_mark else 'at'} {line}"


def describe_line(line: str, library_line: str | None) -> str:
    return f"{library_line}, called from {line}" if library_line else line
