"""A service that any system call outside systemd's @system-service set would kill."""

import ctypes
import subprocess
import sys
import time

KILL_PROCESS, ALLOW = 0x80000000, 0x7FFF0000


def calls_in(group):
    listing = subprocess.check_output(["systemd-analyze", "syscall-filter", group], text=True)
    for line in map(str.strip, listing.splitlines()[1:]):
        if line.startswith("@"):
            yield from calls_in(line)
        elif line and not line.startswith("#"):
            yield line


def allow_only(calls):
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(KILL_PROCESS))
    for call in calls:
        # Calls of other architectures have negative numbers.
        if (number := seccomp.seccomp_syscall_resolve_name(call.encode())) >= 0:
            assert seccomp.seccomp_rule_add(rules, ALLOW, number, 0) == 0
    assert seccomp.seccomp_load(rules) == 0


allow_only(set(calls_in("@system-service")))

import numpy as np  # noqa: E402

recent = []
for megabytes in (5, 30, 1, 12, 50, 2, 24, 70, 9):
    recent = [*recent[-2:], np.zeros(megabytes << 20, np.uint8) + 1]
    recent[-1].resize(len(recent[-1]) * 3 // 2, refcheck=False)
    print(np.count_nonzero(recent[-1]), flush=True)
del recent[:2]
time.sleep(3)  # idle, which is when an allocator tidies up
print(subprocess.call([sys.executable, "-c", "import numpy; print(numpy.ones(1 << 22).sum())"]))
