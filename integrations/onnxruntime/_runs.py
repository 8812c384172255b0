"""Letting the profiler see each synchronous run, with the shapes of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

Shapes = dict[str, tuple[int, ...]]
Observer = Callable[[Shapes], AbstractContextManager[object]]

current_observer: Observer | None = None


def observe_runs(observer: Observer | None) -> None:
    """Enter `observer(shapes)` around each run while ONNX Runtime is hooked; None stops that."""
    global current_observer
    current_observer = observer


def shapes_of(inputs: Mapping[str, object]) -> Shapes:
    """The shapes of those inputs that have one: sequences and maps are left out."""
    shapes = {name: _shape_of(value) for name, value in inputs.items()}
    return {name: shape for name, shape in shapes.items() if shape is not None}


def _shape_of(value: object) -> tuple[int, ...] | None:
    shape = getattr(value, "shape", None)
    try:
        # An OrtValue has a method where an array has a tuple.
        return tuple(map(int, shape() if callable(shape) else shape))  # type: ignore[arg-type]
    except Exception:  # whatever is wrong with an input is for the run to report
        return None
