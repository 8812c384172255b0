"""Operators that pick elements by index.

Exporters write `mask[rows, columns]` as a pick along the batch axis with the indices Range(batch).
That is sound if each row picks only from itself.
"""

from __future__ import annotations

import numpy as np

from inferpool.integrations.splitting._proof.rules import Call, rule
from inferpool.integrations.splitting._proof.values import (
    MIXES,
    UNSUPPORTED,
    USES_BATCH_SIZE,
    BlockedError,
    Terms,
    Value,
    require,
)


def _require_own_row(data: Value, indices: Value, terms: Terms | None) -> None:
    """`terms` are the indices along the batch axis of `data`."""
    if not (data.rows and indices.rows and terms):
        raise BlockedError(MIXES)
    row_size = data.shape[data.rows.axis]
    base, step, spread = terms.filled()
    is_inside = (base >= 0) & (base < row_size - spread)
    require(data.rows.outer == 1 and (step == row_size).all() and is_inside.all(), MIXES)


@rule("Gather", steps=True)
def _gather(call: Call) -> Value:
    data, indices = call[0], call[1]
    axis = data.axis(call.get("axis", 0))
    shape = (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])
    rows = indices.rows and indices.rows.at(axis + indices.rows.axis)
    if data.has_rows_on(axis):
        _require_own_row(data, indices, indices.terms)
        require(not data.has_step, USES_BATCH_SIZE)
        return Value(shape, rows)
    require(not indices.has_step, USES_BATCH_SIZE)
    if data.rows:
        require(not rows, MIXES)
        rows = data.rows.at(data.rows.axis + (indices.rank - 1) * (data.rows.axis > axis))
    if indices.known is None:
        require(not data.has_step, USES_BATCH_SIZE)
        return Value(shape, rows)
    return Value(shape, rows).filled_from(data, lambda array: array.take(indices.known, axis))


@rule("GatherND", steps=True)
def _gather_nd(call: Call) -> Value:
    data, indices, shared = call[0], call[1], call.get("batch_dims", 0)
    picked = range(shared, shared + indices.shape[-1])
    require(shared >= 0 and picked.stop <= data.rank, UNSUPPORTED)
    require(not data.has_step, USES_BATCH_SIZE)
    require(not indices.has_rows_on(indices.rank - 1), MIXES)
    shape = (*indices.shape[:-1], *data.shape[picked.stop :])
    if data.rows and data.rows.axis in picked and indices.terms and not shared:
        column = data.rows.axis
        _require_own_row(data, indices, indices.terms.map(lambda array: array[..., column]))
        require(not np.delete(indices.terms.filled()[1], column, -1).any(), USES_BATCH_SIZE)
        return Value(shape, indices.rows)
    require(not indices.has_step, USES_BATCH_SIZE)
    if shared:
        require(data.shape[:shared] == indices.shape[:shared], UNSUPPORTED)
        return Value(shape, call.batched({0: 0, 1: 0}))
    if not data.rows:
        return Value(shape, indices.rows)
    require(data.rows.axis >= picked.stop and not indices.rows, MIXES)
    return Value(shape, data.rows.at(data.rows.axis - data.rank + len(shape)))


@rule("GatherElements")
def _gather_elements(call: Call) -> Value:
    data, indices = call[0], call[1]
    axis = data.axis(call.get("axis", 0))
    require(not data.has_rows_on(axis), MIXES)
    if data.rows or not indices.has_rows_on(axis):
        batch_axis = data.rows.axis if data.rows else 0
        require(bool(data.rows) == bool(indices.rows), MIXES)
        call.batched({0: batch_axis, 1: batch_axis})
    return indices.unknown()


@rule("ScatterElements")
def _scatter_elements(call: Call) -> Value:
    data = call[0]
    require(not data.has_rows_on(data.axis(call.get("axis", 0))), MIXES)
    call.batched(dict.fromkeys(range(3), data.rows.axis if data.rows else 0))
    return data.unknown()


@rule("ScatterND")
def _scatter_nd(call: Call) -> Value:
    call.only_rows_in()
    return call[0].unknown()
