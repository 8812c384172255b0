"""`inferpool doctor MODEL.onnx`: whether a model's batches can be split."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from inferpool._units import format_size
from inferpool.integrations.splitting._batch import NotSplitError
from inferpool.integrations.splitting._onnx import OnnxModel

_BATCH = 8
# For the other axes that may vary. One of these suits most models of text, images or sound.
_LENGTHS = (224, 64, 48, 32, 16000)


def diagnose_model(path: str) -> dict[str, Any]:
    found: dict[str, Any] = {"model": path, "ok": False, "splittable": False, "outputs": {}}
    try:
        if Path(path).exists() and not Path(path).is_file():
            return found | {"problems": [f"{path}: it is not a regular file"]}
        with Path(path).open("rb") as file:
            model = OnnxModel(file)
    except (OSError, NotSplitError) as error:
        return found | {"problems": [f"{path}: {getattr(error, 'strerror', error)}"]}
    outputs = model.graph.outputs
    whole = _attempt(model, outputs)
    found |= {"ok": True, "problems": [], "splittable": whole["obstacle"] is None, **whole}
    if 1 < len(outputs) <= len(_LENGTHS) and whole["obstacle"]:
        found["outputs"] = {name: _attempt(model, [name])["obstacle"] for name in outputs}
    return found


def _attempt(model: OnnxModel, outputs: list[str]) -> dict[str, Any]:
    """A proof is for given shapes, so this makes some up."""
    graph = model.graph
    attempts: list[dict[str, Any]] = []
    inputs = {name: dims for name, dims in graph.inputs.items() if name not in graph.constants}
    if unknown := [name for name, dims in inputs.items() if dims is None]:
        obstacle = f"the input {unknown[0]!r} declares no shape, so only a real call can tell"
        return {"shapes": {}, "row_bytes": None, "obstacle": obstacle}
    batch_names = {dims[0] for dims in inputs.values() if dims} - {None}
    for length in _LENGTHS:
        shapes = {
            name: tuple(
                dim if isinstance(dim, int) else _BATCH if not at or dim in batch_names else length
                for at, dim in enumerate(dims or ())
            )
            for name, dims in inputs.items()
        }
        if attempts and shapes == attempts[0]["shapes"]:
            break
        try:
            row_bytes = model.prove(shapes, outputs).row_bytes
            return {"shapes": shapes, "row_bytes": row_bytes, "obstacle": None}
        except NotSplitError as obstacle:
            attempts.append({"shapes": shapes, "row_bytes": None, "obstacle": str(obstacle)})
    return attempts[0]


def model_lines(found: dict[str, Any]) -> Iterator[str]:
    yield from (f"Problem: {problem}" for problem in found["problems"])
    if not found["ok"]:
        return
    if found["splittable"]:
        yield f"{found['model']} can be split: its rows are independent."
    else:
        yield f"{found['model']} cannot be split: {found['obstacle']}."
    if shapes := [
        f"{n!r} as {'x'.join(map(str, s)) or 'a scalar'}" for n, s in found["shapes"].items()
    ]:
        yield f"Tried with {', '.join(shapes)}."
    if found["splittable"]:
        yield f"Each row then needs very roughly {format_size(found['row_bytes'])}."
    if alone := [repr(name) for name, obstacle in found["outputs"].items() if not obstacle]:
        yield f"A call that asks only for {' or '.join(alone)} can be split."
