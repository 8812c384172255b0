"""What a replay needs to know of one process. It is small, so the profile can then be dropped."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from inferpool.profiler._columns import batches, changes_of
from inferpool.profiler._model import NEVER, Profile, Table
from inferpool.profiler._recording import RUN_MARK
from inferpool.profiler._records import Ints
from inferpool.profiler._replay.steps import Floats, Steps, clock_of, steps_of
from inferpool.profiler._replay.turns import Work, measure_needs
from inferpool.profiler._requests import Requests
from inferpool.profiler._verdicts.finding import SECOND

RELEASE_AFTER_SECONDS = 2
ANYONE, OTHER_WORKERS, NOBODY = range(3)

# A request counts as larger than those before it if its need exceeds theirs by this factor.
_LARGER = 1.02
# The need at twice the size, if it grows with the square.
_BOUNDED = 4


@dataclass(frozen=True)
class TimedCalls(Table):
    """The requests that could wait under a limit, ordered by thread and then by time."""

    arrival: Floats
    begin: Floats
    seconds: Floats
    thread: Ints
    need: Ints
    baseline: Ints  # the most that was live outside all requests meanwhile
    may_overlap: Ints  # whose requests may run beside it: ANYONE, OTHER_WORKERS or NOBODY


@dataclass(frozen=True)
class Demand:
    live: Steps
    baseline: Steps  # live outside requests: weights, results, and work that cannot wait
    inherited: Steps  # live in blocks that a fork shares
    resident: Steps
    process: Steps
    proportional: Steps
    private: Steps
    most_live: int  # in a flight recording, perhaps before its events begin
    unsampled: int  # how far the kernel's peak lies above the samples
    calls: TimedCalls
    request_begins: Floats
    refused_at: Floats
    refused_need: Ints
    limit: int | None
    prealloc: int
    mean_resident: int
    mean_released: int  # had the cache gone after RELEASE_AFTER_SECONDS


def find_demand(profile: Profile, requests: Requests, work: Work) -> Demand:
    samples, refusals = profile.samples, profile.refusals
    changes = changes_of(profile.live)
    outer = work.calls.outermost(profile.marks)
    marks = profile.marks.where(outer.row)
    needs = measure_needs(profile, marks, changes)
    baseline = np.cumsum(changes, out=changes)[:-1]
    begin = clock_of(profile, marks.begin_time)
    calls = TimedCalls(
        arrival=begin - _waits_before(profile, marks.begin_time) / SECOND,
        begin=begin,
        seconds=(marks.end_time - marks.begin_time) / SECOND,
        thread=marks.thread,
        need=needs,
        baseline=_peaks_between(profile, baseline, marks.begin, marks.end),
        may_overlap=_may_overlap(work, outer.kind, marks.begin_time, needs),
    )
    since = samples.time - RELEASE_AFTER_SECONDS * SECOND
    first = (np.searchsorted(profile.time, since, side="right") - 1).clip(0, samples.moment)
    needed = np.minimum(profile.peak_live_between(first, samples.moment), samples.resident)
    earlier = max(int(profile.history.most_live.max(initial=0) - profile.live.max()), 0)
    return Demand(
        live=steps_of(profile, profile.time, profile.live),
        baseline=steps_of(profile, profile.time, baseline),
        inherited=_inherited(profile),
        resident=steps_of(profile, samples.time, samples.resident),
        process=steps_of(profile, samples.time, samples.process),
        proportional=steps_of(profile, samples.time, samples.proportional),
        private=steps_of(profile, samples.time, samples.private),
        most_live=int(profile.live.max()) + earlier,
        unsampled=max(profile.process_peak - int(samples.process.max(initial=0)) - earlier, 0),
        calls=calls,
        request_begins=clock_of(profile, requests.marks.begin_time),
        refused_at=clock_of(profile, refusals.time),
        refused_need=profile.live[refusals.moment] + refusals.size,
        limit=profile.limits[-1][1] if profile.limits else None,
        prealloc=profile.setting("prealloc_bytes"),
        mean_resident=_mean(profile, samples.resident),
        mean_released=_mean(profile, needed),
    )


def _peaks_between(profile: Profile, values: Ints, begin: Ints, end: Ints) -> Ints:
    return replace(profile, live=values).peak_live_between(begin, end)


def _waits_before(profile: Profile, begins: Ints) -> Ints:
    """How long each request waited. A recorded wait belongs to the next request that begins."""
    order, waited = np.argsort(begins), np.zeros(len(begins) + 1, np.int64)
    waited[np.searchsorted(begins[order], profile.waits.end_time)] = profile.waits.duration
    return waited[np.argsort(order)]


def _may_overlap(work: Work, kinds: Ints, begins: Ints, needs: Ints) -> Ints:
    """Whose requests may run beside each. One larger than any of its kind before runs alone."""
    largest: dict[int, float] = {}
    may_overlap, order = np.full(len(kinds), ANYONE), np.argsort(begins)
    for row, kind, need in zip(order, kinds[order].tolist(), needs[order].tolist(), strict=True):
        if need > (known := largest.get(kind, -1)):
            may_rerun = work.kinds[kind].startswith(RUN_MARK)
            may_overlap[row] = OTHER_WORKERS if may_rerun and need <= _BOUNDED * known else NOBODY
            largest[kind] = need * _LARGER
    return may_overlap


def _inherited(profile: Profile) -> Steps:
    """The live bytes inherited from a parent, capped by what the kernel saw shared with it."""
    prior = int(profile.live[0]) if profile.header.is_sibling else 0
    if len(profile.breakdowns):
        prior = min(prior, int(profile.breakdowns.inherited.max()))
    if not prior:
        return steps_of(profile, profile.time[:1], np.zeros(1, np.int64))
    blocks, changes = profile.blocks, changes_of(profile.live)[:-1]
    for part in batches(len(blocks)):
        died = blocks.died[part]
        changes[blocks.born[part]] = changes[died[died != NEVER]] = 0
    return steps_of(profile, profile.time, np.cumsum(changes, out=changes).clip(0, prior, changes))


def _mean(profile: Profile, values: Ints) -> int:
    spans = np.diff(profile.samples.time, append=profile.duration).astype(float)
    return int(spans @ values / max(spans.sum(), 1))
