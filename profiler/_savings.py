"""Whether sharing weights or `--malloc` would help, and by how much."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._model import Profile
from inferpool.profiler._peak import Peak
from inferpool.profiler._verdicts.finding import MIB

MALLOC_TAG = "malloc"

_LEAST_SAVING = 32 * MIB
_LEAST_WEIGHT = 64 << 10
_SHAREABLE = ("onnxruntime", "torch")


class WorkerMemory(NamedTuple):
    """What one process holds that sharing or `--malloc` could save."""

    weights: Counter[int]  # how many long-lived blocks it has of each size
    libc_weights: int  # at most: ONNX Runtime keeps some of its weights in libc's heap
    libc_free: int
    libc_transient: int  # the most that libc's heap had in use only for a while


def find_worker_memory(profile: Profile, peak: Peak, work_begins: int | None) -> WorkerMemory:
    """`work_begins` is the moment at which the last model that it called was first called."""
    blocks = peak.blocks.where(peak.is_long_lived & (peak.blocks.size >= _LEAST_WEIGHT))
    if work_begins is not None:
        blocks = blocks.where(blocks.born <= work_begins)
    tags = {name: tag for tag, name in profile.tags.items()}
    is_shareable = np.isin(blocks.label & 0xFF, [tags.get(name, -1) for name in _SHAREABLE])
    weights = Counter(blocks.size[is_shareable].tolist())
    # Loading leaves free space in libc's heap that says nothing about serving, so skip it.
    surveys = profile.breakdowns.where(profile.breakdowns.moment >= (work_begins or 0))
    surveys = surveys.where(surveys.time >= profile.import_times.max(initial=0))
    if not len(surveys):
        return WorkerMemory(weights, 0, 0, 0)
    used, lasting = surveys.libc_used, np.minimum.accumulate(surveys.libc_used[::-1])[::-1]
    has_sessions = (blocks.label & 0xFF == tags.get("onnxruntime", -1)).any()
    libc_weights = int(np.median(used)) if has_sessions else 0
    if MALLOC_TAG in tags:
        return WorkerMemory(weights, libc_weights, 0, 0)
    transient = int((used - np.maximum(lasting, used[0])).max())
    return WorkerMemory(weights, libc_weights, int(surveys.libc_free.max()), transient)


def find_savings(together: list[WorkerMemory]) -> list[dict[str, Any]]:
    """The options that would save memory, given the processes that ran at the same time."""
    return [saving for saving in (_shared_weights(together), _malloc(together)) if saving]


def _shared_weights(together: list[WorkerMemory]) -> dict[str, Any] | None:
    """Blocks of one size in several workers are taken for copies of one weight."""
    loaders = [each for each in together if each.weights]
    all_copies: Counter[int] = Counter()
    one_copy: Counter[int] = Counter()
    for each in loaders:
        all_copies += each.weights
        one_copy |= each.weights
    least = sum(size * count for size, count in (all_copies - one_copy).items())
    in_libc = sorted(each.libc_weights for each in loaders)
    most = least + sum(in_libc[:-1])
    if not least or most < _LEAST_SAVING:
        return None
    amount = format_size(least) + (f" to {format_size(most)}" if most > least else "")
    return {
        "option": "INFERPOOL_SHARE_WEIGHTS=on",
        "least_bytes": least,
        "most_bytes": most,
        "summary": f"{len(loaders)} workers each hold what looks like the same weights. "
        f"One copy for all would save about {amount} once they have loaded.",
    }


def _malloc(together: list[WorkerMemory]) -> dict[str, Any] | None:
    free = sum(each.libc_free for each in together if each.libc_free >= _LEAST_SAVING)
    transient = sum(
        each.libc_transient for each in together if each.libc_transient >= _LEAST_SAVING
    )
    sentences = []
    if free:
        sentences.append(
            f"libc kept up to {format_size(free)} that had been freed. The pool would give back "
            "as much of that as was in blocks of 64 KiB or more."
        )
    if transient:
        sentences.append(
            f"{format_size(transient)} comes and goes in libc's heap, where no limit or profile "
            "sees it. The pool would count its large blocks."
        )
    if not sentences:
        return None
    return {
        "option": "inferpool run --malloc",
        "least_bytes": 0,
        "most_bytes": free,
        "summary": " ".join(sentences),
    }
