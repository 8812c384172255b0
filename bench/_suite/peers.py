"""Other allocators: finding their libraries, and asking a loaded one for its version."""

from __future__ import annotations

import ctypes
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path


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


@dataclass(frozen=True)
class Peer:
    name: str
    file_patterns: tuple[str, ...]
    debian_package: str
    conda_package: str
    read_version: Callable[[ctypes.CDLL], str]

    @property
    def how_to_get(self) -> str:
        return (
            f"{self.name} was not found: `apt install {self.debian_package}`,"
            f" `conda install -c conda-forge {self.conda_package}`, or give --peers FOLDER"
        )

    def find(self, folders: Sequence[Path] = ()) -> Path | None:
        """The library's real path, as /proc/PID/maps will show it."""
        for folder in _search_path(folders):
            for pattern in self.file_patterns:
                for path in sorted(folder.glob(pattern), reverse=True):
                    if path.is_file():
                        return path.resolve()
        return None

    def loaded_version(self) -> str:
        try:
            return self.read_version(ctypes.CDLL(None))
        except AttributeError:
            return "unknown"


JEMALLOC = Peer("jemalloc", ("libjemalloc.so*",), "libjemalloc2", "jemalloc", _jemalloc_version)
MIMALLOC = Peer("mimalloc", ("libmimalloc.so*",), "libmimalloc2.0", "mimalloc", _mimalloc_version)
TCMALLOC = Peer(
    "tcmalloc",
    ("libtcmalloc_minimal.so*", "libtcmalloc.so*"),
    "libtcmalloc-minimal4",
    "gperftools",
    _tcmalloc_version,
)
PEERS = {peer.name: peer for peer in (TCMALLOC, MIMALLOC, JEMALLOC)}


def _search_path(folders: Sequence[Path]) -> Iterator[Path]:
    for folder in folders:
        yield from (folder, folder / "lib")
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    for prefix in filter(None, (os.environ.get("CONDA_PREFIX"), sys.prefix, "/usr/local", "/usr")):
        yield Path(prefix, "lib", sysconfig.get_config_var("MULTIARCH") or "")
        yield from (Path(prefix, "lib64"), Path(prefix, "lib"))
