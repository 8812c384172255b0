"""One model that a process has loaded several times."""

from __future__ import annotations

from inferpool._units import format_size
from inferpool.profiler._calls import models_at
from inferpool.profiler._model import Marks, Profile
from inferpool.profiler._startup import Startup
from inferpool.profiler._verdicts.finding import Finding, is_much_of_peak
from inferpool.profiler._verdicts.trend import moment_of, shutdown_time


def find_duplicate_models(profile: Profile, startup: Startup, notes: Marks) -> Finding | None:
    size = int(startup.weight_bytes * (1 - startup.distinct_share))
    kept = models_at(profile, notes, moment_of(profile, shutdown_time(profile)))
    _, copies = max(kept, key=lambda model: model[0] * (model[1] - 1), default=(0, 1))
    if copies < 2 or not is_much_of_peak(size, profile.process_peak):
        return None
    return Finding(
        kind="duplicate_model",
        title="One model loaded many times",
        summary=f"The process keeps {copies} copies of one model. One copy would take "
        f"{format_size(size)} less.",
        advice=[
            "Load it once and let all threads call it. ONNX Runtime's sessions allow that, and so "
            "do PyTorch's modules in eval mode.",
            "Or leave the program as it is, and set INFERPOOL_SHARE_WEIGHTS=on.",
        ],
        size=size,
    )
