"""Waiting for a condition, which a test does in place of a fixed sleep."""

import re
import time
from pathlib import Path


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.01)


def _sleeps_of_the_release_thread():
    for status in Path("/proc/self/task").glob("*/status"):
        try:
            text = status.read_text()
        except OSError:  # the thread has ended
            continue
        if text.startswith("Name:\tinferpool\n"):
            return int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", text, re.MULTILINE)[1])
    return 0


def wait_for_the_release_thread():
    """Until it has woken and slept again, for a test of what it must leave alone."""
    before = _sleeps_of_the_release_thread()
    wait_until(lambda: _sleeps_of_the_release_thread() >= before + 2)
