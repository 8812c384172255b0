"""The kernel's own figures for a process."""

from __future__ import annotations

import resource
from pathlib import Path


def _sizes(path: Path) -> dict[str, int]:
    lines = (line.split() for line in path.read_text(errors="replace").splitlines())
    return {words[0].rstrip(":"): int(words[1]) << 10 for words in lines if words[2:] == ["kB"]}


def resident_and_peak_bytes(pid: int | str = "self") -> tuple[int, int]:
    """VmRSS and VmHWM, which are 0 once the process has exited."""
    sizes = _sizes(Path(f"/proc/{pid}/status"))
    resident = sizes.get("VmRSS", 0)
    return resident, sizes.get("VmHWM", resident)


def proportional_bytes(pid: int) -> int:
    """Resident bytes with each shared page divided among its users, so that sums are right."""
    return _sizes(Path(f"/proc/{pid}/smaps_rollup")).get("Pss", 0)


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
    lines = Path(f"/proc/{pid}/maps").read_text(errors="surrogateescape").splitlines()
    return {fields[5] for line in lines if len(fields := line.split(maxsplit=5)) == 6}
