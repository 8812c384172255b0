"""Where and with what a benchmark ran."""

from __future__ import annotations

import os
import platform
import re
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path

from inferpool._ffi import ffi, lib
from inferpool._native import text_of
from inferpool.bench._suite.results import Machine, Results


def _processor() -> str:
    named = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1].strip() if named else platform.machine()


def start_results(idle_seconds: float) -> Results:
    system = ffi.new("inferpool_private_system *")
    lib.inferpool_private_get_system(system)
    return Results(
        started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        machine=Machine(
            processor=_processor(),
            cores=len(os.sched_getaffinity(0)),
            memory_bytes=min(system.physical_bytes, system.cgroup_limit_bytes),
            kernel=platform.release(),
            huge_page_mode=text_of(system.huge_page_mode),
            page_moves=bool(system.page_moves),
        ),
        versions={
            "inferpool": version("inferpool"),
            "python": platform.python_version(),
            "libc": " ".join(platform.libc_ver()).strip() or "unknown",
        },
        idle_seconds=idle_seconds,
    )
