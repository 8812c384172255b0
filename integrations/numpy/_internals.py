"""The shim, and the private NumPy modules that it works with."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

shim: Any = import_module("inferpool.integrations.numpy._shim")


def numpy_core_module(name: str) -> Any:
    """None if there is none. NumPy 2 renamed `core`, and each keeps stubs under the other name."""
    version: str = sys.modules["numpy"].__version__
    return sys.modules.get(f"numpy.{'core' if version.startswith('1.') else '_core'}.{name}")
