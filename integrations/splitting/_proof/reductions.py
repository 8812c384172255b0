"""Operators that work along some axes. None of those may be the batch's."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from inferpool.integrations.splitting._proof.rules import Call, broadcast_to, rule
from inferpool.integrations.splitting._proof.values import (
    MIXES,
    MOST_ELEMENTS,
    UNSUPPORTED,
    USES_BATCH_SIZE,
    Value,
    require,
    terms_of,
)


def _along(call: Call, axes: Iterable[int]) -> Value:
    call.only_rows_in(0)
    require(not call[0].has_rows_on(*map(call[0].axis, axes)), MIXES)
    return call[0].unknown()


def _from(call: Call, axis: int) -> range:
    return range(call[0].axis(axis), call[0].rank)


def _reduced(call: Call, axes: list[int]) -> Value:
    value = _along(call, axes)
    gone = set(map(value.axis, axes))
    kept = [axis for axis in range(value.rank) if axis not in gone or call.get("keepdims", 1)]
    shape = tuple(1 if axis in gone else value.shape[axis] for axis in kept)
    return Value(shape, value.rows and value.rows.at(kept.index(value.rows.axis)))


@rule(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum
    ReduceSumSquare"""
)
def _reduce(call: Call) -> Value:
    require(call.get("keepdims", 1) in (0, 1), UNSUPPORTED)
    axes = call.numbers(1, "axes")
    if not axes and call.get("noop_with_empty_axes") == 1:
        return call[0].unknown()
    return _reduced(call, axes or list(range(call[0].rank)))


@rule("ReduceProd", steps=True)
def _product(call: Call) -> Value:
    """Exporters count a tensor's elements in this way."""
    value, result = call[0], _reduce(call)
    assert isinstance(result, Value)
    terms = value.terms
    is_shape = terms and terms.base.dtype == "i8" and terms.spread is None and not value.rows
    if not (is_shape and result.size == 1):
        require(not value.has_step, USES_BATCH_SIZE)
        return result
    sizes = call.sizes(0)
    growing = [base for base, step in sizes if step]
    require(growing in ([], [0]), USES_BATCH_SIZE)
    count = np.full(result.shape, math.prod(base + step for base, step in sizes), "i8")
    require(abs(count.item()) * call.batch < 2**53, UNSUPPORTED)  # the runtime multiplies doubles
    return result._replace(terms=terms_of(count * 0, count) if growing else terms_of(count))


@rule("ArgMax ArgMin")
def _position(call: Call) -> Value:
    """Its range is followed, since CLIP picks a token from each row by it."""
    require(call.get("keepdims", 1) in (0, 1), UNSUPPORTED)
    axis = call.get("axis", 0)
    result = _reduced(call, [axis])
    if result.size > MOST_ELEMENTS:
        return result
    first = np.zeros(result.shape, "i8")
    return result._replace(terms=terms_of(first, None, first + call[0].shape[axis] - 1))


@rule("Softmax LogSoftmax Hardmax", "QLinearSoftmax")
def _softmax(call: Call) -> Value:
    if call.get("opset", call.opset) >= 13:
        return _along(call, [call.get("axis", -1)])
    default = -1 if "opset" in call.attributes else 1
    return _along(call, _from(call, call.get("axis", default)))


@rule("LpNormalization")
def _normalize(call: Call) -> Value:
    return _along(call, [call.get("axis", -1)])


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def _layer_normalization(call: Call) -> Value:
    axes = _from(call, call.get("axis", -1))
    width = math.prod(call[0].shape[axes.start :])
    require(all(each.size in (1, width) for each in call.given[1:]), UNSUPPORTED)
    return broadcast_to(_along(call, axes), *call.given[1:])


@rule("CumSum")
def _cumulative_sum(call: Call) -> Value:
    return _along(call, call.numbers(1) or range(call[0].rank))


@rule("Trilu")
def _triangle(call: Call) -> Value:
    return _along(call, [-2, -1])


@rule("TopK")
def _top(call: Call) -> list[Value]:
    require(call.get("sorted", 1) == 1, UNSUPPORTED)
    axis = call[0].axis(call.get("axis", -1))
    (count,) = call.numbers(1) or [call.get("k")]
    return [_along(call, [axis]).resized(axis, count)] * 2
