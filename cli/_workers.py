"""Finding the user's processes that have a pool, and reading their figures from outside."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inferpool._ffi import ffi, lib
from inferpool._native import text_of
from inferpool._stats_page import read_stats_page

_MAPPING_PSS = re.compile(rb"\n(?:([0-9a-f]+)-|Pss: +(\d+) kB)")
_PROBLEMS = {
    lib.INFERPOOL_PRIVATE_OTHER_VERSION: "it runs another version of inferpool",
    lib.INFERPOOL_PRIVATE_GARBLED: "its figures make no sense",
}
_NO_STATS_PAGE = (
    "it has loaded inferpool but shows no pool (none made yet, little use of malloc, an older "
    "version, no room in /dev/shm, or its descriptors closed)"
)


@dataclass(frozen=True)
class Container:
    kind: str  # "cgroup", or "machine" where that has less room
    limit_bytes: int
    used_bytes: int
    headroom_bytes: int
    pids: list[int]


@dataclass(frozen=True)
class Worker:
    pid: int
    parent_pid: int
    name: str
    command: list[str]
    stopped: bool
    hooked: list[str]
    live_bytes: int
    cached_bytes: int
    overdrawn_bytes: int
    outside_bytes: int
    pss_bytes: int
    limit_bytes: int | None
    shared_limit_bytes: int | None
    requests_running: int | None
    requests_waiting: int | None
    refusals: int


@dataclass(frozen=True)
class Unreadable:
    pid: int
    name: str
    reason: str


@dataclass
class Survey:
    processes: list[Worker] = field(default_factory=list)
    containers: list[Container] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)


class _CannotRead(Exception):
    """The process may have a pool. The argument says why it cannot be shown."""


def survey() -> Survey:
    """Takes no lock that a worker could hold, and asks no worker for anything."""
    found = Survey()
    for pid in sorted(int(each.name) for each in Path("/proc").glob("[0-9]*")):
        folder = Path(f"/proc/{pid}")
        # Any process may end while it is read.
        with suppress(OSError):
            status = _status(folder)
            if pid == os.getpid() or int(status["Uid"].split()[1]) != os.geteuid():
                continue
            try:
                if seen := _worker_stats(folder, status):
                    found.processes.append(_worker(folder, status, seen))
            except _CannotRead as reason:
                found.unreadable.append(Unreadable(pid, _name(folder), str(reason)))
    found.containers = _containers(worker.pid for worker in found.processes)
    return found


def _text(file: Path) -> str:
    return file.read_bytes().decode(errors="replace")


def _name(folder: Path) -> str:
    return _text(folder / "comm").removesuffix("\n")


def _status(folder: Path) -> dict[str, str]:
    lines = (line.partition(":") for line in _text(folder / "status").split("\n"))
    return {key: value.strip() for key, _, value in lines}


def _own_stats_page(folder: Path, status: dict[str, str]) -> Any:
    own_pid = int(status.get("NSpid", folder.name).split()[-1])
    seen = ffi.new("inferpool_private_worker_stats *")
    for link in (folder / "fd").iterdir():
        outcome = read_stats_page(link, seen)
        # Around a fork, and in another `top`, a process has pages that are not its own.
        if outcome == lib.INFERPOOL_PRIVATE_NO_STATS_PAGE or seen.pid != own_pid:
            continue
        if outcome in _PROBLEMS:
            raise _CannotRead(_PROBLEMS[outcome])
        return seen
    return None


def _worker_stats(folder: Path, status: dict[str, str]) -> Any:
    if "VmSize" not in status:
        return None  # a zombie, or a thread of the kernel's
    try:
        seen = _own_stats_page(folder, status)
        if seen is None and b"/libinferpool" in (folder / "maps").read_bytes():
            raise _CannotRead(_NO_STATS_PAGE)
    except PermissionError:
        raise _CannotRead("the kernel hides it, as it does after a change of user") from None
    return seen


def _proportional_sizes(folder: Path, ranges: list[range]) -> tuple[int, int]:
    """The process's PSS, and the part of it that lies outside the pool's addresses."""
    mappings = b"\n" + (folder / "smaps").read_bytes()
    total = outside = 0
    is_pooled = False
    for address, kibibytes in _MAPPING_PSS.findall(mappings):
        if address:
            start = int(address, 16)
            is_pooled = any(start in addresses for addresses in ranges)
        else:
            total += int(kibibytes) << 10
            outside += 0 if is_pooled else int(kibibytes) << 10
    return total, outside


def _limit(size: int) -> int | None:
    return None if size == lib.INFERPOOL_NO_LIMIT else size


def _worker(folder: Path, status: dict[str, str], seen: Any) -> Worker:
    pss, outside = _proportional_sizes(folder, [range(*ends) for ends in seen.ranges if ends[1]])
    return Worker(
        pid=int(folder.name),
        parent_pid=int(status["PPid"]),
        name=_name(folder),
        command=_text(folder / "cmdline").rstrip("\0").split("\0"),
        stopped=status["State"].startswith(("T", "t")),
        hooked=sorted(text_of(seen.hooked).split()),
        live_bytes=seen.live_bytes,
        cached_bytes=seen.held_bytes - seen.live_bytes,
        overdrawn_bytes=seen.overdrawn_bytes,
        outside_bytes=outside,
        pss_bytes=pss,
        limit_bytes=_limit(seen.limit_bytes),
        shared_limit_bytes=_limit(seen.shared_limit_bytes),
        requests_running=seen.requests_running if seen.counts_requests else None,
        requests_waiting=seen.requests_waiting if seen.counts_requests else None,
        refusals=seen.refusals,
    )


def _containers(pids: Iterable[int]) -> list[Container]:
    found: dict[tuple[int, int], Container] = {}
    room = ffi.new("inferpool_private_container *")
    for pid in pids:
        if lib.inferpool_private_get_container(pid, room):
            kind = "machine" if room.is_machine else "cgroup"
            headroom = max(room.limit_bytes - room.used_bytes, 0)
            new = Container(kind, room.limit_bytes, room.used_bytes, headroom, [])
            found.setdefault((room.identity, room.limit_bytes), new).pids.append(pid)
    return list(found.values())
