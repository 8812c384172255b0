"""With a weight store, `load_state_dict` ends by sharing. With none, torch is left as it is."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, wraps
from typing import Any

import torch

from inferpool._pool import on_configure
from inferpool.integrations.weights._choice import chosen_folder

_has_trained = False


def install() -> None:
    if _follow_setting not in on_configure:
        on_configure.append(_follow_setting)
    _follow_setting()


def uninstall() -> None:
    if _follow_setting in on_configure:
        on_configure.remove(_follow_setting)


def _follow_setting() -> None:
    if chosen_folder():
        _patch()


@cache
def _patch() -> None:
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    original = torch.nn.Module.load_state_dict

    @wraps(original)
    def load_state_dict(self: Any, state_dict: Mapping[str, Any], *rest: Any, **named: Any) -> Any:
        result = original(self, state_dict, *rest, **named)
        if _follow_setting in on_configure and (folder := chosen_folder()):
            from inferpool.integrations.torch._shared_storages import share

            share(folder, self, state_dict, getattr(result, "missing_keys", ()), _has_trained)
        return result

    torch.nn.Module.load_state_dict = load_state_dict
    register_optimizer_step_pre_hook(_note_training)


def _note_training(*arguments: object) -> None:
    global _has_trained
    _has_trained = True
