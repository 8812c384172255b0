"""Finding the user's processes that have a pool, and reading their figures from outside."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from inferpool._ffi import ffi, lib
from inferpool._native import text_of
from inferpool._stats_page import read_stats_page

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
class Service:
    """A group under INFERPOOL_MEMORY, as its members last measured it."""

    group: str | None
    memory_bytes: int
    used_bytes: int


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
    spilled_bytes: int
    outside_bytes: int
    pss_bytes: int
    limit_bytes: int | None
    shared_limit_bytes: int | None
    group: str | None
    requests_running: int | None
    requests_waiting: int | None
    refusals: int


@dataclass(frozen=True)
class Unreadable:
    pid: int
    name: str
    reason: str


@dataclass
class Snapshot:
    processes: list[Worker] = field(default_factory=list)
    containers: list[Container] = field(default_factory=list)
    services: list[Service] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)


class _CannotRead(Exception):
    """The process may have a pool. The argument says why it cannot be shown."""


def take_snapshot(group: str | None = None) -> Snapshot:
    """Takes no lock that a worker could hold, and asks no worker for anything."""
    found, pages = Snapshot(), []
    for process in psutil.process_iter():
        # Any process may end while it is read.
        with suppress(OSError, psutil.Error):
            if process.pid == os.getpid() or process.uids().effective != os.geteuid():
                continue
            try:
                seen = _worker_stats(process)
                if seen and group in (None, text_of(seen.group)):
                    found.processes.append(_worker(process, seen))
                    pages.append(seen)
            except _CannotRead as reason:
                if group is None:
                    found.unreadable.append(Unreadable(process.pid, _name(process), str(reason)))
    found.services = _services(pages)
    # A server's master has no pool of its own, and that is no problem.
    masters = {(worker.parent_pid, _NO_STATS_PAGE) for worker in found.processes}
    found.unreadable = [each for each in found.unreadable if (each.pid, each.reason) not in masters]
    found.containers = _containers(worker.pid for worker in found.processes)
    return found


def _read(process: psutil.Process, file: str) -> str:
    """For what psutil lacks, and for names and commands, which it rewrites."""
    return Path(f"/proc/{process.pid}/{file}").read_bytes().decode(errors="replace")


def _name(process: psutil.Process) -> str:
    return _read(process, "comm").removesuffix("\n")


def _own_stats_page(process: psutil.Process) -> Any:
    in_namespace = re.search(r"^NSpid:.*\s(\d+)$", _read(process, "status"), re.MULTILINE)
    own_pid = int(in_namespace[1]) if in_namespace else process.pid
    seen = ffi.new("inferpool_private_worker_stats *")
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        outcome = read_stats_page(link, seen)
        # Around a fork, and in another `top`, a process has pages that are not its own.
        if outcome == lib.INFERPOOL_PRIVATE_NO_STATS_PAGE or seen.pid != own_pid:
            continue
        if outcome in _PROBLEMS:
            raise _CannotRead(_PROBLEMS[outcome])
        return seen
    return None


def _worker_stats(process: psutil.Process) -> Any:
    if not process.memory_info().vms:
        return None  # a zombie, or a thread of the kernel's
    try:
        seen = _own_stats_page(process)
        if seen is None and "/libinferpool" in _read(process, "maps"):
            raise _CannotRead(_NO_STATS_PAGE)
    except PermissionError:
        raise _CannotRead("the kernel hides it, as it does after a change of user") from None
    return seen


def _proportional_sizes(process: psutil.Process, ranges: list[range]) -> tuple[int, int]:
    """The process's PSS, and the part of it that lies outside the pool's addresses."""
    sizes = {int(m.addr.partition("-")[0], 16): m.pss for m in process.memory_maps(grouped=False)}
    outside = (size for start, size in sizes.items() if not any(start in each for each in ranges))
    return sum(sizes.values()), sum(outside)


def _limit(size: int) -> int | None:
    return None if size == lib.INFERPOOL_NO_LIMIT else size


def _worker(process: psutil.Process, seen: Any) -> Worker:
    pss, outside = _proportional_sizes(process, [range(*ends) for ends in seen.ranges if ends[1]])
    return Worker(
        pid=process.pid,
        parent_pid=process.ppid(),
        name=_name(process),
        command=_read(process, "cmdline").rstrip("\0").split("\0"),
        stopped=process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP),
        hooked=sorted(text_of(seen.hooked).split()),
        live_bytes=seen.live_bytes,
        cached_bytes=seen.held_bytes - seen.live_bytes,
        overdrawn_bytes=seen.overdrawn_bytes,
        spilled_bytes=seen.spilled_bytes,
        outside_bytes=outside,
        pss_bytes=pss,
        limit_bytes=_limit(seen.limit_bytes),
        shared_limit_bytes=_limit(seen.shared_limit_bytes),
        group=text_of(seen.group) or None,
        requests_running=seen.requests_running if seen.counts_requests else None,
        requests_waiting=seen.requests_waiting if seen.counts_requests else None,
        refusals=seen.refusals,
    )


def _services(pages: Iterable[Any]) -> list[Service]:
    latest = {
        (text_of(seen.group) or None, seen.memory_bytes): seen.footprint_bytes
        for seen in sorted(pages, key=lambda seen: seen.footprint_ns)
        if _limit(seen.memory_bytes) and seen.footprint_bytes
    }
    return [Service(group, memory, used) for (group, memory), used in latest.items()]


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
