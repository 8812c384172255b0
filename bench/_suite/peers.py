"""Other allocators: finding their libraries, and asking a loaded one about itself."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# Prints 1 if the library has no malloc of its own, since the loader then finds libc's through it.
_COMPARE_MALLOCS = """
import ctypes, os, sys
libraries = (ctypes.CDLL(name, os.RTLD_NOLOAD) for name in (sys.argv[1], "libc.so.6"))
print(len({ctypes.cast(each.malloc, ctypes.c_void_p).value for each in libraries}))
"""


@cache
def _leaves_malloc_to_libc(library: Path) -> bool:
    """Some builds offer only their own API. Preloading one would time libc in its name."""
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _COMPARE_MALLOCS, library],
        env=os.environ | {"LD_PRELOAD": str(library)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    return done.stdout == b"1\n"


def _jemalloc_version(library: ctypes.CDLL) -> str:
    text = ctypes.c_char_p()
    size = ctypes.c_size_t(ctypes.sizeof(text))
    library.mallctl(b"version", ctypes.byref(text), ctypes.byref(size), None, ctypes.c_size_t(0))
    return (text.value or b"unknown").decode().partition("-")[0]


def _tcmalloc_version(library: ctypes.CDLL) -> str:
    library.tc_version.restype = ctypes.c_char_p
    return str(library.tc_version(None, None, None).decode()).removeprefix("gperftools ")


def _mimalloc_version(library: ctypes.CDLL) -> str:
    digits = str(library.mi_version())  # 209 is 2.0.9, and 30401 is 3.4.1
    patch_at = 3 if len(digits) >= 5 else 2
    return f"{digits[0]}.{int(digits[1:patch_at])}.{int(digits[patch_at:])}"


def _jemalloc_bytes(library: ctypes.CDLL) -> int:
    value, size = ctypes.c_size_t(1), ctypes.c_size_t(ctypes.sizeof(ctypes.c_size_t))
    library.mallctl(b"epoch", None, None, ctypes.byref(value), size)
    total = 0
    for name in (b"stats.mapped", b"stats.retained"):
        if not library.mallctl(
            name, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
        ):
            total += value.value
    return total


def _tcmalloc_bytes(library: ctypes.CDLL) -> int:
    value = ctypes.c_size_t()
    library.MallocExtension_GetNumericProperty(b"generic.heap_size", ctypes.byref(value))
    return value.value


def _mimalloc_bytes(library: ctypes.CDLL) -> int:
    peak_commit = ctypes.c_size_t()
    library.mi_process_info(*[None] * 6, ctypes.byref(peak_commit), None)
    return peak_commit.value


@dataclass(frozen=True)
class Peer:
    name: str
    file_patterns: tuple[str, ...]
    debian_package: str
    conda_package: str | None
    read_version: Callable[[ctypes.CDLL], str]
    read_bytes: Callable[[ctypes.CDLL], int]

    @property
    def how_to_get(self) -> str:
        conda = f" `conda install -c conda-forge {self.conda_package}`,"
        return (
            f"{self.name} was not found in a build that replaces malloc:"
            f" `apt install {self.debian_package}`,{conda if self.conda_package else ''}"
            " or give --peers FOLDER"
        )

    def find(self, folders: Sequence[Path] = ()) -> Path | None:
        """The library's real path, as /proc/PID/maps will show it."""
        for folder in _search_path(folders):
            for pattern in self.file_patterns:
                for path in sorted(folder.glob(pattern), reverse=True):
                    if path.is_file() and not _leaves_malloc_to_libc(path.resolve()):
                        return path.resolve()
        return None

    def loaded_version(self) -> str:
        try:
            return self.read_version(ctypes.CDLL(None))
        except AttributeError:
            return "unknown"

    def taken_bytes(self) -> int:
        """The most memory that the loaded peer has taken from the kernel, by its own count."""
        return self.read_bytes(ctypes.CDLL(None))


JEMALLOC = Peer(
    "jemalloc", ("libjemalloc.so*",), "libjemalloc2", "jemalloc", _jemalloc_version, _jemalloc_bytes
)
# The build on conda-forge does not replace malloc.
MIMALLOC = Peer(
    "mimalloc", ("libmimalloc.so*",), "libmimalloc2.0", None, _mimalloc_version, _mimalloc_bytes
)
TCMALLOC = Peer(
    "tcmalloc",
    ("libtcmalloc_minimal.so*", "libtcmalloc.so*"),
    "libtcmalloc-minimal4",
    "gperftools",
    _tcmalloc_version,
    _tcmalloc_bytes,
)


def _search_path(folders: Sequence[Path]) -> Iterator[Path]:
    for folder in folders:
        yield from (folder, folder / "lib")
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    for prefix in filter(None, (os.environ.get("CONDA_PREFIX"), sys.prefix, "/usr/local", "/usr")):
        yield Path(prefix, "lib", sysconfig.get_config_var("MULTIARCH") or "")
        yield from (Path(prefix, "lib64"), Path(prefix, "lib"))
