"""Whether `torch.compile` is tracing the caller, which must then leave no trace of the hook."""

from __future__ import annotations

import torch

# PyTorch 2.0 has no `compiler`, and up to 2.2 it lacks this function.
_compiler = getattr(torch, "compiler", None)
is_compiling = getattr(_compiler, "is_compiling", None) or torch._utils.is_compiling
