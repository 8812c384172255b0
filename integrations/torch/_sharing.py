"""With a weight store, `load_state_dict` ends by sharing. With none, torch is left as it is."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, wraps
from typing import Any

import torch

from inferpool._pool import on_configure
from inferpool.integrations.weights._errors import NOT_ENCRYPTED
from inferpool.integrations.weights._settings import chosen_folder

# A reason to share nothing more in this process.
_veto: str | None = None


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


def _store_in_use() -> str | None:
    return chosen_folder() if _follow_setting in on_configure else None


@cache
def _patch() -> None:
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    from inferpool.integrations.torch._origins import is_disk_file
    from inferpool.integrations.torch._shared_storages import report_if_unseen, share

    load, set_mode = torch.nn.Module.load_state_dict, torch.nn.Module.train
    open_checkpoint = torch.serialization._open_file_like

    @wraps(load)
    def load_state_dict(self: Any, state_dict: Mapping[str, Any], *rest: Any, **named: Any) -> Any:
        result = load(self, state_dict, *rest, **named)
        if folder := _store_in_use():
            share(folder, self, state_dict, getattr(result, "missing_keys", ()), _veto)
        return result

    # Nearly every model that is served passes through `train(False)`, however it was loaded.
    @wraps(set_mode)
    def train(self: Any, mode: bool = True) -> Any:
        is_switch = not mode and getattr(self, "training", False)
        if is_switch and not _is_compiling() and (folder := _store_in_use()):
            report_if_unseen(folder, self)
        return set_mode(self, mode)

    # Every `torch.load` calls this, under whatever name it was imported. Its tensors cannot be
    # followed through copies and conversions, so one load from memory stops all sharing.
    @wraps(open_checkpoint)
    def open_file_like(name_or_buffer: Any, mode: str) -> Any:
        global _veto
        opener = open_checkpoint(name_or_buffer, mode)
        if "r" in mode and not is_disk_file(opener.file_like):
            _veto = f"this process has called torch.load on a buffer in memory, {NOT_ENCRYPTED}"
        return opener

    torch.nn.Module.load_state_dict, torch.nn.Module.train = load_state_dict, train
    torch.serialization._open_file_like = open_file_like
    register_optimizer_step_pre_hook(_note_training)


def _is_compiling() -> bool:
    return bool(getattr(getattr(torch, "compiler", None), "is_compiling", bool)())


def _note_training(*arguments: object) -> None:
    global _veto
    _veto = "this process trains, so they are likely to change"
