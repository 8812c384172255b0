"""Finding and loading the native shim that lies in a runtime's folder."""

from __future__ import annotations

import ctypes
from importlib.util import find_spec

from inferpool._errors import HookError


def shim_path(runtime: str) -> str:
    spec = find_spec(f"inferpool.integrations.{runtime}._shim")
    if spec is None or spec.origin is None:
        raise HookError(f"this build of inferpool has no shim for {runtime}")
    return spec.origin


def load_shim(runtime: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(shim_path(runtime))
    except OSError as error:
        raise HookError(f"the shim for {runtime} does not load: {error}") from error
