"""Operators that work on each element by itself."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from inferpool.integrations.splitting._proof.graph import DTYPES
from inferpool.integrations.splitting._proof.rules import Call, broadcast, broadcast_to, rule
from inferpool.integrations.splitting._proof.values import (
    MIXES,
    MOST_ELEMENTS,
    USES_BATCH_SIZE,
    Array,
    BlockedError,
    Terms,
    Value,
    require,
    terms_of,
)


def _divide(left: Array, right: Array) -> Array:
    return left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right


def _whole_power(base: Array, exponent: Array) -> Array:
    power = np.power(base.astype(float), exponent)
    if (power % 1).any() or (np.abs(power) >= 2**24).any():
        raise FloatingPointError("libraries round a power in different ways")
    return power.astype(base.dtype)


# What shapes are computed with. Each is exact or correctly rounded, as in the runtime.
_EXACT: dict[str, Callable[..., Array]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": _whole_power,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}


@rule(
    """Abs Acos Acosh And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mean
    Mish Not Or Pow Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt
    Sum Swish Tan Tanh ThresholdedRelu Xor""",
    "Gelu QuickGelu",
)
def _elementwise(call: Call) -> Value:
    return _evaluated(call, _EXACT.get(call.operator))


def _evaluated(call: Call, function: Callable[..., Array] | None) -> Value:
    result, contents = broadcast(*call.given), [value.known for value in call.given]
    if function is None or result.size > MOST_ELEMENTS or any(each is None for each in contents):
        return result
    if _may_be_rewritten(call.operator, contents):
        return result
    try:
        return result._replace(terms=Terms(np.asarray(function(*contents))))
    except (
        FloatingPointError
    ):  # what comes of an overflow, or of no number, is the runtime's affair
        return result


def _may_be_rewritten(operator: str, contents: list[Array]) -> bool:
    """Whether the runtime's optimizer may give another result than the operator does.

    It turns 1 / x * y into y / x, and drops an operand that is 0 or 1 in single precision.
    """
    numbers = [float(each.item()) if each.size == 1 else None for each in contents]
    gaps = (abs(number - neutral) for number in numbers if number for neutral in (0, 1))
    return (operator == "Div" and numbers[0] == 1) or any(0 < gap < 2**-23 for gap in gaps)


@rule("Mod")
def _mod(call: Call) -> Value:
    return _evaluated(call, np.fmod if call.get("fmod") else np.mod)


@rule("Add Sub Neg Mul Div Where Max Min Equal Greater GreaterOrEqual Less LessOrEqual", steps=True)
def _linear(call: Call) -> Value:
    operands = call.given
    result = _evaluated(call, _EXACT[call.operator])
    is_followed = result.size <= MOST_ELEMENTS and all(value.terms for value in operands)
    puts_size_in_rows = result.rows and any(v.has_step and not v.rows for v in operands)
    if result.terms is None and is_followed and not puts_size_in_rows:
        result = result._replace(terms=_linear_terms(call, result))
    if result.terms is None and any(value.has_step for value in operands):
        raise BlockedError(USES_BATCH_SIZE, layout=result)
    return result


def _linear_terms(call: Call, result: Value) -> Terms | None:
    """None if the result is not linear. It is computed in floats, which do not wrap around."""
    terms = [value.terms for value in call.given if value.terms]
    dtype = terms[-1].base.dtype
    if dtype.kind != "i" or len(terms) > 3:
        return None
    operands = [
        np.stack([np.broadcast_to(array, result.shape) for array in each.filled()]).astype(float)
        for each in terms
    ]
    ends = (0, call.batch - 1) if result.rows else (1, call.batch)
    first, last = operands[0], operands[-1]
    if not all(_fits(each, call.batch, dtype) for each in operands):
        return None
    match call.operator:
        case "Add":
            found = first + last
        case "Sub" if not last[2].any():
            found = first - last
        case "Neg":
            found = -first
        case "Mul" if not last[1:].any():
            found = first * last[0]
        case "Mul" if not first[1:].any():
            found = first[0] * last
        case "Div" if last[0].all() and not (
            last[1:].any() or first[2].any() or (first % last[0]).any()
        ):
            found = first / last[0]
        case "Where" if not first[1:].any():
            found = np.where(first[0], operands[1], last)
        case "Max" | "Min" if len(operands) == 2:
            order = np.greater_equal if call.operator == "Max" else np.less_equal
            if (is_first := _compare(order, first, last, ends)) is None:
                if (is_last := _compare(order, last, first, ends)) is None:
                    return None
                is_first = ~is_last
            found = np.where(is_first, first, last)
        case "Equal":
            below, above = (_compare(order, first, last, ends) for order in (np.less, np.greater))
            return None if below is None or above is None else Terms(~(below | above))
        case "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual":
            answer = _compare(_EXACT[call.operator], first, last, ends)
            return None if answer is None else Terms(answer)
        case _:
            return None
    if (found[2] < 0).any() or not _fits(found, call.batch, dtype):
        return None
    return terms_of(*found.astype(dtype))


def _compare(
    order: Callable[..., Array], left: Array, right: Array, ends: tuple[int, int]
) -> Array | None:
    """The answer, if it is the same at both ends of the range and thus all along it."""
    low, high = (order(left[0] + left[1] * end, right[0] + right[1] * end) for end in ends)
    return low if (low == high).all() and not (left[2].any() or right[2].any()) else None


def _fits(terms: Array, batch: int, dtype: Array) -> bool:
    base, step, spread = np.abs(np.asarray(terms, float))
    return bool((base + step * batch + spread <= min(np.iinfo(dtype).max, 2**52)).all())


@rule("Cast CastLike", steps=True)
def _cast(call: Call) -> Value:
    value, like = call[0], call.optional(1)
    dtype = like.terms.base.dtype if like and like.terms else DTYPES.get(call.get("to"))
    if value.terms and dtype:
        kinds = value.terms.base.dtype.kind + np.dtype(dtype).kind
        is_exact = kinds == "ii" and _fits(value.terms.filled(), call.batch, dtype)
        if is_exact or (value.known is not None and (np.abs(value.known) < 2**31).all()):
            return value._replace(terms=value.terms.map(lambda array: array.astype(dtype)))
        if value.known is not None and value.known.dtype == dtype:
            return value
    require(not value.has_step, USES_BATCH_SIZE)
    return value.unknown()


@rule(microsoft="BiasGelu FastGelu")
def _with_bias(call: Call) -> Value:
    """The bias is as long as the last axis, and is not broadcast along it."""
    require(not (call.optional(1) and call[0].has_rows_on(call[0].rank - 1)), MIXES)
    call.only_rows_in(0)
    return broadcast_to(call[0], *call.given[1:])


@rule("PRelu", "QLinearLeakyRelu QLinearSigmoid")
def _with_parameters(call: Call) -> Value:
    call.only_rows_in(0)
    return broadcast_to(call[0], *call.given[1:])


@rule("Clip")
def _clip(call: Call) -> Value:
    call.only_rows_in(0)
    return call[0].unknown()


@rule("Dropout")
def _dropout(call: Call) -> Value:
    call.only_rows_in(0)
    require(call.numbers(2) in (None, [False]), "draws random numbers")
    return call[0].unknown()


@rule(*["QuantizeLinear DequantizeLinear"] * 2)
def _quantize(call: Call) -> Value:
    call.only_rows_in(0)
    value = call[0]
    if value.rows:
        require(not call.get("block_size"), MIXES)
        if any(each.size != 1 for each in call.given[1:]):
            require(not value.has_rows_on(value.axis(call.get("axis", 1))), MIXES)
    return value.unknown()


@rule("DynamicQuantizeLinear")
def _quantize_dynamically(call: Call) -> list[Value]:
    require(not call[0].rows, "takes one scale from the whole batch")
    return [call[0].unknown(), Value(()), Value(())]


@rule(microsoft="QLinearAdd QLinearMul")
def _quantized_pair(call: Call) -> Value:
    call.only_rows_in(0, 3)
    return broadcast(call[0], call[3])


@rule(microsoft="QLinearWhere")
def _quantized_where(call: Call) -> Value:
    call.only_rows_in(0, 1, 4)
    return broadcast(call[0], call[1], call[4])
