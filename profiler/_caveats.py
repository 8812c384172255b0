"""What a reader should know about one recording before trusting its report."""

from __future__ import annotations

import os

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._analysis import Analysis
from inferpool.profiler._model import Profile
from inferpool.profiler._peak import CLEARLY_HIGHER
from inferpool.profiler._verdicts.finding import SECOND

_NEARLY_FULL = 0.8

_ENDING_NOTES = {
    "unfinished": "The process did not close its profile: it was killed, crashed or called exec. "
    "Every event up to then is here. {room}",
    "recording": "The process is still running. This report covers what has been recorded so far.",
    "size_cap": "The recording ended at its size cap, and the program went on unrecorded. "
    "Raise INFERPOOL_TRACE_LIMIT to see the rest.",
    "write_error": "The recording ended because its file could not be written ({error}), and the "
    "program went on unrecorded.",
    "truncated": "The file is truncated, and was read as far as it goes.",
    "damaged": "The file is damaged, and was read up to the damage.",
}


def find_caveats(analysis: Analysis) -> list[str]:
    profile, peak = analysis.profile, analysis.peak
    notes = []
    if profile.ending in _ENDING_NOTES:
        error = os.strerror(profile.header.error_number & 0xFFFF)
        notes.append(_ENDING_NOTES[profile.ending].format(error=error, room=_room(profile)))
    if profile.ending == "unfinished" and not profile.marks.finished.all():
        names = profile.names_of(profile.marks.where(np.flatnonzero(~profile.marks.finished)[-5:]))
        notes.append("Under way at the end: " + ", ".join(f'"{name}"' for name in names) + ".")
    if (start := int(profile.time[0])) >= SECOND:
        notes.append(
            f"This is a flight recording. Its events cover the last "
            f"{(profile.duration - start) / SECOND:,.1f} s, and before them it has a digest."
        )
    if peak.prior:
        notes.append(
            f"{format_size(peak.prior)} at the peak is in blocks older than the recording. "
            "They count as long-lived and are not listed."
        )
    if profile.peak_spilled:
        notes.append(
            f"Up to {format_size(profile.peak_spilled)} did not fit, and was spilled to disk. "
            "Those blocks count as live here."
        )
    is_explained = any(each.kind in ("loading_peak", "outside_spike") for each in analysis.findings)
    live = peak.long_lived + peak.activations
    earlier = int(profile.history.most_live.max(initial=0))
    if earlier > CLEARLY_HIGHER * profile.live.max():
        notes.append(f"Before its events begin, {format_size(earlier)} was live at once.")
    elif profile.process_peak > CLEARLY_HIGHER * max(peak.process, live) and not is_explained:
        notes.append(
            f"The process reached {format_size(profile.process_peak)} at another time than the "
            "peak below, in memory outside the pool. Loading a model often does that."
        )
    if any(finding.kind in ("tensor_leak", "outside_growth") for finding in analysis.findings):
        notes.append("Memory was still growing: the sizes to paste hold only once that is fixed.")
    return notes


def _room(profile: Profile) -> str:
    """Whether memory was short at the end.

    The last reading of the container may be a second old, so the growth since then is added.
    """
    if (room := profile.last_room) is None:
        return "The kernel kills in this way when it is out of memory."
    sizes = profile.samples.process[max(np.searchsorted(profile.samples.time, room.time) - 1, 0) :]
    live = profile.live[max(np.searchsorted(profile.time, room.time) - 1, 0) :]
    used = room.used + max(int(each[-1] - each[0]) for each in (sizes, live) if len(each))
    figures = f"{format_size(min(used, room.limit))} of {format_size(room.limit)} was in use"
    if used < _NEARLY_FULL * room.limit:
        return f"Memory was not short: {figures}."
    return (
        f"It probably ran out of memory: {figures}. With INFERPOOL_LIMIT=auto, an allocation "
        "that does not fit raises an exception instead."
    )
