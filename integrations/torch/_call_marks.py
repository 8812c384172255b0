"""Letting the profiler see each call of a model, its inputs' shapes, and if asked its layers."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from itertools import islice
from typing import Any

import torch

from inferpool._mark import mark
from inferpool.profiler._marking import CALL_MARK, LayerMark, are_layers_marked

_MOST_INPUTS = 8

# `paths` names the layers of the model that the thread is in, by their identity.
_thread = threading.local()


def of_call(
    model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> AbstractContextManager[None]:
    if are_layers_marked():
        _thread.paths = {id(layer): path for path, layer in model.named_modules()}
    inputs = islice(_shapes({**{str(n): a for n, a in enumerate(args)}, **kwargs}), _MOST_INPUTS)
    return mark(" ".join([CALL_MARK, type(model).__name__, *inputs]))


def of_layer(layer: Any) -> LayerMark:
    path, kind = getattr(_thread, "paths", {}).get(id(layer)), type(layer).__name__
    return LayerMark(f"{path} ({kind})" if path else kind)


def _shapes(arguments: dict[str, Any]) -> Iterator[str]:
    for name, argument in arguments.items():
        members = argument.values() if type(argument) is dict else [argument]
        for value in islice(argument if type(argument) in (list, tuple) else members, _MOST_INPUTS):
            if isinstance(value, torch.Tensor):
                with suppress(RuntimeError):  # a nested tensor has no shape
                    # Printing a traced length would fix it in the graph.
                    if value.shape and all(type(length) is int for length in value.shape):
                        yield f"{name}={'x'.join(map(str, value.shape))}"
