"""A two-layer GELU network on oneDNN, forward and backward."""

from __future__ import annotations

from typing import Any

import numpy
from numpy.typing import NDArray

import inferpool
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.scenario import Scenario, Setup, Workload
from inferpool.bench._suite.scenarios.inputs import floats

_WIDTH = 256
_HIDDEN = 1024
_ALIGNMENT = 64


class _OpsOnNumpy:
    """The primitives of `inferpool.integrations.onednn`, writing into new NumPy arrays."""

    def __init__(self) -> None:
        from inferpool.integrations.onednn import _call, _inputs, _plans

        self._execute, self._form, self._plans = _call.execute, _inputs.Form, _plans

    def _run(self, op: str, inputs: tuple[Any, ...], *options: object) -> Any:
        forms = (None if each is None else self._form("float32", each.shape) for each in inputs)
        plan = getattr(self._plans, op)(*forms, *options)
        size = plan.nbytes
        # Aligned like the pool's blocks, which oneDNN's speed depends on.
        block = numpy.empty(size + _ALIGNMENT, numpy.uint8)
        out = block[-block.ctypes.data % _ALIGNMENT :][:size].view(plan.dtype)
        padded = (out, *inputs, None, None)[:4]
        addresses = [0 if array is None else array.ctypes.data for array in padded]
        self._execute(plan, inferpool.default_pool(), 1, addresses)
        return out.reshape(plan.shape)

    def matmul(self, a: Any, b: Any, bias: Any = None, activation: str | None = None) -> Any:
        return self._run("matmul", (a, b, bias), self._plans.epilogue_of(activation))

    def reorder(self, x: Any, from_layout: str, to_layout: str) -> Any:
        return self._run("reorder", (x,), from_layout, to_layout, None)

    def gelu_backward(self, x: Any, gradient: Any) -> Any:
        return self._run("gelu_backward", (x, gradient))

    def bias_gradient(self, gradient: Any) -> Any:
        return self._run("bias_gradient", (None, gradient))


def _load(setup: Setup) -> Workload:
    from inferpool.integrations import onednn

    ops: Any = onednn if setup.pooled else _OpsOnNumpy()
    w1, b1, w2, b2 = (
        (floats(shape) - 0.5) / 8
        for shape in ((_WIDTH, _HIDDEN), (_HIDDEN,), (_HIDDEN, _WIDTH), (_WIDTH,))
    )

    def transposed(matrix: Any) -> Any:
        return ops.reorder(matrix, "ab", "ba")

    def step(x: NDArray[Any]) -> list[NDArray[Any]]:
        before_gelu = ops.matmul(x, w1, b1)
        hidden = ops.matmul(x, w1, b1, "gelu")
        y = ops.matmul(hidden, w2, b2)  # also the gradient of the loss, half its square
        at_hidden = ops.gelu_backward(before_gelu, ops.matmul(y, transposed(w2)))
        gradients = (
            ops.matmul(transposed(x), at_hidden),
            ops.bias_gradient(at_hidden),
            ops.matmul(transposed(hidden), y),
            ops.bias_gradient(y),
        )
        return [numpy.asarray(gradient) for gradient in gradients]

    shapes = [(rows, _WIDTH) for rows in (1024, 4096, 256, 16384, 2048, 8192, 512)] * 2
    return Workload(shapes, (16, _WIDTH), floats, step)


def _check_library(scratch: object) -> None:
    from inferpool.integrations.onednn._library import library

    try:
        library()
    except inferpool.HookError as error:
        raise BenchError(str(error)) from error


SCENARIOS = (
    Scenario(
        "onednn",
        "oneDNN, a two-layer GELU network forward and backward; batch 256-16384",
        "tensor",
        _load,
        _check_library,
    ),
)
