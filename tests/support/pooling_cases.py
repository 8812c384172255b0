"""Which ONNX Runtime sessions are pooled. The tests of the Python and C++ hooks both run these."""

from typing import NamedTuple

USE_SHARED = "session.use_env_allocators"


class Case(NamedTuple):
    providers: tuple
    entries: dict
    left_alone_because: str = ""  # a part of the line that INFERPOOL_VERBOSE prints


CASES = {
    "by default": Case((), {}),
    "the CPU": Case(("CPU",), {}),
    "asks for shared allocators": Case((), {USE_SHARED: "1"}),
    "declines them": Case((), {USE_SHARED: "0"}, "use_env_allocators off"),
    "CUDA": Case(("CUDA",), {}, "only for accelerators"),
    "TensorRT and CUDA": Case(("Tensorrt", "CUDA"), {}, "only for accelerators"),
    "CUDA and the CPU": Case(("CUDA", "CPU"), {}),
    "CUDA, and asks for shared allocators": Case(("CUDA",), {USE_SHARED: "1"}),
    "CUDA and the CPU, but declines": Case(("CUDA", "CPU"), {USE_SHARED: "0"}, "allocators off"),
}
