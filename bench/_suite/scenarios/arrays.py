"""Scenarios on plain arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy
from numpy.random import default_rng
from numpy.typing import NDArray

import inferpool
from inferpool.bench._suite.scenario import Scenario, Setup, Workload
from inferpool.bench._suite.scenarios.inputs import floats

_720P, _1080P, _1440P, _4K = ((720, 1280, 3), (1080, 1920, 3), (1440, 2560, 3), (2160, 3840, 3))
_ROWS = (1024, 1024)  # 4 MiB of float32
_APPENDS = 256


def _frames(setup: Setup) -> Workload:
    pixels = default_rng(0).integers(0, 256, math.prod(_4K), numpy.uint8)
    mean = numpy.array([0.485, 0.456, 0.406], numpy.float32)
    deviation = numpy.array([0.229, 0.224, 0.225], numpy.float32)

    def preprocess(frame: NDArray[Any]) -> NDArray[Any]:
        image = (frame.astype(numpy.float32) / 255 - mean) / deviation
        return numpy.ascontiguousarray(numpy.clip(image, -2, 2).transpose(2, 0, 1))

    shapes = [_1080P, _720P, _4K, _1440P, _1080P, _4K] * 4
    return Workload(shapes, _720P, lambda s: pixels[: math.prod(s)].reshape(s), preprocess)


class _DoublingTable:
    """How an array is grown without the pool: copied into one twice its size when full."""

    def __init__(self) -> None:
        self._array = numpy.empty(_ROWS, numpy.float32)
        self._length = 0

    def append(self, rows: NDArray[Any]) -> None:
        end = self._length + len(rows)
        if end > len(self._array):
            larger = numpy.empty((2 * len(self._array), _ROWS[1]), numpy.float32)
            larger[: self._length] = self._array[: self._length]
            self._array = larger
        self._array[self._length : end] = rows
        self._length = end

    def numpy(self) -> NDArray[Any]:
        return self._array[: self._length]


def _grow(setup: Setup) -> Workload:
    rows = floats(_ROWS)
    table: Any = None

    def mark_rows(number: int) -> int:
        rows[:, 0] = number
        return number

    def append(number: int) -> Any:
        nonlocal table
        if table is None or number == 1:
            pooled = setup.pooled
            table = inferpool.default_pool().empty((0, _ROWS[1])) if pooled else _DoublingTable()
        table.append(rows)
        whole = table.numpy()
        if number < _APPENDS:
            return whole[-1]
        table = None
        return whole

    return Workload(range(1, _APPENDS + 1), _APPENDS, mark_rows, append)


SCENARIOS = (
    Scenario("frames", "NumPy; normalise, clip and transpose 720p to 4K frames", "numpy", _frames),
    Scenario(
        "grow",
        "a table grows to 1 GiB in 4 MiB steps: Tensor.append on the pool, else NumPy doubling",
        "tensor",
        _grow,
    ),
)
