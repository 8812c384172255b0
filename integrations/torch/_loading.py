"""Telling the pool that a model is loading, so that its weights may use the container's margin."""

from __future__ import annotations

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils.hooks import RemovableHandle

from inferpool._ffi import lib
from inferpool._pool import default_pool

_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling
_handles: list[RemovableHandle] = []


def set_enabled(enabled: bool) -> None:
    if enabled and not _handles:
        _handles.append(register_module_parameter_registration_hook(_note_parameter))
    elif _handles and not enabled:
        _handles.pop().remove()


def _note_parameter(*arguments: object) -> None:
    if not _is_compiling():
        lib.inferpool_private_weights_arriving(default_pool()._handle)
