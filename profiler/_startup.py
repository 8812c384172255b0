"""What a process had loaded by the time it began to work: its imports and its weights."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from inferpool._mark_notes import MODEL_DEPTH
from inferpool.profiler._calls import Work, models_at
from inferpool.profiler._model import Blocks, Marks, Profile
from inferpool.profiler._peak import Peak
from inferpool.profiler._requests import Requests

_LEAST_WEIGHT = 64 << 10


class Startup(NamedTuple):
    work_begins: int  # a time
    # Up to this time it could have been a server's master, from which workers are forked. The
    # threads of an ONNX Runtime session do not survive a fork, so it is before the first of those.
    fork_time: int
    has_sessions: bool
    weights: Counter[int]  # how many blocks of each size its own models have
    weight_bytes: int  # with the part that ONNX Runtime keeps in libc's heap
    distinct_share: float  # the part of the weights that is left with one copy of each model


def find_startup(
    profile: Profile, requests: Requests, peak: Peak, work: Work, notes: Marks
) -> Startup:
    lasting = peak.blocks.where(peak.is_long_lived & (peak.blocks.size >= _LEAST_WEIGHT))
    loaded = int(profile.time[lasting.born.max(initial=0)])
    imported = _last_import_before(profile, profile.duration + 1)
    firsts = [*profile.marks.begin_time[work.calls.row[:1]]]
    if requests.are_comparable:
        firsts.append(requests.marks.begin_time[0])
    work_begins = int(min(firsts, default=max(loaded, imported)))

    # What is kept after every model has been called is results, not weights.
    first_calls = work.calls.row[np.unique(work.calls.kind, return_index=True)[1]]
    if len(first_calls):
        noted = notes.begin[(notes.depth == MODEL_DEPTH) & (notes.begin <= peak.moment)]
        latest = noted.max(initial=profile.marks.begin[first_calls].max())
        lasting = lasting.where(lasting.born <= latest)
    models = models_at(profile, notes, peak.moment)
    of_sessions = _of_runtime(profile, lasting, "onnxruntime")
    sizes = np.append(of_sessions.size, _of_runtime(profile, lasting, "torch").size)
    fork_time, in_libc = work_begins, 0
    if len(of_sessions):
        fork_time = _last_import_before(profile, int(profile.time[of_sessions.born[0]]))
        in_libc = _growth_of_libc(profile, fork_time, max(loaded, work_begins))
    in_all = sum(size * copies for size, copies in models)
    return Startup(
        work_begins=work_begins,
        fork_time=fork_time,
        has_sessions=bool(len(of_sessions)),
        weights=Counter(sizes.tolist()),
        weight_bytes=int(sizes.sum()) + in_libc,
        distinct_share=sum(size for size, _ in models) / in_all if in_all else 1,
    )


def _last_import_before(profile: Profile, time: int) -> int:
    return int(profile.import_times[profile.import_times < time].max(initial=0))


def _of_runtime(profile: Profile, blocks: Blocks, runtime: str) -> Blocks:
    tags = [tag for tag, name in profile.tags.items() if name == runtime]
    return blocks.where(np.isin(blocks.label & 0xFF, tags))


def _growth_of_libc(profile: Profile, since: int, until: int) -> int:
    """By the median of the surveys during the work after `until`, which no one request can sway."""
    surveys = profile.breakdowns
    if not len(surveys):
        return 0
    work_ends = profile.time[profile.blocks.born[-1]]
    before, first, last = surveys.rows_at(np.array([since, until, work_ends]))
    later = surveys.libc_used[min(first + 1, last) : last + 1]
    return max(int(np.median(later) - surveys.libc_used[before]), 0)
