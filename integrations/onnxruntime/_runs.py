"""Letting the profiler see each synchronous run, with the shapes of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from inferpool._mark import call_in_innermost_mark
from inferpool.integrations._activation import is_hooked
from inferpool.profiler._recording import RUN_MARK, is_attached

Shapes = dict[str, tuple[int, ...]]


def are_marked() -> bool:
    return is_attached() and is_hooked("onnxruntime")


def call_marked(shapes: Shapes, run: Callable[[], Any]) -> Any:
    return call_in_innermost_mark(_name_of(*shapes.items()), run)


@lru_cache(maxsize=1024)
def _name_of(*shapes: tuple[str, tuple[int, ...]]) -> bytes:
    inputs = (f"{name}={'x'.join(map(str, shape)) or 'scalar'}" for name, shape in shapes)
    return " ".join([RUN_MARK, *inputs]).encode(errors="backslashreplace")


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
