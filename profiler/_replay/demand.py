"""What a replay needs to know of one process. It is small, so the profile can then be dropped."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inferpool.profiler._analysis import Analysis
from inferpool.profiler._calls import CallKind
from inferpool.profiler._columns import batches, changes_of
from inferpool.profiler._model import NEVER, Profile, Table
from inferpool.profiler._needs import measure_needs
from inferpool.profiler._records import Ints
from inferpool.profiler._replay.steps import Floats, Steps, clock_of, steps_of
from inferpool.profiler._verdicts.finding import SECOND

# Without gradients, a layer holds its input, its output and about one more block of their size.
_BLOCKS_WITHOUT_GRADIENTS = 3


@dataclass(frozen=True)
class TimedCalls(Table):
    """The requests that could wait under a limit, ordered by thread and then by time."""

    arrival: Floats
    begin: Floats
    seconds: Floats
    thread: Ints
    kind: Ints
    shape: Ints
    rows: Ints  # of its batch if that can be split, or else 1
    need: Ints
    result: Ints  # the part of its need that outlives it
    need_without_gradients: Ints
    is_automatic: NDArray[np.bool_]
    was_served: NDArray[np.bool_]  # if not, its need is unknown and higher

    @property
    def end(self) -> Floats:
        return self.begin + self.seconds

    def need_in(self, pieces: Ints) -> Ints:
        """The whole result of a split call lies beside each piece."""
        return np.minimum(self.need // pieces + self.result, self.need)

    def most_at_once(self, needs: Ints) -> int:
        order = np.argsort(np.append(self.end, self.begin), kind="stable")
        return int(np.append(-needs, needs)[order].cumsum().max(initial=needs.max(initial=0)))


@dataclass(frozen=True)
class Demand:
    pid: int
    parent_pid: int
    live: Steps
    baseline: Steps  # live outside requests: weights, results, and work that cannot wait
    inherited: Steps  # live in blocks that a fork shares
    resident: Steps
    unwritten: Steps
    process: Steps
    proportional: Steps
    private: Steps
    shared_by_forks: Steps  # anonymous memory, in the pool or not
    grown_outside: Steps  # anonymous memory outside the pool, above its level after start-up
    long_lived: int
    most_live: int  # in a flight recording, perhaps before its events begin
    unsampled: int  # how far the kernel's peak lies above the samples
    calls: TimedCalls
    kinds: list[CallKind]
    shapes: list[tuple[float, ...]]
    request_begins: Floats
    refused_at: Floats
    refused_need: Ints
    prealloc: int


def find_demand(analysis: Analysis) -> Demand:
    profile, refusals = analysis.profile, analysis.profile.refusals
    changes = changes_of(profile.live)
    calls = _time_calls(analysis, changes)
    samples = profile.samples
    earlier = max(int(profile.history.most_live.max(initial=0) - profile.live.max()), 0)
    sampled = max(int(samples.process.max(initial=0)), analysis.peak.process)
    if profile.exit_time is not None:
        # Python's shutdown writes to every object, so a forked worker then copies them all.
        samples = samples.where(samples.time <= profile.exit_time)
    outside = samples.outside - samples.files
    at_start = outside[samples.time <= analysis.startup.fork_time][-1:].sum()

    def sampled_steps(values: Ints) -> Steps:
        return steps_of(profile, samples.time, values)

    return Demand(
        pid=profile.header.pid,
        parent_pid=profile.header.parent_pid,
        live=steps_of(profile, profile.time, profile.live),
        baseline=steps_of(profile, profile.time, np.cumsum(changes, out=changes)[:-1]),
        inherited=_inherited(profile),
        resident=sampled_steps(samples.resident),
        unwritten=sampled_steps(samples.unwritten),
        process=sampled_steps(samples.process),
        proportional=sampled_steps(samples.proportional),
        private=sampled_steps(samples.private),
        shared_by_forks=sampled_steps(samples.process - samples.files - samples.private),
        grown_outside=sampled_steps((outside - (at_start or outside[:1].sum())).clip(0)),
        long_lived=analysis.peak.long_lived,
        most_live=int(profile.live.max()) + earlier,
        unsampled=max(profile.process_peak - sampled - earlier, 0),
        calls=calls,
        kinds=analysis.work.kinds,
        shapes=analysis.work.shapes,
        request_begins=clock_of(profile, analysis.requests.marks.begin_time),
        refused_at=clock_of(profile, refusals.time),
        refused_need=profile.live[refusals.moment] + refusals.size,
        prealloc=profile.setting("prealloc_bytes"),
    )


def _time_calls(analysis: Analysis, changes: Ints) -> TimedCalls:
    """What the calls hold is taken off `changes`, the changes in live bytes."""
    profile, kinds = analysis.profile, analysis.work.kinds
    calls = analysis.work.calls.outermost(profile.marks)
    marks = profile.marks.where(calls.row)
    needs, largest, results = measure_needs(profile, marks, changes)
    has_gradients = np.array([kind.has_gradients for kind in kinds], bool)[calls.kind]
    leaner = np.minimum(needs, _BLOCKS_WITHOUT_GRADIENTS * largest)
    refusals = np.sort(profile.refusals.thread << 38 | profile.refusals.moment)
    before = np.searchsorted(refusals, marks.thread << 38 | marks.begin)
    after = np.searchsorted(refusals, marks.thread << 38 | marks.end, side="right")
    begin = clock_of(profile, marks.begin_time)
    return TimedCalls(
        arrival=begin - _waits_before(profile, marks.begin_time) / SECOND,
        begin=begin,
        seconds=(marks.end_time - marks.begin_time) / SECOND,
        thread=marks.thread,
        kind=calls.kind,
        shape=calls.shape,
        rows=calls.rows,
        need=needs,
        result=results,
        need_without_gradients=np.where(has_gradients, leaner, needs),
        is_automatic=~np.array([kind.is_explicit for kind in kinds], bool)[calls.kind],
        was_served=marks.finished & (before == after),
    )


def _waits_before(profile: Profile, begins: Ints) -> Ints:
    """How long each request waited. A recorded wait belongs to the next request that begins."""
    order, waited = np.argsort(begins), np.zeros(len(begins) + 1, np.int64)
    waited[np.searchsorted(begins[order], profile.waits.end_time)] = profile.waits.duration
    return waited[np.argsort(order)]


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
