"""Runs a command, and writes down the kernel's peak for its largest process, in bytes.

python peak_memory.py FILE COMMAND...

A child's peak starts at its parent's size, so pytest cannot be that parent.
"""

import ctypes
import os
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
TIMEOUT_SECONDS = 200


def main(file, *command):
    # Only processes that are waited for count, and nobody waits for a fork server.
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    child = os.posix_spawn(command[0], command, os.environ, setpgroup=0)
    for reason_to_stop in (signal.SIGALRM, signal.SIGINT):
        signal.signal(reason_to_stop, lambda *_: os.killpg(child, signal.SIGKILL))
    signal.alarm(TIMEOUT_SECONDS)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with suppress(ChildProcessError):
        while True:
            os.wait()
    Path(file).write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024))
    sys.exit(exit_code if exit_code >= 0 else 128 - exit_code)


if __name__ == "__main__":
    main(*sys.argv[1:])
