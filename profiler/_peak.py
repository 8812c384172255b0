"""The moment of most memory, and what that memory was."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inferpool.profiler._model import NEVER, Blocks, Profile
from inferpool.profiler._requests import Requests

# The report explains the moment of most live bytes, unless the process's RSS later went higher by
# this factor. An earlier spike is usually a model loading, and gets a note instead.
CLEARLY_HIGHER = 1.1


@dataclass(frozen=True)
class Peak:
    moment: int
    time: int
    process: int
    blocks: Blocks
    is_long_lived: NDArray[np.bool_]
    prior: int  # live in blocks that are older than the recording
    long_lived: int
    activations: int
    cache: int
    outside: int


def find_peak(profile: Profile, requests: Requests) -> Peak:
    moment, time, resident, process = _locate(profile)
    live = int(profile.live[moment])
    blocks = profile.blocks.live_at(moment)
    is_long_lived = _are_long_lived(profile, requests, blocks)
    activations = int(blocks.size[~is_long_lived].sum())
    samples = profile.samples
    row = max(int(np.searchsorted(samples.time, time, side="right")) - 1, 0)
    # The process less the pool is too little where the pool has blocks that were never written.
    least_outside = int(samples.outside[row]) if len(samples) else 0
    return Peak(
        moment=moment,
        time=time,
        process=process,
        blocks=blocks,
        is_long_lived=is_long_lived,
        prior=live - int(blocks.size.sum()),
        long_lived=live - activations,
        activations=activations,
        cache=max(resident - live, 0),
        outside=max(process - max(resident, live), least_outside),
    )


def last_peak_moment(profile: Profile) -> int:
    """The moment of most live bytes. Of equal peaks it is the last, when the program is warm."""
    return int(np.flatnonzero(profile.live == profile.live.max())[-1])


def _locate(profile: Profile) -> tuple[int, int, int, int]:
    samples = profile.samples
    moment = last_peak_moment(profile)
    if not len(samples):
        return moment, int(profile.time[moment]), 0, 0
    row = max(int(np.searchsorted(samples.moment, moment, side="right")) - 1, 0)
    time = max(int(profile.time[moment]), int(samples.time[row]))
    resident = max(int(samples.resident[row]), int(profile.live[moment]))
    # The pool counts a new block before its pages are written, which makes RSS minus pool too low.
    # Take the highest value among the neighbouring samples.
    near = samples.where(np.arange(max(row - 1, 0), min(row + 2, len(samples))))
    process = resident + max(int((near.process - near.resident).max()), 0)
    highest = int(samples.process.argmax())
    if highest > row and samples.process[highest] > CLEARLY_HIGHER * process:
        moment, time = int(samples.moment[highest]), int(samples.time[highest])
        return moment, time, int(samples.resident[highest]), int(samples.process[highest])
    if samples.moment[-1] > moment:
        process = min(process, profile.process_peak)
    return moment, time, resident, process


def _are_long_lived(profile: Profile, requests: Requests, blocks: Blocks) -> NDArray[np.bool_]:
    """Which blocks are weights and the like, not activations.

    Such a block outlives any request, and is live through most of the program's allocations or from
    before its last work to the end.
    """
    births = profile.blocks.born
    if not len(blocks):
        return np.zeros(0, bool)
    allocations_during = np.searchsorted(births, blocks.died) - np.searchsorted(births, blocks.born)
    last_work = births[len(births) * 19 // 20] - 1
    within_request = np.zeros(len(blocks), bool)
    if len(requests):
        marks = requests.marks
        last_work = marks.begin[marks.end >= births[-1]].min(initial=marks.begin[-1])
        latest = np.searchsorted(marks.begin, blocks.born) - 1
        reach = np.maximum.accumulate(marks.end)[latest]
        if requests.are_comparable:
            # A request's locals are freed just after its mark ends, before the next one begins.
            reach = np.append(marks.begin, NEVER - 1)[np.searchsorted(marks.begin, reach)]
        within_request = (latest >= 0) & (blocks.died <= reach)
    stays = (blocks.died > births[-1]) & (blocks.born <= last_work)
    long_lived: NDArray[np.bool_] = (
        (2 * allocations_during > len(births)) | stays
    ) & ~within_request
    return long_lived
