"""Requests that need far more than the others, and set the peak."""

from __future__ import annotations

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._columns import first_and_last
from inferpool.profiler._model import Marks, Profile
from inferpool.profiler._peak import last_peak_moment
from inferpool.profiler._recording import RUN_MARK
from inferpool.profiler._records import Ints
from inferpool.profiler._requests import Requests, describe_marks
from inferpool.profiler._verdicts.finding import MIB, SECOND, Finding, describe_origin

_LEAST_EXCESS = 16 * MIB
_TIMES_THE_USUAL = 4

_KIND, _TITLE = "oversized_request", "One oversized request"
_TITLE_OF_SEVERAL = "Several large requests at once"
_BOUND_INPUTS = "Bound the batch size and the input length, or split large inputs."


def find_refusal(profile: Profile) -> Finding | None:
    refusals = profile.refusals
    if not len(refusals):
        return None
    row = int((profile.live[refusals.moment] + refusals.size).argmax())
    moment, size, label = (int(c[row]) for c in (refusals.moment, refusals.size, refusals.label))
    request = describe_marks(profile, moment, int(refusals.thread[row]), int(refusals.time[row]))
    live = int(profile.live[moment])
    return Finding(
        kind=_KIND,
        title=_TITLE,
        summary=f"{_subject(request, int(refusals.time[row]))} was refused {format_size(size)} on "
        f"top of {format_size(live)}, asked for {describe_origin(profile, label)}. "
        f"Refusals in all: {len(refusals):,}.",
        advice=[
            _BOUND_INPUTS,
            f"To serve it instead, the pool needs more than {format_size(live + size)}.",
        ],
        size=size,
        site=profile.site_of(label),
        request=request,
    )


def find_oversized_request(profile: Profile, requests: Requests) -> Finding | None:
    moment = last_peak_moment(profile)
    marks = requests.marks
    in_flight = (marks.begin < moment) & (marks.end >= moment)
    if requests.are_comparable and in_flight.any():
        return _among_requests(profile, requests, moment, np.flatnonzero(in_flight))
    if any(name.startswith(RUN_MARK) for name in profile.names_of(marks.where(in_flight))):
        return None  # one run's allocations are layers, not requests to compare
    return _among_allocations(profile, moment)


def _among_requests(
    profile: Profile, requests: Requests, moment: int, rows: Ints
) -> Finding | None:
    """Those in flight at the peak are compared with the upper quartile of all the others."""
    marks = requests.marks
    is_apart = (marks.end <= marks.begin[rows].min()) | (marks.begin >= marks.end[rows].max())
    # The pool's rise includes overlapping requests, so prefer what a request's own thread held.
    is_own = (requests.own > 0) & (
        _TIMES_THE_USUAL * requests.own.max() >= requests.added[rows].min()
    )
    others = is_apart | is_own
    others[rows] = False
    if others.sum() < 2:
        return None
    needs = np.where(is_own, requests.own, requests.added)[others]
    median, usual = np.percentile(needs, [50, 75], method="lower")
    least = max(_TIMES_THE_USUAL * usual, usual + _LEAST_EXCESS)
    shares = _shares(profile, marks.where(rows), moment, int(usual))
    large = rows[shares >= least]
    if not len(large):
        return None
    row = rows[np.lexsort([requests.added[rows], shares])[-1]]
    threads, firsts = np.unique(marks.thread[large], return_index=True)
    first = large[0] if len(threads) > 1 else row
    # Memory that stays live through all later requests is a model that was loaded: leave it out.
    floor = profile.live[marks.begin[first]]
    if marks.begin[-1] >= marks.end[row] and row < len(marks) - 2:
        floor = max(floor, profile.live[marks.end[row] : marks.begin[-1] + 1].min())
    added = min(int(profile.live[moment] - floor), int(shares[shares >= least][firsts].sum()))
    if added < least:
        return None
    # A large request's input or output may be live during a neighbour, so peaks near its own are
    # not counted as usual.
    peaks = requests.peak[others & (requests.peak < floor + added // 2)]
    comparison = f"the median request needed {format_size(median)}"
    begin = int(marks.begin[first])
    return _describe(profile, moment, begin, added, peaks, comparison, len(threads))


def _shares(profile: Profile, marks: Marks, moment: int, large: int) -> Ints:
    """For each overlapping request, the least that it must hold if it is the oversized one.

    Where blocks cannot be told apart by thread, as with coroutines or a runtime's own threads, each
    of the other requests is assumed to hold `large` bytes.
    """
    blocks = profile.blocks.live_at(moment)
    blocks = blocks.where(blocks.born > marks.begin.min())
    threads, places, counts = np.unique(marks.thread, return_inverse=True, return_counts=True)
    begins = np.full(len(threads), moment)
    np.minimum.at(begins, places, marks.begin)
    owners = np.searchsorted(threads, blocks.thread).clip(max=len(threads) - 1)
    is_owned = threads[owners] == blocks.thread
    sizes = blocks.size * (is_owned & (blocks.born > begins[owners]))
    own = np.bincount(owners, sizes, len(threads)).astype(np.int64) - (counts - 1) * large
    elsewhere = max(int(blocks.size[~is_owned].sum()) - (len(marks) - 1) * large, 0)
    shares = own.clip(0)
    shares[shares.argmax()] += elsewhere
    return np.asarray(shares[places])


def _among_allocations(profile: Profile, moment: int) -> Finding | None:
    """Without marks: one short burst far above the rest, in a program that was already at work."""
    blocks, live = profile.blocks, profile.live
    if not len(blocks):
        return None
    floor = int(live[blocks.born[len(blocks) // 2] - 1 : blocks.born[-1] + 1].min())
    added = int(live[moment]) - floor
    if added < 2 * _LEAST_EXCESS:
        return None
    high = first_and_last(live, lambda some: some > floor + added // _TIMES_THE_USUAL)
    loaded = first_and_last(live, lambda some: some >= floor)[0]
    warm, first, last = np.searchsorted(blocks.born, [loaded, *high])
    count = len(blocks) - warm
    finished_before = int((blocks.died[warm:first] < high[0]).sum())
    if last - first > count / 5 or finished_before < max(3, count / 20):
        return None
    at_peak = blocks.live_at(moment)
    at_peak = at_peak.where(at_peak.born >= high[0])
    _, threads = np.unique(at_peak.thread, return_inverse=True)
    if 2 * np.bincount(threads, at_peak.size).max(initial=0) <= at_peak.size.sum():
        return None  # several threads were at work at once
    usual = np.array([live[: high[0]].max(), live[high[-1] + 1 :].max(initial=0)])
    comparison = f"at no other time were more than {format_size(usual.max())} live"
    return _describe(profile, moment, int(high[0]) - 1, added, usual, comparison)


def _describe(
    profile: Profile,
    moment: int,
    begin: int,
    added: int,
    usual: Ints,
    comparison: str,
    count: int = 1,
) -> Finding | None:
    blocks = profile.blocks.live_at(moment)
    blocks = blocks.where(blocks.born > begin)
    if not len(blocks):
        return None
    largest = int(blocks.size.argmax())
    born, label = int(blocks.born[largest]), int(blocks.label[largest])
    request = describe_marks(profile, born, int(blocks.thread[largest]), int(profile.time[born]))
    subject = _subject(request, int(profile.time[moment]))
    subject += f" and {count - 1} more at the same time" * (count > 1)
    return Finding(
        kind=_KIND,
        title=_TITLE_OF_SEVERAL if count > 1 else _TITLE,
        summary=f"{subject} added {format_size(added)} and set the peak; {comparison}. The largest "
        f"block, {format_size(blocks.size[largest])}, was allocated "
        f"{describe_origin(profile, label)}.",
        advice=[
            _BOUND_INPUTS,
            "Under `inferpool run --memory SIZE`, large requests wait for each other, and one that "
            "cannot fit is split or refused. `inferpool report --fit SIZE` tries a size.",
        ],
        size=added,
        site=profile.site_of(label),
        request=request,
        usual_peak=int(usual.max(initial=0)) or None,
    )


def _subject(request: str | None, time: int) -> str:
    return f'"{request}"' if request else f"The work at {time / SECOND:.2f} s"
