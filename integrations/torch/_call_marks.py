"""Letting the profiler see each call of a model, its inputs' shapes, and if asked its layers."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import islice
from typing import Any

import torch

from inferpool._containers import members_of
from inferpool._mark import mark
from inferpool.integrations.splitting._batch import NotSplitError
from inferpool.integrations.splitting._splittable import Arguments
from inferpool.integrations.torch import _splitting
from inferpool.profiler._marking import CALL_MARK, LayerMark, are_layers_marked, note_call

_MOST_INPUTS = 8
_SAMPLED_BYTES = 32
_NEARLY_ALL = 0.9

# `paths` names the layers of the model that the thread is in, by their identity.
_thread = threading.local()


def of_call(
    model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> AbstractContextManager[None]:
    if are_layers_marked():
        _thread.paths = {id(layer): path for path, layer in model.named_modules()}
    named = {**{str(n): a for n, a in enumerate(args)}, **kwargs}
    inputs = list(islice(_shapes(named), _MOST_INPUTS))
    identify, cut = partial(_identify, model), partial(_cut, model, (args, kwargs))
    note_call(model, (shape for _, shape in inputs), identify, cut, _has_idle_gradients(model))
    words = (f"{name}={'x'.join(map(str, shape))}" for name, shape in inputs)
    return mark(" ".join([CALL_MARK, type(model).__name__, *words]))


def of_layer(layer: Any) -> LayerMark:
    path, kind = getattr(_thread, "paths", {}).get(id(layer)), type(layer).__name__
    return LayerMark(f"{path} ({kind})" if path else kind)


def _has_idle_gradients(model: Any) -> bool:
    """Whether the call records gradients although the model is not being trained."""
    is_serving = torch.is_grad_enabled() and vars(model).get("training") is False
    return is_serving and any(each.requires_grad for each in model.parameters())


def _identify(model: Any) -> tuple[int, int]:
    """The size of its weights, and a hash of the first bytes of each."""
    with suppress(Exception):  # lazy, sparse and fake tensors have no storage to read
        storages = [each.untyped_storage() for each in model.parameters() if each.is_cpu]
        starts = b"".join(bytes(each[:_SAMPLED_BYTES].tolist()) for each in storages)
        return sum(each.nbytes() for each in storages), zlib.crc32(starts)
    return 0, 0


def _cut(model: Any, arguments: Arguments) -> None:
    """A thin wrapper of a splittable model counts too, as sentence-transformers' models are."""
    classes, part = _splitting.splittable_classes.of(model), model
    if type(model) not in classes:
        part = next(each for each in model.modules() if type(each) in classes)
        arguments = (), {"input_ids": torch.empty(2, 0)}
        if _identify(part)[0] < _NEARLY_ALL * _identify(model)[0]:
            raise NotSplitError("only a part of it is splittable")
    _splitting.batch_of(part, arguments)


def _shapes(arguments: dict[str, Any]) -> Iterator[tuple[str, tuple[int, ...]]]:
    for name, argument in arguments.items():
        for value in islice(members_of(argument) or [argument], _MOST_INPUTS):
            if isinstance(value, torch.Tensor):
                with suppress(RuntimeError):  # a nested tensor has no shape
                    # Printing a traced length would fix it in the graph.
                    if value.shape and all(type(length) is int for length in value.shape):
                        yield name, tuple(value.shape)
