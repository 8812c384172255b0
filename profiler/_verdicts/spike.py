"""A peak that no request's tensors explain: memory that the process took and then freed."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from inferpool._units import format_size
from inferpool.profiler._calls import size_of_model_loading
from inferpool.profiler._model import Marks, Profile
from inferpool.profiler._requests import describe_marks
from inferpool.profiler._startup import Startup
from inferpool.profiler._verdicts.finding import SECOND, Finding, is_much_of_peak
from inferpool.profiler._verdicts.outside import undroppable
from inferpool.profiler._verdicts.trend import shutdown_time

_LEAST_WORK_WITHOUT = 1 / 4


def find_spike(profile: Profile, startup: Startup, notes: Marks) -> Finding | None:
    samples = profile.samples
    if not len(samples):
        return None
    whole = undroppable(profile)
    top, begins = int(whole.argmax()), int(np.searchsorted(samples.time, startup.work_begins))
    if top < begins < len(samples):
        finding = _while_loading(int(whole[top] - whole[begins:].max()))
    else:
        outside = whole - samples.resident + samples.unwritten
        in_use = outside
        if len(surveys := profile.breakdowns):
            in_use = outside - surveys.libc_free[surveys.rows_at(samples.time)]
        ends = max(int(np.searchsorted(samples.time, shutdown_time(profile))), top + 1)
        usual = max(in_use[top:ends].min(), outside[min(begins, top) : top + 1].min())
        size = int(outside[top] - usual)
        if _share_of_work(profile, in_use <= usual + size // 8) < _LEAST_WORK_WITHOUT:
            return None  # the work itself gathers that memory
        # A model that replaces another has to lie beside it for a while, which is no fault.
        model = size_of_model_loading(profile, notes, int(samples.time[top]))
        finding = _while_loading(size - model) if model else _outside_the_pool(profile, top, size)
    return finding if is_much_of_peak(finding.size, int(samples.process[top])) else None


def _share_of_work(profile: Profile, is_chosen: NDArray[np.bool_]) -> float:
    """The share of the pool's events that came up to each chosen sample, since the one before."""
    events = np.diff(profile.samples.moment, prepend=0)
    return float(events[is_chosen].sum() / events.sum()) if events.any() else 1


def _while_loading(size: int) -> Finding:
    return Finding(
        kind="loading_peak",
        title="Peak while loading",
        summary=f"Loading took {format_size(max(size, 0))} more than the work did, so it decides "
        "the container's size.",
        advice=[
            "Map the weights instead of reading and copying them: safetensors, "
            "torch.load(mmap=True) with assign=True, or an ONNX model with external data.",
            "Load models one at a time, and drop each checkpoint before the next is read.",
        ],
        size=size,
    )


def _outside_the_pool(profile: Profile, row: int, size: int) -> Finding:
    time = int(profile.samples.time[row])
    request = describe_marks(profile, int(profile.samples.moment[row]), 0, time)
    during = f', during "{request}"' if request else ""
    return Finding(
        kind="outside_spike",
        title="Spike outside the pool",
        summary=f"At {time / SECOND:.2f} s{during}, {format_size(size)} outside the pool set the "
        "peak, and was freed later. No limit on the pool can hold such memory back.",
        advice=[
            "Tokenizers, decoders and parsers take memory in step with their input: bound its "
            "size, or hand it over in parts.",
            "`inferpool profile --malloc` shows the part that is in blocks of 64 KiB or more.",
        ],
        size=size,
        request=request,
    )
