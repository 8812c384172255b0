"""Running a call of a PyTorch model as a request."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from inferpool._admission import run_request
from inferpool._per_model import PerModel
from inferpool.integrations.splitting._pieces import run_or_split
from inferpool.integrations.splitting._splittable import Arguments, is_marked
from inferpool.integrations.torch._splitting import batch_of


def run_as_request(run: Callable[[], Any], model: Any, name: str, inputs: object) -> Any:
    return run_request(run, name.encode(), kind_of(model, name), inputs, refusal=refusal)


def run_or_split_call(
    run: Callable[[Arguments], Any], model: Any, name: str, arguments: Arguments
) -> Any:
    cut, kind = partial(batch_of, model), kind_of(model, name)
    try:
        return run_or_split(run, cut, name.encode(), kind, arguments, is_marked(model), refusal)
    finally:
        del arguments  # a traceback keeps this frame


def kind_of(model: Any, name: str) -> int:
    """Models that are built alike share what is learned, so one may be made anew for each call."""
    mode = torch.is_grad_enabled(), vars(model).get("training")
    return hash((_architecture.of(model), name, mode))


@PerModel
def _architecture(model: Any) -> int:
    # Not through the parameters' shapes: reading those can have effects while a graph is traced.
    with suppress(Exception):  # `extra_repr` is the program's own code
        return hash(tuple((id(type(layer)), layer.extra_repr()) for layer in model.modules()))
    return id(type(model))


def refusal(message: str) -> RuntimeError:
    """Libraries that retry with a smaller batch look for torch's own type and first words."""
    return RuntimeError(f"DefaultCPUAllocator: can't allocate memory: {message}")
