"""Starting a command with the malloc library preloaded."""

from __future__ import annotations

import os
import re
import shutil
import stat
import struct
from collections.abc import Mapping
from pathlib import Path

from inferpool._errors import ConfigError
from inferpool._files import _installed

_ALLOCATORS = re.compile(
    r"lib(jemalloc|tcmalloc|mimalloc|snmalloc|tbbmalloc_proxy|rpmalloc|hoard|hardened_malloc"
    r"|scudo|[alt]san|clang_rt\.[almt]san|c_malloc_debug)"
)
_NAME = "libinferpool_malloc.so"
_PT_INTERP = 3


def library_path() -> Path:
    return Path(_installed("lib", _NAME)).resolve()


def preload_variables(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """What to add to `environment`. Other preloaded libraries stay, and stay first."""
    library = str(library_path())
    if re.search(r"[ :]", library):
        raise ConfigError(f"inferpool: LD_PRELOAD cannot hold a space or a colon, as in {library}")
    entries = re.findall(r"[^ :]+", environment.get("LD_PRELOAD", ""))
    others = [entry for entry in entries if Path(entry).name != _NAME]
    for entry in others:
        if _ALLOCATORS.match(Path(entry).name):
            raise ConfigError(
                f"inferpool: LD_PRELOAD already has an allocator, {entry}; "
                "remove it to use --malloc"
            )
    return {"LD_PRELOAD": ":".join([*others, library])}


def _is_static(head: bytes) -> bool:
    """Whether this is the start of a 64-bit ELF program that names no dynamic loader."""
    if not head.startswith(b"\x7fELF\x02"):
        return False
    try:
        table, entry_size, count = struct.unpack_from("=32xQ14xHH", head)
        kinds = [struct.unpack_from("=I", head, table + entry_size * n)[0] for n in range(count)]
    except (struct.error, OverflowError):
        return False
    return _PT_INTERP not in kinds


def _gains_privileges(path: Path) -> bool:
    status = path.stat()
    return bool(
        (status.st_mode & stat.S_ISUID and status.st_uid != os.getuid())
        or (status.st_mode & stat.S_ISGID and status.st_gid != os.getgid())
    )


def _gains_capabilities(path: Path) -> bool:
    try:
        return os.getuid() != 0 and bool(os.getxattr(path, "security.capability"))
    except OSError:
        return False


def preload_obstacle(program: str) -> str | None:
    """A sentence on why `program` would ignore LD_PRELOAD, if it would."""
    found = shutil.which(program)
    if found is None:
        return None
    path = Path(found)
    if _gains_privileges(path):
        return f"{path} is setuid or setgid, so it ignores LD_PRELOAD and keeps its own malloc"
    if _gains_capabilities(path):
        return f"{path} has file capabilities, so it ignores LD_PRELOAD and keeps its own malloc"
    try:
        with path.open("rb") as file:
            head = file.read(4096)
    except OSError:
        return None
    if _is_static(head):
        return f"{path} is linked statically, so it ignores LD_PRELOAD and keeps its own malloc"
    return None
