"""Real cgroups, v1 or v2. For the guest only."""

import os
import signal
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from support import MIB

ROOT = Path("/sys/fs/cgroup")
V2 = (ROOT / "cgroup.controllers").exists()


def _kills_so_far():
    counters = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return int(counters["oom_kill"])


class Cgroup:
    outermost = None

    def __init__(self, mebibytes=None, parent=None):
        above = (parent or Cgroup.outermost).path if Cgroup.outermost else ROOT
        if V2:
            (above / "cgroup.subtree_control").write_text("+memory")
        self.path = Path(tempfile.mkdtemp(dir=above))
        self._kills_before = _kills_so_far()
        if mebibytes:
            self.set("memory.max" if V2 else "memory.limit_in_bytes", mebibytes * MIB)

    @classmethod
    @contextmanager
    def for_scenario(cls):
        """Holds all the groups that are made meanwhile, and ends their processes."""
        assert "console=ttyS0 quiet" in Path("/proc/cmdline").read_text(), "not in the guest"
        cls.outermost = None
        cls.outermost = cls()
        yield cls.outermost
        for listing in cls.outermost.path.rglob("cgroup.procs"):
            for pid in listing.read_text().split():
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)

    def set(self, name, value):
        (self.path / name).write_text(str(value))

    def enter(self):
        self.set("cgroup.procs", os.getpid())
        return self

    def usage(self):
        return int((self.path / ("memory.current" if V2 else "memory.usage_in_bytes")).read_text())

    def peak(self):
        return int((self.path / ("memory.peak" if V2 else "memory.max_usage_in_bytes")).read_text())

    def kills(self):
        return _kills_so_far() - self._kills_before
