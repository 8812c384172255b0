"""How a request's need grows with its size, and what size fits in a limit."""

from __future__ import annotations

import math
from itertools import combinations
from typing import Any

import numpy as np

from inferpool.profiler._calls import CallKind
from inferpool.profiler._records import Ints
from inferpool.profiler._replay.demand import Demand
from inferpool.profiler._replay.steps import Floats

# The need is constant + batch x (per_item + linear x length + quadratic x length^2).
TERMS = ("constant", "per_item", "linear", "quadratic")

_WORST_ERROR = 0.25
_GOOD_ERROR = 0.03
# A fit's error is relative to each need, but to no less than this share of the largest need.
_SMALL_NEED = 0.1
_MOST_ROWS = 6
# The formula is given for models and requests whose largest need is this share of the pool's peak.
_LEAST_SHARE_OF_PEAK = 0.1
_MOST_KINDS = 8

# The largest need of each size. Sizes are tensor shapes, or else numbers that the program gave.
_Needs = dict[tuple[float, ...], int]


def describe_scalings(demands: list[Demand], limit: int, room: int) -> list[dict[str, Any]]:
    """For each model, neediest first. `room` is the part of `limit` that requests can have."""
    measured: dict[CallKind, _Needs] = {}
    for demand in demands:
        calls = demand.calls.where(demand.calls.was_served)
        columns = calls.kind.tolist(), calls.shape.tolist(), calls.need.tolist()
        for kind, number, need in zip(*columns, strict=True):
            if shape := demand.shapes[number]:
                needs = measured.setdefault(demand.kinds[kind], {})
                needs[shape] = max(need, needs.get(shape, 0))
    least = _LEAST_SHARE_OF_PEAK * max(each.live.peak for each in demands)
    neediest = sorted(measured.items(), key=lambda pair: -max(pair[1].values()))[:_MOST_KINDS]
    found = (
        _describe(kind, needs, limit, room)
        for kind, needs in neediest
        if max(needs.values()) >= least
    )
    return [scaling for scaling in found if scaling]


def _describe(kind: CallKind, needs: _Needs, limit: int, room: int) -> dict[str, Any] | None:
    """None if no formula explains the needs."""
    is_shape = not kind.is_explicit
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
    spare = room / (1 + error) - factors[0]
    at_longest = int(length.argmax())
    per_item = float(_terms(np.ones(1), length[[at_longest]])[0, 1:] @ factors[1:])
    longest = _longest(factors, spare, float(length.max()))
    rows = np.unique(np.linspace(0, len(shapes) - 1, _MOST_ROWS).round().astype(int))
    return {
        "request": kind.name,
        "model_bytes": kind.model_bytes or None,
        "by": "shape" if is_shape else "size",
        "length_axes": varying if is_shape else [],
        **{f"{term}_bytes": float(factor) for term, factor in zip(TERMS, factors, strict=True)},
        "error": error,
        "measured": [{"size": list(shapes[row]), "need_bytes": int(need[row])} for row in rows],
        "limit_bytes": limit,
        "standing_bytes": limit - room,
        "fits": (
            [max(int(spare / per_item), 0), *shapes[at_longest][1:]] if is_shape else [longest]
        ),
        "longest": longest if varying else None,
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


def _longest(factors: Floats, spare: float, longest_seen: float) -> float:
    """In a batch of one. Beyond the lengths seen, the need is taken to grow with the square.

    Attention's does, although short inputs may not show that.
    """
    _, constant, linear, quadratic = factors
    at_longest_seen = constant + linear * longest_seen + quadratic * longest_seen**2
    if spare > at_longest_seen:
        size = longest_seen * math.sqrt(spare / at_longest_seen)
    elif (spare := spare - constant) > 0:
        size = 2 * spare / (linear + math.sqrt(linear**2 + 4 * quadratic * spare))
    else:
        size = 0
    return float(math.floor(size) if size >= 10 else size)
