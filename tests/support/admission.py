"""Requests that a test starts and ends at moments of its choosing."""

import contextvars
import threading
import time
from concurrent.futures import Future

import inferpool
from support import MIB

PATIENCE_SECONDS = 60


def take(mib):
    return inferpool.default_pool().empty(int(mib * MIB), "uint8", capacity=int(mib * MIB))


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def until_waiting(count):
    until(lambda: inferpool.stats().requests_waiting == count)


def in_background(work, *arguments):
    """A future for `work`, on a thread that is no part of the caller's request."""
    future = Future()

    def run():
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    contextvars.Context().run(threading.Thread(target=run, daemon=True).start)
    return future


def serve(name, mib, size=None):
    with inferpool.request(name, size):
        take(mib)


def teach(**needs):
    for name, mib in needs.items():
        serve(name, mib)


class Held:
    """A request that has started or joined the queue, and holds `mib` until it is ended."""

    def __init__(self, name, mib=0, size=None):
        self.started, self._may_end = threading.Event(), threading.Event()
        waiting = inferpool.stats().requests_waiting
        self.outcome = in_background(self._run, name, mib, size)
        until(
            lambda: (
                self.started.is_set()
                or self.outcome.done()
                or inferpool.stats().requests_waiting > waiting
            )
        )

    def _run(self, name, mib, size):
        with inferpool.request(name, size):
            tensor = take(mib)
            self.started.set()
            assert self._may_end.wait(PATIENCE_SECONDS)
            del tensor

    @property
    def runs(self):
        return self.started.is_set()

    def until_running(self):
        assert self.started.wait(PATIENCE_SECONDS)

    def end(self):
        self._may_end.set()
        self.outcome.result(PATIENCE_SECONDS)


def is_too_large(error):
    return inferpool.is_limit_error(error) and not inferpool.is_busy_error(error)
