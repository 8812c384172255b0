"""Where each tensor lies in a file of weights."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from inferpool.integrations.weights._errors import StoreError

# As in memory, since the order of a vectorized sum can depend on the address.
_ALIGNMENT = 64
# ONNX Runtime maps each tensor by itself, so it gets only the huge pages that lie wholly inside it.
_HUGE_PAGE = 2 << 20


class Span(NamedTuple):
    start: int
    size: int


def places(is_read: Mapping[Span, bool]) -> dict[Span, int]:
    """New starts. Large spans that runs read start a huge page, and others fill the gaps."""
    starts: dict[Span, int] = {}
    gaps: list[Span] = []
    end = 0
    for span in sorted(is_read, key=lambda span: (not is_read[span], -span.size, span.start)):
        size = span.size + -span.size % _ALIGNMENT
        if is_read[span] and size >= _HUGE_PAGE:
            gaps.append(Span(end, -end % _HUGE_PAGE))
            end += gaps[-1].size
        at = next((at for at, gap in enumerate(gaps) if gap.size >= size), None)
        if at is None:
            starts[span], end = end, end + size
        else:
            starts[span], gaps[at] = (
                gaps[at].start,
                Span(gaps[at].start + size, gaps[at].size - size),
            )
    return starts


def rearrange(weights: Path, is_read: Mapping[Span, bool]) -> dict[Span, int]:
    starts = places(is_read)
    with weights.open("rb") as old:
        weights.unlink()
        with weights.open("wb", buffering=0) as new:
            for (start, size), new_start in starts.items():
                new.seek(new_start)
                while size:
                    if not (copied := os.sendfile(new.fileno(), old.fileno(), start, size)):
                        raise StoreError("the weights were not written whole; the disk may be full")
                    start, size = start + copied, size - copied
    return starts
