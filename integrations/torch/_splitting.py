"""Which calls of PyTorch modules may be split."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from weakref import finalize

import torch

from inferpool.integrations.splitting import _splittable, _transformers
from inferpool.integrations.splitting._batch import Batch, NotSplitError
from inferpool.integrations.splitting._splittable import Arguments, is_marked

# By identity, since a model may define equality or refuse to be hashed.
_parts: dict[int, frozenset[type] | None] = {}


def _look_again() -> None:
    _parts.update(dict.fromkeys(_parts))


_splittable.on_mark.append(_look_again)


def splittable_classes_in(model: Any) -> frozenset[type]:
    """The classes of the model's outermost parts that may be split. It may be one itself."""
    found = _parts.get(id(model))
    if found is None:
        if id(model) not in _parts:
            finalize(model, _parts.pop, id(model), None).atexit = False
        found = _parts[id(model)] = frozenset(_search(model, set()))
    return found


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
