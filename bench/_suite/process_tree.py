"""Running a command and measuring it together with every process that it starts."""

from __future__ import annotations

import ctypes
import os
import resource
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import psutil

from inferpool.bench._suite import kernel
from inferpool.bench._suite.errors import BenchError, timed_out

_PR_SET_CHILD_SUBREAPER = 36
_LONGEST_PAUSE = 0.02
_PAUSE_PER_SAMPLING_SECOND = 20  # sampling takes a twentieth of one core at most
_GRACE_SECONDS = 2


class _Tree:
    """The processes that descend from this one from now on."""

    def __init__(self) -> None:
        # Orphans then come to this process instead of to init, and stay in the tree.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        # A shell can leave children behind when it execs: `server & exec ...`, `> >(tee log)`.
        self._inherited = set(psutil.Process().children(recursive=True))
        self.usages: list[resource.struct_rusage] = []

    def members(self) -> list[psutil.Process]:
        descendants = psutil.Process().children(recursive=True)
        others = set(self._inherited)
        for inherited in self._inherited:
            with suppress(psutil.Error):
                others.update(inherited.children(recursive=True))
        return [process for process in descendants if process not in others]

    def reap(self, seconds: float) -> bool:
        """Collect members as they end, for `seconds` at most. Returns whether none is left."""
        deadline = time.monotonic() + seconds
        while members := self.members():
            if time.monotonic() > deadline:
                return False
            for member in members:
                with suppress(ChildProcessError):  # its parent is still there to collect it
                    pid, _, usage = os.wait4(member.pid, os.WNOHANG)
                    if pid:
                        self.usages.append(usage)
            time.sleep(0.01)
        return True

    def stop(self) -> int:
        """End every member, and return how many there were."""
        stopped: set[int] = set()
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for member in self.members():
                with suppress(psutil.Error):
                    end(member)
                    stopped.add(member.pid)
            if self.reap(_GRACE_SECONDS):
                break
        return len(stopped)


@dataclass
class _Seen:
    peak_bytes: int = 0
    bytes_at_last_look: int = 0
    has_library: bool = False


@dataclass
class _Sampler:
    tree: _Tree
    library: str | None  # a path or a file name
    on_look: Callable[[int], None]
    peak_bytes: int = 0
    processes: dict[int, _Seen] = field(default_factory=dict)

    def run_until(self, stop: threading.Event) -> None:
        pause = 0.001  # short at first, to catch a short command
        while True:
            started = time.thread_time()
            self._sample()
            if stop.wait(max(pause, (time.thread_time() - started) * _PAUSE_PER_SAMPLING_SECOND)):
                return
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _sample(self) -> None:
        resident = {process.pid: self._look_at(process.pid) for process in self.tree.members()}
        # The summed Pss is slow to read, and cannot be a new peak unless the summed Rss is.
        if len(resident) > 1 and sum(resident.values()) > self.peak_bytes:
            self.peak_bytes = max(self.peak_bytes, kernel.total_pss(resident))

    def _look_at(self, pid: int) -> int:
        try:
            resident, peak = kernel.resident_and_peak_bytes(pid)
            seen = self.processes.setdefault(pid, _Seen())
            seen.peak_bytes = max(seen.peak_bytes, peak)
            self.peak_bytes = max(self.peak_bytes, peak)
            # A process that has grown may have called exec, so its libraries are read again.
            has_grown = resident > 1.5 * seen.bytes_at_last_look
            is_due = self.library and (has_grown or not seen.has_library)
            if is_due and (files := kernel.mapped_files(pid)):
                seen.has_library = any(self.library in (file, Path(file).name) for file in files)
                seen.bytes_at_last_look = resident
        except OSError:
            return 0
        with suppress(OSError):
            self.on_look(pid)
        return resident

    @property
    def largest_has_library(self) -> bool:
        seen = self.processes.values()
        return max(seen, key=lambda each: each.peak_bytes, default=_Seen()).has_library


@dataclass(frozen=True, kw_only=True)
class Outcome:
    exit_code: int
    seconds: float
    faults: int
    peak_bytes: int
    largest_has_library: bool
    processes_with_library: int
    stopped_processes: int


def _wait(process: subprocess.Popen[bytes], timeout: float | None) -> resource.struct_rusage:
    """Popen's own wait drops the usage, and with a timeout it polls, which blurs the time."""
    expired = threading.Event()

    def give_up() -> None:
        expired.set()
        with suppress(psutil.Error):
            psutil.Process(process.pid).kill()

    alarm = threading.Timer(timeout or threading.TIMEOUT_MAX, give_up)
    alarm.start()
    try:
        _, status, usage = os.wait4(process.pid, 0)
    finally:
        alarm.cancel()
    process.returncode = os.waitstatus_to_exitcode(status)
    if expired.is_set():
        raise timed_out(timeout)
    return usage


def run_tree(
    command: Sequence[str],
    environment: Mapping[str, str],
    streams: tuple[IO[bytes], IO[bytes]],
    *,
    library: str | None,
    timeout: float | None,
    on_look: Callable[[int], None] = lambda pid: None,
) -> Outcome:
    """Whatever this process starts meanwhile counts as the command's."""
    tree = _Tree()
    sampler, stop = _Sampler(tree, library, on_look), threading.Event()
    sampling = threading.Thread(target=sampler.run_until, args=(stop,), daemon=True)
    started = time.perf_counter()
    try:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=streams[0], stderr=streams[1]
        )
    except OSError as error:
        raise BenchError(f"cannot start {command[0]}: {error.strerror}") from error
    try:
        sampling.start()
        tree.usages.append(_wait(process, timeout))
        seconds = time.perf_counter() - started
        tree.reap(_GRACE_SECONDS)
    finally:
        stop.set()
        stopped_processes = tree.stop()
    sampling.join()

    # ru_maxrss misses no spike, but a child inherits this process's own peak at the fork.
    reported_peak = max(usage.ru_maxrss for usage in tree.usages) << 10
    is_inherited = reported_peak <= kernel.resident_and_peak_bytes()[1] + (1 << 20)
    return Outcome(
        exit_code=process.returncode,
        seconds=seconds,
        faults=sum(usage.ru_minflt + usage.ru_majflt for usage in tree.usages),
        peak_bytes=max(sampler.peak_bytes, 0 if is_inherited else reported_peak),
        largest_has_library=sampler.largest_has_library,
        processes_with_library=sum(seen.has_library for seen in sampler.processes.values()),
        stopped_processes=stopped_processes,
    )
