"""One profile, read and judged."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from inferpool.profiler._header import ProfileError, siblings_of
from inferpool.profiler._model import Marks, Profile
from inferpool.profiler._peak import Peak, find_peak
from inferpool.profiler._reader import read_profile
from inferpool.profiler._requests import Requests, find_requests, split_notes
from inferpool.profiler._verdicts import judge
from inferpool.profiler._verdicts.finding import Finding


@dataclass(frozen=True)
class Analysis:
    profile: Profile
    requests: Requests
    peak: Peak
    findings: list[Finding]
    notes: Marks


def analyse(path: Path) -> Analysis:
    profile, notes = split_notes(read_profile(path))
    requests = find_requests(profile)
    peak, findings = find_peak(profile, requests), judge(profile, requests)
    return Analysis(profile, requests, peak, findings, notes)


def with_siblings(analysis: Analysis) -> Iterator[Analysis]:
    """One at a time, so that a service takes no more memory to report than two of its workers."""
    yield analysis
    for sibling in siblings_of(analysis.profile.path):
        # It may have been replaced by a new recording since it was listed.
        with suppress(ProfileError, FileNotFoundError):
            yield analyse(sibling)
