"""Operators that read a shape, make a tensor from one, or move elements without changing them."""

from __future__ import annotations

import math

import numpy as np

from inferpool.integrations.splitting._proof.rules import Call, broadcast, rule, shaped
from inferpool.integrations.splitting._proof.values import (
    MIXES,
    MOST_ELEMENTS,
    UNSUPPORTED,
    USES_BATCH_SIZE,
    Rows,
    Shape,
    Terms,
    Value,
    axis_in,
    constant,
    require,
    terms_of,
)


@rule("Identity", steps=True)
def _identity(call: Call) -> Value:
    return call[0]


@rule("Constant")
def _constant(call: Call) -> Value:
    """The runtime goes by the attribute's type, whatever its name."""
    (contents,) = call.attributes.values()
    if isinstance(contents, Value):
        return contents
    require(not isinstance(contents, str | tuple), UNSUPPORTED)
    return constant(contents, "i8" if isinstance(contents, int | list) else "f4")


def _sizes_of(value: Value) -> list[tuple[int, int]]:
    return [(0, d) if value.has_rows_on(axis) else (d, 0) for axis, d in enumerate(value.shape)]


@rule("Shape", steps=True)
def _shape(call: Call) -> Value:
    sizes = _sizes_of(call[0])[call.get("start") : call.get("end")]
    return Value((len(sizes),), None, terms_of(*np.array(sizes, "i8").reshape(-1, 2).T))


@rule("Size", steps=True)
def _size(call: Call) -> Value:
    size = call[0].size
    return Value((), None, terms_of(*np.array((0, size) if call[0].rows else (size, 0), "i8")))


@rule("ConstantOfShape", steps=True)
def _constant_of_shape(call: Call) -> Value:
    result, element = call.shape(0), call.get("value", constant(0, "f4"))
    return result.filled_from(
        element, lambda array: np.broadcast_to(array.item(), result.shape).astype(array.dtype)
    )


@rule("Range", steps=True)
def _range(call: Call) -> Value:
    start, delta = (call.numbers(0) or [])[0], (call.numbers(2) or [])[0]
    ((limit, step),) = call.sizes(1)
    require(all(float(each).is_integer() for each in (start, limit, delta)), UNSUPPORTED)
    first = np.asarray(call[0].known)
    require(first.dtype.kind == "i" or max(abs(start), abs(limit)) < 2**24, UNSUPPORTED)
    require(not step or (limit == start and step % delta == 0), USES_BATCH_SIZE)
    count = len(range(int(start), int(limit + step), int(delta)))
    if count > MOST_ELEMENTS:
        require(not step, USES_BATCH_SIZE)
        return Value((count,))
    base = (start + delta * np.arange(count)).astype(first.dtype)
    return Value((count,), Rows(0) if step else None, terms_of(base, np.full_like(base, step)))


def _reshaped(value: Value, shape: Shape, axis: int | None) -> Value:
    """`axis` is the new one that grows with the batch. Each row must keep its own elements."""
    require(math.prod(shape) == value.size and (axis is None) == (value.rows is None), MIXES)
    rows = None
    if value.rows and axis is not None:
        before = math.prod(value.shape[: value.rows.axis]) * value.rows.outer
        outer, rest = divmod(before, math.prod(shape[:axis]))
        require(not rest and shape[axis] % outer == 0, MIXES)
        rows = Rows(axis, outer)
    return Value(shape, rows).filled_from(value, lambda array: array.reshape(shape))


@rule("Reshape", steps=True)
def _reshape(call: Call) -> Value:
    value, sizes = call[0], call.sizes(1)
    if not call.get("allowzero"):
        old = _sizes_of(value)
        sizes = [old[axis] if size == (0, 0) else size for axis, size in enumerate(sizes)]
    if (-1, 0) in sizes:
        left = value.size // -math.prod(base + step for base, step in sizes)
        grows = value.rows and not any(step for _, step in sizes)
        sizes[sizes.index((-1, 0))] = (0, left) if grows else (left, 0)
    result = shaped(sizes)
    return _reshaped(value, result.shape, result.rows.axis if result.rows else None)


@rule("Flatten", steps=True)
def _flatten(call: Call) -> Value:
    value, cut = call[0], call.get("axis", 1)
    cut = cut if cut == value.rank else value.axis(cut)
    shape = math.prod(value.shape[:cut]), math.prod(value.shape[cut:])
    return _reshaped(value, shape, int(value.rows.axis >= cut) if value.rows else None)


@rule("Squeeze", steps=True)
def _squeeze(call: Call) -> Value:
    value, axes = call[0], call.numbers(1, "axes")
    require(axes != [], UNSUPPORTED)  # versions differ on whether that means none or all
    gone = [value.axis(a) for a in axes or ()] or [a for a, d in enumerate(value.shape) if d == 1]
    require(not value.has_rows_on(*gone), "drops the batch axis if there is one row")
    kept = [axis for axis in range(value.rank) if axis not in gone]
    shape = tuple(value.shape[axis] for axis in kept)
    return _reshaped(value, shape, kept.index(value.rows.axis) if value.rows else None)


@rule("Unsqueeze", steps=True)
def _unsqueeze(call: Call) -> Value:
    value, axes = call[0], call.numbers(1, "axes") or []
    rank = value.rank + len(axes)
    kept = sorted(set(range(rank)) - {axis_in(rank, axis) for axis in axes})
    sizes = dict(zip(kept, value.shape, strict=True))
    shape = tuple(sizes.get(axis, 1) for axis in range(rank))
    return _reshaped(value, shape, kept[value.rows.axis] if value.rows else None)


@rule("Transpose", steps=True)
def _transpose(call: Call) -> Value:
    value = call[0]
    order = call.get("perm", range(value.rank)[::-1])
    require(sorted(order) == list(range(value.rank)), UNSUPPORTED)
    rows = value.rows and value.rows.at(order.index(value.rows.axis))
    result = Value(tuple(value.shape[axis] for axis in order), rows)
    return result.filled_from(value, lambda array: array.transpose(order))


@rule("Expand", steps=True)
def _expand(call: Call) -> Value:
    value, target = call[0], call.shape(1)
    if value.rows and target.rows:  # a shape does not say where in its axis the batch lies
        target = Value(target.shape, value.rows.at(target.rows.axis))
    result = broadcast(value, target)
    return result.filled_from(value, lambda array: np.broadcast_to(array, result.shape))


@rule("Tile", steps=True)
def _tile(call: Call) -> Value:
    value, repeats = call[0], call.shape(1)
    require(not (value.rows and repeats.rows), MIXES)
    shape = tuple(size * times for size, times in zip(value.shape, repeats.shape, strict=True))
    rows = repeats.rows
    if value.rows:
        rows = Rows(value.rows.axis, value.rows.outer * repeats.shape[value.rows.axis])
    return Value(shape, rows).filled_from(value, lambda array: np.tile(array, repeats.shape))


@rule("Concat", steps=True)
def _concat(call: Call) -> Value:
    return _concatenated(call.given, call.get("axis"))


@rule(microsoft="QLinearConcat")
def _quantized_concat(call: Call) -> Value:
    call.only_rows_in(*range(2, len(call.inputs), 3))
    return _concatenated(call.given[2::3], call.get("axis")).unknown()


def _concatenated(parts: list[Value], axis: int) -> Value:
    axis = parts[0].axis(axis)
    require(len({part.resized(axis, 0) for part in parts}) == 1, MIXES)
    require(not parts[0].has_rows_on(axis), MIXES)
    result = parts[0].resized(axis, sum(part.shape[axis] for part in parts))
    terms = [part.terms for part in parts if part.terms]
    if len(terms) < len(parts) or result.size > MOST_ELEMENTS:
        require(not any(part.has_step for part in parts), USES_BATCH_SIZE)
        return result
    columns = zip(*map(Terms.filled, terms), strict=True)
    return result._replace(terms=terms_of(*(np.concatenate(each, axis) for each in columns)))


@rule("Split", steps=True)
def _split(call: Call) -> list[Value]:
    value = call[0]
    axis = value.axis(call.get("axis", 0))
    require(not value.has_rows_on(axis), MIXES)
    total, count = value.shape[axis], call.output_count
    each = -(-total // count)
    sizes = call.numbers(1, "split") or [*[each] * (count - 1), total - each * (count - 1)]
    require(sum(sizes) == total and len(sizes) == call.get("num_outputs", count), UNSUPPORTED)
    require(min(sizes) >= 0, UNSUPPORTED)
    ends = np.cumsum(sizes).tolist()
    return [_taken(value, axis, range(end - n, end)) for n, end in zip(sizes, ends, strict=True)]


def _taken(value: Value, axis: int, indices: range) -> Value:
    result = value.resized(axis, len(indices))
    return result.filled_from(value, lambda array: array.take(np.array(indices, int), axis))


@rule("Slice", steps=True)
def _slice(call: Call) -> Value:
    value, starts = call[0], call.numbers(1, "starts") or []
    ends = call.sizes(2) if call.optional(2) else [(end, 0) for end in call.get("ends")]
    axes = [value.axis(axis) for axis in call.numbers(3, "axes") or range(len(starts))]
    require(len(set(axes)) == len(axes), UNSUPPORTED)
    strides = call.numbers(4) or [1] * len(axes)
    for axis, start, (end, step), stride in zip(axes, starts, ends, strides, strict=True):
        size = value.shape[axis]
        if value.has_rows_on(axis):
            reaches_end = all(end + step * n >= size * n for n in (1, call.batch))
            require(start == 0 and stride == 1 and reaches_end, MIXES)
            continue
        require(not step, USES_BATCH_SIZE)
        # Going backward, the runtime and Python differ on a start or an end outside the axis.
        require(stride > 0 or (start >= -size and end < size), UNSUPPORTED)
        require(end != 2**31 - 1 or size <= end, UNSUPPORTED)
        value = _taken(value, axis, range(size)[start:end:stride])
    return value


@rule("Pad")
def _pad(call: Call) -> Value:
    call.only_rows_in(0)
    value, pads = call[0].unknown(), call.numbers(1, "pads") or []
    axes = [value.axis(axis) for axis in call.numbers(3) or range(value.rank)]
    require(len(set(axes)) == len(axes), UNSUPPORTED)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        require(not (value.has_rows_on(axis) and (before or after)), MIXES)
        value = value.resized(axis, value.shape[axis] + before + after)
    return value


@rule("DepthToSpace SpaceToDepth")
def _shuffle_pixels(call: Call) -> Value:
    (batch, channels, height, width), block = call[0].shape, call.get("blocksize")
    if call.operator == "DepthToSpace":
        shape = batch, channels // block**2, height * block, width * block
    else:
        shape = batch, channels * block**2, height // block, width // block
    return Value(shape, call.batched({0: 0}))
