"""What tells apart processors for which ONNX Runtime optimizes or packs a model differently."""

from __future__ import annotations

import re
from functools import cache
from importlib import import_module
from pathlib import Path

# x86-64's fields, then aarch64's.
_MODEL = r"vendor_id|cpu family|model|CPU implementer|CPU architecture|CPU variant|CPU part"
# Of x86-64's flags only these, since others come and go with the kernel and the microcode.
_VECTOR_FLAG = r"\b(?:s?sse|avx|amx|fma|f16c)\w*"


def described_in(cpuinfo: str) -> list[str]:
    """Covers all cores, since an aarch64 processor can have several kinds."""
    fields = re.findall(rf"^({_MODEL}|Features)\s*: (.*)$", cpuinfo, re.MULTILINE)
    return sorted({*map("=".join, fields), *re.findall(_VECTOR_FLAG, cpuinfo)})


@cache
def identity() -> list[list[str]]:
    # NumPy asks the processor itself. Under an emulator /proc/cpuinfo may describe the host.
    features = import_module("numpy._core._multiarray_umath").__cpu_features__
    # On aarch64, packed weights depend on the length of the SVE and SME vectors.
    lengths = sorted(Path("/proc/sys/abi").glob("s?e_default_vector_length"))
    return [
        described_in(Path("/proc/cpuinfo").read_text()),
        sorted(name for name, is_present in features.items() if is_present),
        [path.read_text() for path in lengths],
    ]
