"""Results as versioned JSON."""

from __future__ import annotations

import json
import math
from dataclasses import MISSING, asdict, fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.results import Results
from inferpool.bench._suite.summary import summarize

FORMAT = "inferpool-bench"
VERSION = 1

_Record = TypeVar("_Record")


def to_json(results: Results) -> str:
    """Summaries are written for other readers; `load` works them out again from the runs."""
    stored: dict[str, Any] = {"format": FORMAT, "version": VERSION} | asdict(results)
    for comparison, stored_comparison in zip(results.scenarios, stored["scenarios"], strict=True):
        entries = zip(comparison.contenders, stored_comparison["contenders"], strict=True)
        for entry, stored_entry in entries:
            stored_entry["summary"] = asdict(summarize(comparison, entry))
    return json.dumps(stored, indent=1)


def save(results: Results, path: Path) -> None:
    try:
        path.write_text(to_json(results) + "\n")
    except OSError as error:
        raise BenchError(f"cannot write {path}: {error.strerror}") from error


def load(path: Path) -> Results:
    try:
        stored = json.loads(path.read_bytes())
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise BenchError(f"{path} is not a saved benchmark: it is not whole JSON") from error
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise BenchError(f'{path} is not a saved benchmark: its "format" is not "{FORMAT}"')
    if stored.get("version") != VERSION:
        found = stored.get("version")
        raise BenchError(f"{path} has format version {found}; this inferpool reads {VERSION}")
    try:
        return decode(Results, stored)
    except ValueError as error:
        raise BenchError(f"{path} is damaged: {error}") from error


def decode(record: type[_Record], stored: object) -> _Record:
    """A dataclass from plain values. Unknown keys are ignored, so that the format can grow."""
    return cast(_Record, _decode(record, stored, record.__name__.lower()))


def _decode(kind: Any, value: object, where: str) -> object:
    container, parts = get_origin(kind), get_args(kind)
    if container is UnionType:
        return None if value is None else _decode(parts[0], value, where)
    if container is list and isinstance(value, list):
        return [_decode(parts[0], item, f"{where}[{at}]") for at, item in enumerate(value)]
    if container is dict and isinstance(value, dict):
        return {key: _decode(parts[1], item, f"{where}.{key}") for key, item in value.items()}
    if is_dataclass(kind) and isinstance(value, dict):
        return _decode_record(kind, value, where)
    if kind is float and isinstance(value, int | float):
        if math.isfinite(value):
            return value
    elif type(value) is kind:
        return value
    raise ValueError(f"{where} cannot be {value!r:.40}")


def _decode_record(record: Any, stored: dict[str, object], where: str) -> object:
    kinds = get_type_hints(record)
    values = {}
    for field in fields(record):
        name = field.name
        if name in stored:
            values[name] = _decode(kinds[name], stored[name], f"{where}.{name}")
        elif field.default is MISSING and field.default_factory is MISSING:
            raise ValueError(f"{where} has no {name}")
    return record(**values)
