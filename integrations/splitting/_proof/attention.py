"""The fused operators of transformers. Forms with a cache of keys and values have no rule."""

from __future__ import annotations

from inferpool.integrations.splitting._proof.rules import Call, broadcast_to, rule
from inferpool.integrations.splitting._proof.values import MIXES, UNSUPPORTED, Rows, Value, require


def _batched(
    call: Call, own: list[int], shared: list[int], either: int | None = None
) -> Rows | None:
    """Inputs in `own` start with the batch axis. `either` does, or is the same for all rows."""
    allowed = [*own, *shared, either]
    require(all(at in allowed for at, value in enumerate(call.inputs) if value), UNSUPPORTED)
    if either is not None and (value := call.optional(either)) and value.rows:
        own = [*own, either]
    return call.batched(dict.fromkeys(own, 0))


def _scores(call: Call, rows: Rows | None, shape: tuple[int, ...], bias: Value | None) -> None:
    """`shape` is (batch, heads, queries, keys), to which the bias is broadcast."""
    scores = broadcast_to(Value(shape, rows), bias)
    call.scratch = scores.size + 3 * call[0].size


@rule(microsoft="Attention")
def _attention_with_weights(call: Call) -> Value:
    rows = _batched(call, [0, 3], [1, 2], either=5)
    batch, length, _ = call[0].shape
    _scores(call, rows, (batch, call.get("num_heads"), length, length), call.optional(5))
    hidden = (call.get("qkv_hidden_sizes") or [call[1].shape[1] // 3])[-1]
    return Value((batch, length, hidden), rows)


@rule(microsoft="MultiHeadAttention")
def _multi_head_attention(call: Call) -> Value:
    rows = _batched(call, [0, 1, 2, 4], [3], either=5)
    (batch, queries, _), (_, keys, hidden) = call[0].shape, call[2].shape
    _scores(call, rows, (batch, call.get("num_heads"), queries, keys), call.optional(5))
    return Value((batch, queries, hidden), rows)


@rule("Attention")
def _attention(call: Call) -> Value:
    rows = _batched(call, [0, 1, 2], [], either=3)
    if call[0].rank == 4:
        (batch, heads, queries, _), (_, _, keys, width) = call[0].shape, call[2].shape
        shape: tuple[int, ...] = batch, heads, queries, width
    else:
        (batch, queries, _), (_, keys, hidden) = call[0].shape, call[2].shape
        heads = call.get("q_num_heads")
        shape = batch, queries, hidden // call.get("kv_num_heads") * heads
    _scores(call, rows, (batch, heads, queries, keys), call.optional(3))
    return Value(shape, rows)


@rule("RotaryEmbedding")
def _rotary_embedding(call: Call) -> Value:
    own, shared = ([0, 3], [1, 2]) if call.optional(3) else ([0, 1, 2], [])
    return Value(call[0].shape, _batched(call, own, shared))


@rule(microsoft="RotaryEmbedding")
def _rotary_embedding_with_offset(call: Call) -> Value:
    """Its positions are one number for all rows, or a matrix with a row for each."""
    require(not call.get("is_packed_batching"), UNSUPPORTED)
    own, shared = ([0, 1], [2, 3]) if call[1].rank == 2 else ([0], [1, 2, 3])
    return Value(call[0].shape, _batched(call, own, shared))


@rule(microsoft="EmbedLayerNormalization")
def _embedding(call: Call) -> list[Value]:
    rows = _batched(call, [0, 1, 7], [2, 3, 4, 5, 6], either=8)
    batch, length = broadcast_to(call[0], call.optional(8)).shape
    embedded = Value((batch, length, call[2].shape[1]), rows)
    return [embedded, Value((batch,), rows), embedded]


@rule(microsoft="SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _skip_normalization(call: Call) -> list[Value | None]:
    """The runtime does not fill in the second and third outputs."""
    call.only_rows_in(0, 1)
    result = broadcast_to(call[0], call[1])
    require(not result.has_rows_on(result.rank - 1), MIXES)
    # The kernel repeats a smaller `skip` end to end, so it broadcasts along the first axis only.
    require(call[1].shape[-2:] == result.shape[-2:], UNSUPPORTED)
    require(call[1].rows or not result.rows or (result.rank == 3 and result.has_rows_on(0)), MIXES)
    return [result, None, None, result]
