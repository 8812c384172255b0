"""Forked processes that a test steers line by line."""

import multiprocessing
import os
import signal
import time

import numpy as np

import inferpool
from support import MIB

PATIENCE_SECONDS = 120
FORK = multiprocessing.get_context("fork")


def take(mebibytes, touch=True):
    """A tensor from the default pool, or None if it is refused."""
    try:
        tensor = inferpool.default_pool().empty(int(mebibytes * MIB), "uint8")
    except inferpool.PoolLimitError:
        return None
    if touch:
        write(tensor)
    return tensor


def write(tensor):
    np.asarray(tensor)[::4096] = 1


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Worker:
    """`worker("x = take(8)")` runs code there, and returns an expression's value."""

    def __init__(self, **names):
        self._pipe, theirs = FORK.Pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                self._pipe.close()
                _obey(theirs, globals() | names)
            finally:
                os._exit(1)
        theirs.close()

    def send(self, code):
        self._pipe.send(code)

    def receive(self):
        assert self._pipe.poll(PATIENCE_SECONDS), "the worker hangs"
        answer = self._pipe.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def __call__(self, code):
        self.send(code)
        return self.receive()

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)


def _obey(pipe, names):
    while True:
        source = pipe.recv()
        try:
            code = compile(source, "<test>", "eval")
        except SyntaxError:
            code = compile(source, "<test>", "exec")
        try:
            pipe.send(eval(code, names))
        except Exception as error:
            pipe.send(error)
