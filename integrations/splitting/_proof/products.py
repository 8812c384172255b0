"""Matrix products. The batch axis may be any but the one that is summed over."""

from __future__ import annotations

from collections.abc import Hashable

from inferpool.integrations.splitting._proof.rules import Call, broadcast_to, combine, rule
from inferpool.integrations.splitting._proof.values import MIXES, UNSUPPORTED, Value, require


def _product(call: Call, right_at: int) -> Value:
    left, right = call[0], call[right_at]
    # With a vector on the right, the kernel ignores a Transpose that the optimizer folds into it.
    require(right.rank > 1 or not left.has_rows_on(left.rank - 2, left.rank - 1), UNSUPPORTED)

    def labels(value: Value, matrix: str, is_transposed: bool) -> list[Hashable]:
        if value.rank == 1:
            return ["k"]
        return [*range(2 - value.rank, 0), *(matrix[::-1] if is_transposed else matrix)]

    operands = [
        (left, labels(left, "ik", call.get("transA"))),
        (right, labels(right, "kj", call.get("transB"))),
    ]
    stack = range(2 - max(left.rank, right.rank), 0)
    return combine(operands, [*stack, *"i" * (left.rank > 1), *"j" * (right.rank > 1)])


@rule("MatMul", "FusedMatMul")
def _matmul(call: Call) -> Value:
    require(not (call.get("transBatchA") or call.get("transBatchB")), UNSUPPORTED)
    return _product(call, 1)


@rule("Gemm", "FusedGemm")
def _gemm(call: Call) -> Value:
    return broadcast_to(_product(call, 1), call.optional(2))


def _quantized_product(call: Call, right_at: int, single: list[int], columns: list[int]) -> Value:
    """The scales and zero points in `single` are one number. The others may vary by column."""
    for at in (*single, *columns):
        if value := call.optional(at):
            is_by_column = at in columns and value.rank == 1 and not call[right_at].rows
            require(not value.rows and (value.size == 1 or is_by_column), MIXES)
    return _product(call, right_at)


@rule("MatMulInteger")
def _integer_matmul(call: Call) -> Value:
    return _quantized_product(call, 1, [2], [3])


@rule("QLinearMatMul")
def _quantized_matmul(call: Call) -> Value:
    return _quantized_product(call, 3, [1, 2, 6, 7], [4, 5])


@rule(microsoft="QGemm")
def _quantized_gemm(call: Call) -> Value:
    return broadcast_to(_quantized_product(call, 3, [1, 2, 7, 8], [4, 5]), call.optional(6))


@rule(microsoft="MatMulNBits")
def _packed_matmul(call: Call) -> Value:
    call.only_rows_in(0)
    last = call[0].rank - 1
    require(not call[0].has_rows_on(last), MIXES)
    return call[0].resized(last, call.get("N"))


@rule("Einsum")
def _einsum(call: Call) -> Value:
    sources, arrow, result = call.get("equation").replace(" ", "").partition("->")
    require(arrow, UNSUPPORTED)

    def labels(letters: str, rank: int) -> list[Hashable]:
        before, dots, after = letters.partition("...")
        return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]

    pairs = zip(call.given, sources.split(","), strict=True)
    operands = [(value, labels(letters, value.rank)) for value, letters in pairs]
    dotted = max(sum(isinstance(label, int) for label in each) for _, each in operands)
    return combine(operands, labels(result, len(result) - 3 + dotted))
