"""The scenario of `--model`: a user's ONNX file, with shapes and values drawn from ranges."""

from __future__ import annotations

import random
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import numpy
from numpy.random import default_rng

from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.scenario import Scenario, Setup, Workload, mostly_small
from inferpool.bench._suite.scenarios.onnx_session import open_session

_REQUESTS = 25
_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)"
_RANGE = re.compile(rf"\s*({_NUMBER})\s*(?:(?:-|:|\.\.)\s*({_NUMBER})\s*)?")
_DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"} | {
    f"tensor({name})": name
    for name in ("float16", "bool", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)))
}


class _Input(TypedDict):
    name: str
    dtype: str
    shape: list[int | str]  # a string names a dimension
    values: Sequence[float] | str  # lowest and highest, or the dimension whose size they are


class _Model(TypedDict):
    path: str
    inputs: list[_Input]
    ranges: dict[str, tuple[int, int]]


def _assignments(option: str, texts: Sequence[str], known: Collection[str]) -> dict[str, str]:
    assigned = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.rpartition("="))
        if not equals:
            raise BenchError(f"{option} {text}: write NAME=LOW-HIGH or NAME=NUMBER")
        if name not in known:
            choices = f"it has {', '.join(known)}" if known else "it has nothing to set"
            raise BenchError(f"{option} {text}: the model has no {name!r}; {choices}")
        assigned[name] = value
    return assigned


def _parse_range(label: str, text: str) -> tuple[float, float]:
    match = _RANGE.fullmatch(text)
    if not match:
        raise BenchError(f"{label}={text}: write a number or a range such as 1-16")
    low, high = float(match[1]), float(match[2] or match[1])
    if low > high:
        raise BenchError(f"{label}={text}: the lower end comes first")
    return low, high


def _parse_sizes(name: str, text: str) -> tuple[int, int]:
    low, high = _parse_range(f"--shape {name}", text)
    if low < 0 or not (low.is_integer() and high.is_integer()):
        raise BenchError(f"--shape {name}={text}: sizes are whole numbers from 0 up")
    return int(low), int(high)


def _usual_values(name: str, dtype: str) -> tuple[float, float]:
    """The default range. Integers mostly index tables of unknown length, so they are 0 or 1."""
    if "mask" in name.lower():
        return 1, 1
    if "float" in dtype:
        return 0, 1
    if re.search("type|segment", name.lower()):
        return 0, 0
    return (0, 1) if name.lower().endswith("ids") else (1, 1)


def _describe_input(node: Any) -> _Input:
    if node.type not in _DTYPES:
        raise BenchError(
            f"input {node.name!r} is a {node.type}; only numeric tensors can be made up"
        )
    shape = [
        size if isinstance(size, int) or size not in (None, "", "?") else f"{node.name}.{axis}"
        for axis, size in enumerate(node.shape)
    ]
    dtype = _DTYPES[node.type]
    return _Input(name=node.name, dtype=dtype, shape=shape, values=_usual_values(node.name, dtype))


def _dimension_ranges(inputs: list[_Input], texts: Sequence[str]) -> dict[str, tuple[int, int]]:
    names = dict.fromkeys(
        size for each in inputs for size in each["shape"] if isinstance(size, str)
    )
    given = _assignments("--shape", texts, names)
    ranges = {name: _parse_sizes(name, text) for name, text in given.items()}
    if missing := [name for name in names if name not in given]:
        shapes = (f"  {each['name']}: [{', '.join(map(str, each['shape']))}]" for each in inputs)
        example = " ".join(f"--shape {shlex.quote(f'{name}=1-16')}" for name in missing)
        lines = [f"no range was given for {', '.join(missing)}. The inputs are", *shapes]
        raise BenchError("\n".join([*lines, f"Add, with your own sizes: {example}"]))
    return ranges


def _set_values(model: _Model, texts: Sequence[str]) -> None:
    inputs = {each["name"]: each for each in model["inputs"]}
    for name, text in _assignments("--values", texts, inputs).items():
        is_dimension = text in model["ranges"]
        inputs[name]["values"] = text if is_dimension else _parse_range(f"--values {name}", text)


def _make_array(described: _Input, sizes: dict[str, int], position: int) -> Any:
    shape = [sizes[size] if isinstance(size, str) else size for size in described["shape"]]
    values, dtype = described["values"], described["dtype"]
    low, high = (sizes[values],) * 2 if isinstance(values, str) else values
    generator = default_rng([position, *shape])
    if "float" not in dtype:
        return generator.integers(int(low), int(high), shape, numpy.dtype(dtype), endpoint=True)
    array = generator.random(shape, numpy.float32)
    array *= high - low
    array += low
    return array.astype(dtype, copy=False)


def _make_inputs(model: _Model, sizes: dict[str, int]) -> dict[str, Any]:
    return {each["name"]: _make_array(each, sizes, at) for at, each in enumerate(model["inputs"])}


def _smallest(model: _Model) -> dict[str, int]:
    return {name: low for name, (low, _) in model["ranges"].items()}


def _load(setup: Setup) -> Workload:
    model: _Model = setup.prepared
    generator = random.Random(0)
    requests = [
        {name: mostly_small(generator, *ends) for name, ends in model["ranges"].items()}
        for _ in range(_REQUESTS - 1)
    ]
    requests.insert(_REQUESTS // 3, {name: high for name, (_, high) in model["ranges"].items()})
    session = open_session(model["path"], setup.arena)
    return Workload(requests, _smallest(model), lambda sizes: _make_inputs(model, sizes), session)


def _open_for_inspection(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # no log line: the exception has the same text
    try:
        return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    except Exception as error:
        reason = str(error).strip()
        if re.search("external|file_size|No such file", reason, re.IGNORECASE):
            reason += "\nIts weights are in another file, which must lie beside it."
        raise BenchError(f"ONNX Runtime cannot load {path} as a model: {reason}") from error


USER_MODEL = Scenario("model", "", "onnxruntime", _load, needs=("onnxruntime",))


def scenario_for(path: Path, shapes: Sequence[str], values: Sequence[str]) -> Scenario:
    """Tries one request here, so that a mistake costs one message and not a table of failures."""
    if missing := USER_MODEL.missing():
        raise BenchError(f"--model {missing}")
    # Not resolved: external data lies beside the link, as in the Hugging Face cache.
    session = _open_for_inspection(path.absolute())
    inputs = [_describe_input(node) for node in session.get_inputs()]
    model = _Model(
        path=str(path.absolute()), inputs=inputs, ranges=_dimension_ranges(inputs, shapes)
    )
    _set_values(model, values)
    try:
        session.run(None, _make_inputs(model, _smallest(model)))
    except Exception as error:
        raise BenchError(
            f"{path} does not run on made-up inputs: {str(error).strip()}\n"
            "Set their sizes with --shape and their contents with --values."
        ) from error
    description = "; ".join([f"ONNX Runtime, {path.name}", *shapes, *values])
    return replace(USER_MODEL, description=description, prepare=lambda scratch: model)
