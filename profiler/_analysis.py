"""One process's profile, with its requests, its peak and its findings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from inferpool.profiler._calls import Work, find_work
from inferpool.profiler._header import Header, ProfileError, siblings_of
from inferpool.profiler._model import Marks, Profile
from inferpool.profiler._peak import Peak, find_peak
from inferpool.profiler._reader import read_profile
from inferpool.profiler._requests import Requests, find_requests, split_notes
from inferpool.profiler._startup import Startup, find_startup
from inferpool.profiler._verdicts import judge
from inferpool.profiler._verdicts.finding import Finding


@dataclass(frozen=True)
class Analysis:
    profile: Profile
    requests: Requests
    peak: Peak
    findings: list[Finding]
    notes: Marks
    work: Work
    startup: Startup


def analyse(path: Path) -> Analysis:
    return _analyse(path, siblings_of(path).values())


def _analyse(path: Path, others: Iterable[Header]) -> Analysis:
    profile, notes = split_notes(read_profile(path))
    requests = find_requests(profile)
    peak, work = find_peak(profile, requests), find_work(profile, notes)
    startup = find_startup(profile, requests, peak, work, notes)
    findings = judge(profile, requests, startup, notes, _first_fork(profile, others))
    return Analysis(profile, requests, peak, findings, notes, work, startup)


def _first_fork(profile: Profile, others: Iterable[Header]) -> int | None:
    own = profile.header
    forks = (each for each in others if each.parent_pid == own.pid and each.inherited_bytes)
    times = (each.started_unix_ns - own.started_unix_ns for each in forks)
    # A restarted container reuses pids, so only forks during this recording count.
    return min((time for time in times if 0 <= time <= profile.duration), default=None)


def with_siblings(analysis: Analysis) -> Iterator[Analysis]:
    """This analysis, then that of each other process of the recording.

    They are read one at a time, so a report holds at most two profiles in memory.
    """
    yield analysis
    siblings = siblings_of(analysis.profile.path)
    for sibling in siblings:
        # It may have been replaced by a new recording since it was listed.
        with suppress(ProfileError, FileNotFoundError):
            yield _analyse(sibling, siblings.values())
