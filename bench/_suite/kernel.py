"""The kernel's own figures for a process."""

from __future__ import annotations

import re
import resource
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil


def resident_and_peak_bytes(pid: int | str = "self") -> tuple[int, int]:
    """VmRSS and VmHWM, which psutil does not report. Both are 0 once the process has exited."""
    found = re.findall(rb"^Vm(RSS|HWM):\s*(\d+)", Path(f"/proc/{pid}/status").read_bytes(), re.M)
    kibibytes = dict(found)
    resident = int(kibibytes.get(b"RSS", 0))
    return resident << 10, int(kibibytes.get(b"HWM", resident)) << 10


def total_rss(pids: Iterable[int]) -> int:
    """Quick to read, but counts a shared page once for each process."""
    return _total(pids, lambda process: process.memory_info().rss)


def total_pss(pids: Iterable[int]) -> int:
    """Counts a shared page once, but takes the kernel milliseconds to work out."""
    return _total(pids, lambda process: process.memory_full_info().pss)


def total_overcount(pids: Iterable[int]) -> int:
    """How far `total_rss` lies above `total_pss`. Both come from one walk of each process."""
    kibibytes = 0
    for pid in pids:
        with suppress(OSError):  # it has exited
            text = Path(f"/proc/{pid}/smaps_rollup").read_bytes()
            sizes = dict(re.findall(rb"^(Rss|Pss):\s*(\d+)", text, re.M))
            kibibytes += int(sizes.get(b"Rss", 0)) - int(sizes.get(b"Pss", 0))
    return kibibytes << 10


def _total(pids: Iterable[int], size_of: Callable[[psutil.Process], int]) -> int:
    total = 0
    for pid in pids:
        with suppress(psutil.Error):  # it has exited
            total += size_of(psutil.Process(pid))
    return total


def reset_peak() -> bool:
    """Start VmHWM again from VmRSS. Some sandboxes cannot."""
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True


def page_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def mapped_files(pid: int | str = "self") -> set[str]:
    """Not psutil's `memory_maps`, which walks the page tables and so slows the process."""
    lines = Path(f"/proc/{pid}/maps").read_text(errors="surrogateescape").splitlines()
    return {fields[5] for line in lines if len(fields := line.split(maxsplit=5)) == 6}
