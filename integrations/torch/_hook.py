"""Putting PyTorch's CPU tensors on the default pool."""

from __future__ import annotations

import ctypes
import os
from typing import Any

import torch

from inferpool._errors import HookError, is_limit_error
from inferpool._ffi import ffi, lib
from inferpool._pool import default_pool
from inferpool.integrations._shims import load_shim
from inferpool.integrations.torch import _module_calls, _sharing

_shim = load_shim("torch")


def _run_step(step: Any) -> None:
    step.restype = ctypes.c_char_p
    if problem := step():
        raise HookError(problem.decode(errors="replace"))


def _new_tensor() -> Any:
    return torch.empty(64, dtype=torch.uint8, device="cpu")


def _allocations_arrive() -> bool:
    try:
        tensor = _new_tensor()
    except RuntimeError as error:
        if is_limit_error(error):
            return True
        raise
    return bool(lib.inferpool_owns(default_pool()._handle, ffi.cast("void *", tensor.data_ptr())))


def install() -> None:
    _new_tensor()  # a loader that binds lazily fills its table now
    if os.environ.get("THP_MEM_ALLOC_ENABLE") == "1":
        _shim.inferpool_torch_ask_for_huge_pages()
    _run_step(_shim.inferpool_torch_redirect_frees)
    _new_tensor()  # freed at once, which shows the shim that frees reach it
    _run_step(_shim.inferpool_torch_redirect_allocations)
    try:
        if not _allocations_arrive():
            raise HookError("its tensors come from an allocator other than its default one")
    except BaseException:
        uninstall()
        raise
    _module_calls.install()
    _sharing.install()


def uninstall() -> None:
    _sharing.uninstall()
    _module_calls.uninstall()
    _shim.inferpool_torch_stop_allocating()


def exercise() -> object:
    matrix = torch.ones(512, 512, dtype=torch.float32, device="cpu")
    return torch.relu(matrix @ matrix)
