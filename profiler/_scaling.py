"""How a request's need grows with its size, and what size fits in a limit."""

from __future__ import annotations

import math
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from inferpool.profiler._model import Profile
from inferpool.profiler._records import Ints
from inferpool.profiler._replay.steps import Floats
from inferpool.profiler._replay.turns import Work, measure_needs

# The need is constant + batch x (per_item + linear x length + quadratic x length^2).
TERMS = ("constant", "per_item", "linear", "quadratic")

_WORST_ERROR = 0.25
_GOOD_ERROR = 0.03
# A fit's error is relative to each need, but to no less than this share of the largest need.
_SMALL_NEED = 0.1
_MOST_ROWS = 6


class Sizes(NamedTuple):
    """The largest need of each size of one kind of request."""

    name: str
    is_shape: bool  # sizes are tensor shapes, or else numbers that the program gave
    needs: dict[tuple[float, ...], int]


def measure_sizes(profile: Profile, work: Work) -> list[Sizes]:
    has_size = np.array([bool(shape) for shape in work.shapes], bool)
    calls = work.calls.where(has_size[work.calls.shape]).outermost(profile.marks)
    marks = profile.marks.where(calls.row)
    calls, marks = calls.where(marks.finished), marks.where(marks.finished)
    needs = measure_needs(profile, marks)
    # A request that was refused never showed its need.
    refusals = np.sort(profile.refusals.thread << 38 | profile.refusals.moment)
    before = np.searchsorted(refusals, marks.thread << 38 | marks.begin)
    was_served = before == np.searchsorted(refusals, marks.thread << 38 | marks.end, side="right")
    calls, found = calls.where(was_served), {}
    columns = (calls.kind.tolist(), calls.shape.tolist(), needs[was_served].tolist())
    for kind, shape, need in zip(*columns, strict=True):
        if kind not in found:
            found[kind] = Sizes(work.kinds[kind], not work.is_explicit[kind], {})
        known = found[kind].needs
        known[work.shapes[shape]] = max(need, known.get(work.shapes[shape], 0))
    return list(found.values())


def describe_scaling(measured: list[Sizes], limit: int, baseline: int) -> dict[str, Any] | None:
    """A formula for the need of the kind of request that needs most, or None if none fits."""
    if not measured:
        return None
    name, is_shape, _ = max(measured, key=lambda sizes: max(sizes.needs.values()))
    needs: dict[tuple[float, ...], int] = {}
    for sizes in (each for each in measured if each[:2] == (name, is_shape)):
        needs |= {shape: max(need, needs.get(shape, 0)) for shape, need in sizes.needs.items()}
    largest = max(needs, key=needs.__getitem__)
    shapes = sorted((shape for shape in needs if len(shape) == len(largest)), key=needs.__getitem__)
    axes, need = np.array(shapes), np.array([needs[shape] for shape in shapes])
    varying = [axis for axis in range(is_shape, len(largest)) if np.ptp(axes[:, axis])]
    batch = axes[:, 0] if is_shape else np.ones(len(shapes))
    length = axes[:, varying].prod(axis=1)
    if not need[-1] or not (fit := _fit(batch, length, need)):
        return None
    factors, error = fit
    # Assume that the formula is too low by its whole error, so that the size given really fits.
    spare = (limit - baseline) / (1 + error) - factors[0]
    at_longest = int(length.argmax())
    per_item = float(_terms(np.ones(1), length[[at_longest]])[0, 1:] @ factors[1:])
    rows = np.unique(np.linspace(0, len(shapes) - 1, _MOST_ROWS).round().astype(int))
    return {
        "request": name,
        "by": "shape" if is_shape else "size",
        "length_axes": varying if is_shape else [],
        **{f"{term}_bytes": float(factor) for term, factor in zip(TERMS, factors, strict=True)},
        "error": error,
        "measured": [{"size": list(shapes[row]), "need_bytes": int(need[row])} for row in rows],
        "limit_bytes": limit,
        "standing_bytes": baseline,
        "fits": (
            [max(int(spare / per_item), 0), *shapes[at_longest][1:]]
            if is_shape
            else [_largest_size(factors, spare)]
        ),
    }


def _terms(batch: Floats, length: Floats) -> Floats:
    return np.stack([np.ones(len(batch)), batch, batch * length, batch * length**2], axis=1)


def _fit(batch: Floats, length: Floats, need: Ints) -> tuple[Floats, float] | None:
    """The fewest terms that explain the needs, none of them negative, and their worst error."""
    terms, scale = _terms(batch, length), np.maximum(need, _SMALL_NEED * need.max())
    # With one batch size, all of the need is taken to grow with the batch, which errs high.
    usable = [0, 1] if np.ptp(batch) else [1]
    usable += [2, 3] if np.ptp(length) else []
    best, least_error = None, _WORST_ERROR
    for count in range(1, min(len(usable), len(need) - 1) + 1):
        for chosen in map(list, combinations(usable, count)):
            scaled = terms[:, chosen] / scale[:, None]
            units = scaled.max(axis=0)
            found = np.linalg.lstsq(scaled / units, need / scale, rcond=None)[0] / units
            error = float(np.abs(scaled @ found - need / scale).max())
            grows = np.ptp(terms[:, chosen] @ found) > _SMALL_NEED * need.max()
            if grows and (found > 0).all() and error < least_error * 0.9:
                best, least_error = np.zeros(len(TERMS)), error
                best[chosen] = found
        if least_error < _GOOD_ERROR:
            break
    return None if best is None else (best, least_error)


def _largest_size(factors: Floats, spare: float) -> float:
    _, constant, linear, quadratic = factors
    spare = max(spare - constant, 0)
    size = 2 * spare / (linear + math.sqrt(linear**2 + 4 * quadratic * spare)) if spare else 0.0
    return float(math.floor(size) if size >= 10 else size)
