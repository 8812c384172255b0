"""Telling the pool that a model is loading, so that its weights may use the container's margin."""

from __future__ import annotations

from typing import Any

import torch

from inferpool._ffi import lib
from inferpool._pool import default_pool
from inferpool.integrations.torch._compiling import is_compiling

_handles: list[Any] = []


def set_enabled(enabled: bool) -> None:
    if enabled and not _handles:
        register = torch.nn.modules.module.register_module_parameter_registration_hook
        _handles.append(register(_note_parameter))
    elif _handles and not enabled:
        _handles.pop().remove()


def _note_parameter(*arguments: object) -> None:
    if not is_compiling():
        lib.inferpool_private_weights_arriving(default_pool()._handle)
