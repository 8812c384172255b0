"""Which sessions the hook leaves alone."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from inferpool.integrations.onnxruntime._patching import entry_or_none
from inferpool.integrations.onnxruntime._session_options import USE_SHARED

_NO_CPU_NODES = "session.disable_cpu_ep_fallback"

# Providers whose tensors lie in a device's memory. Any other may compute in the CPU's.
_ACCELERATORS = frozenset(
    f"{name}ExecutionProvider"
    for name in ("CANN", "CUDA", "MIGraphX", "NvTensorRTRTX", "ROCM", "Tensorrt", "WebGpu")
)


def reason_in(options: Any) -> str | None:
    """Why these options keep a session off the pool, if they do."""
    shares = entry_or_none(options.get_session_config_entry, USE_SHARED)
    if shares not in (None, "1"):
        return f"its options have {USE_SHARED}={shares}"
    # Such a session fails to initialize if a node is left for the CPU.
    if entry_or_none(options.get_session_config_entry, _NO_CPU_NODES) == "1":
        return f"with {_NO_CPU_NODES}=1 it has no CPU work"
    return None


def has_accelerator(providers: Iterable[str]) -> bool:
    return not _ACCELERATORS.isdisjoint(providers)


def asks_only_for_accelerators(providers: object, available: Sequence[str]) -> bool:
    """`providers` is the program's argument, which ONNX Runtime has yet to check."""
    if not isinstance(providers, Sequence):
        return False
    names = [each[0] if isinstance(each, tuple) and each else each for each in providers]
    usable = [name for name in names if name in available]
    return bool(usable) and _ACCELERATORS.issuperset(usable)
