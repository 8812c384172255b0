"""What a reader should know about one recording before trusting its report."""

from __future__ import annotations

import os

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._analysis import Analysis
from inferpool.profiler._peak import CLEARLY_HIGHER

_ENDING_NOTES = {
    "unfinished": "The process did not close its profile: it was killed (SIGKILL, as when out of "
    "memory) or left through a signal, _exit or exec. Every event up to then is here.",
    "recording": "The process is still running. This is the story so far.",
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
        notes.append(_ENDING_NOTES[profile.ending].format(error=error))
    if profile.ending == "unfinished" and not profile.marks.finished.all():
        names = profile.names_of(profile.marks.where(np.flatnonzero(~profile.marks.finished)[-5:]))
        notes.append("Under way at the end: " + ", ".join(f'"{name}"' for name in names) + ".")
    if peak.prior:
        notes.append(
            f"{format_size(peak.prior)} at the peak is in blocks older than the recording. "
            "They count as long-lived and are not listed."
        )
    if profile.process_peak > CLEARLY_HIGHER * max(
        peak.process, peak.long_lived + peak.activations
    ):
        notes.append(
            f"The process reached {format_size(profile.process_peak)} at another time than the "
            "peak below, in memory outside the pool. Loading a model often does that."
        )
    if any(finding.kind in ("tensor_leak", "outside_growth") for finding in analysis.findings):
        notes.append("Memory was still growing: the sizes to paste hold only once that is fixed.")
    return notes
