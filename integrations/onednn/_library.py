"""Finding, checking and calling the oneDNN library."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from inferpool._errors import HookError
from inferpool.integrations._shims import load_shim
from inferpool.integrations.onednn import _openmp
from inferpool.integrations.onednn._api import C_TYPES, SHIM_CALLS, SIGNATURES, Dnnl, Version

_VARIABLE = "INFERPOOL_ONEDNN_LIBRARY"
_SONAME = "libdnnl.so.3"
_REMEDY = f"run `pip install onednn-cpu-gomp`, or set {_VARIABLE} to the path of a {_SONAME}"
_OLD_RUNTIME_REMEDY = "put the libraries that it was built with on LD_LIBRARY_PATH"
# The others need a thread pool from the caller, or memory from SYCL.
_CPU_RUNTIMES = (Dnnl.RUNTIME_SEQ, Dnnl.RUNTIME_OMP, Dnnl.RUNTIME_TBB)
_ERRORS: dict[int, type[Exception]] = {
    Dnnl.out_of_memory: MemoryError,
    Dnnl.unimplemented: NotImplementedError,
}


class Handle:
    """A oneDNN object, destroyed with its last reference. ctypes takes it as a pointer."""

    __slots__ = ("_as_parameter_", "_destroy", "_keeps")

    def __init__(self, pointer: ctypes.c_void_p, destroy: Any, keeps: object) -> None:
        self._as_parameter_ = pointer
        self._destroy = destroy
        self._keeps = keeps

    @property
    def handle(self) -> int:
        """The C handle. It is valid while this object lives."""
        return self._as_parameter_.value or 0

    def __del__(self) -> None:
        if self._destroy:
            self._destroy(self._as_parameter_)


class Library:
    """A loaded oneDNN 3.x with a CPU engine. Functions are named without `dnnl_`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.functions: dict[str, Any] = {}
        try:
            # Local, so that it and the copies inside torch and TensorFlow never meet.
            self._cdll = ctypes.CDLL(path, os.RTLD_LOCAL)
        except OSError as error:
            remedy = _OLD_RUNTIME_REMEDY if "not found (required by" in str(error) else _REMEDY
            raise HookError(f"oneDNN does not load ({error}): {remedy}") from None
        self._check_version()
        self.declare(SIGNATURES)
        self.engine = self.create("engine_create", Dnnl.cpu, 0)
        self.thread_count = _openmp.attach(self._cdll)

        addresses = [ctypes.cast(self.functions[name], ctypes.c_void_p) for name in SHIM_CALLS]
        self.shim_calls = (ctypes.c_void_p * len(addresses))(*addresses)
        self.shim = load_shim("onednn")

    def _check_version(self) -> None:
        self.declare({"version": SIGNATURES["version"]})
        version = Version.from_address(self.functions["version"]())
        if version.major != 3:
            found = f"{version.major}.{version.minor}"
            raise HookError(f"{self.path} is oneDNN {found}, and 3.x is needed: {_REMEDY}")
        if version.cpu_runtime not in _CPU_RUNTIMES:
            raise HookError(
                f"{self.path} is not an OpenMP, TBB or sequential CPU build of oneDNN: {_REMEDY}"
            )

    def declare(self, signatures: dict[str, str]) -> None:
        for name, signature in signatures.items():
            function = getattr(self._cdll, f"dnnl_{name}", None)
            if function is None:
                raise HookError(
                    f"{self.path} is not a full oneDNN 3.x (it has no dnnl_{name}): {_REMEDY}"
                )
            self.functions[name] = _typed(function, signature)

    def check(self, status: int, action: str) -> None:
        if status:
            error = _ERRORS.get(status, RuntimeError)
            raise error(
                f"oneDNN's {action} failed: {self.functions['status2str'](status).decode()}"
            )

    def call(self, name: str, *arguments: object) -> None:
        self.check(self.functions[name](*arguments), name)

    def read(self, c_type: Any, name: str, *arguments: object) -> int:
        """Call a function that writes its answer through its last argument."""
        answer = c_type()
        self.call(name, *arguments, ctypes.byref(answer))
        return int(answer.value or 0)

    def create(self, name: str, *arguments: object, keeps: object = None) -> Handle:
        """Call a constructor. An object whose destructor is not declared lasts for good."""
        pointer = ctypes.c_void_p()
        self.call(name, ctypes.byref(pointer), *arguments)
        kind = "primitive_desc" if "primitive_desc" in name else name.partition("_create")[0]
        return Handle(pointer, self.functions.get(f"{kind}_destroy"), keeps)


def _typed(function: Any, signature: str) -> Any:
    result, arguments = signature.split(":")
    function.restype = C_TYPES[result]
    function.argtypes = [C_TYPES[letter] for letter in arguments]
    return function


def _find() -> str:
    if chosen := os.environ.get(_VARIABLE, "").strip().strip("'\""):
        return chosen
    # A program that has loaded oneDNN itself brings descriptors of that copy.
    with suppress(OSError):
        ctypes.CDLL(_SONAME, os.RTLD_NOLOAD)
        return _SONAME
    places = [Path(sys.prefix, "lib", _SONAME)]
    with suppress(metadata.PackageNotFoundError):
        files = metadata.files("onednn-cpu-gomp") or []
        places[:0] = [Path(file.locate()).resolve() for file in files if file.name == _SONAME]
    return next((str(place) for place in places if place.exists()), _SONAME)


# Filled by setdefault rather than under a lock, which a fork could leave held.
_loaded: dict[str, Library] = {}


@cache
def library() -> Library:
    """The process's oneDNN, loaded on first use."""
    return _loaded.setdefault("library", Library(_find()))
