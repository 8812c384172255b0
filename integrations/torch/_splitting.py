"""Which calls of PyTorch modules may be split."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from inferpool._per_model import PerModel
from inferpool.integrations.splitting import _splittable, _transformers
from inferpool.integrations.splitting._batch import Batch, NotSplitError
from inferpool.integrations.splitting._splittable import Arguments, is_marked

# The classes of each model's outermost parts that may be split. The model may be one itself.
splittable_classes = PerModel(lambda model: frozenset(_search(model, set())))
_splittable.on_mark.append(splittable_classes.forget)


def _search(module: Any, seen: set[int]) -> Iterator[type]:
    seen.add(id(module))
    if is_compiled(module):
        return
    if is_marked(module) or _transformers.is_listed(type(module)):
        yield type(module)
        return
    for child in vars(module).get("_modules", {}).values():
        if child is not None and id(child) not in seen:
            yield from _search(child, seen)


def is_compiled(module: Any) -> bool:
    """Or otherwise changed, so that the calls of its parts may not be seen."""
    state = vars(module)
    return "forward" in state or state.get("_compiled_call_impl") is not None


def batch_of(model: Any, arguments: Arguments) -> Batch:
    if torch.is_grad_enabled() and any(each.requires_grad for each in model.parameters()):
        raise NotSplitError("gradients are on, so each piece would keep its memory")
    if not is_marked(model):
        return _transformers.batch_of(model, arguments)
    normalization = torch.nn.modules.batchnorm._BatchNorm
    if any(isinstance(each, normalization) and each.training for each in model.modules()):
        raise NotSplitError("it has a batch normalization in training mode")
    return _splittable.batch_of(arguments)
