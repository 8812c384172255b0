"""Letting the profiler see each synchronous run, with the shapes of its inputs."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

from inferpool._mark import call_in_innermost_mark
from inferpool.integrations._activation import is_hooked
from inferpool.integrations.onnxruntime._records import SessionRecord
from inferpool.profiler._marking import note_call
from inferpool.profiler._recording import RUN_MARK, is_attached

Shapes = dict[str, tuple[int, ...]]


def are_marked() -> bool:
    return is_attached() and is_hooked("onnxruntime")


def call_marked(
    record: SessionRecord, shapes: Shapes, cut: Callable[[], object], run: Callable[[], Any]
) -> Any:
    note_call(record, shapes.values(), partial(_identify, record), cut)
    return call_in_innermost_mark(_name_of(*shapes.items()), run)


def _identify(record: SessionRecord) -> tuple[int, int]:
    """The size of its model, and a number that sessions of that model have in common."""
    if status := record.model_status:
        return status.st_size, zlib.crc32(f"{status.st_dev} {status.st_ino}".encode())
    model = record.model if isinstance(record.model, bytes) else b""
    return len(model), zlib.crc32(model)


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
