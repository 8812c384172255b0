"""A measured process: starting it, calling the methods of an object in it, and ending it."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple

from inferpool.bench._suite.errors import BenchError, process_failure, timed_out

_PR_SET_PDEATHSIG = 1
_SECONDS_TO_EXIT = 10
_QUIET_AND_OFFLINE = {
    "PYTHONSAFEPATH": "1",
    "PYTHONHASHSEED": "0",
    "HF_HUB_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


class Child:
    """A fresh Python that runs `main(connections)`, which passes them to `answer_calls`.

    `main`, the calls' arguments and their results are pickled. Each channel carries one call at
    a time, so a child that serves several threads of its parent needs a channel for each.
    """

    def __init__(
        self,
        main: Callable[[Sequence[Connection]], None],
        environment: Mapping[str, str],
        log: Path,
        timeout: float | None,
        channels: int = 1,
    ) -> None:
        self.log, self._timeout = log, timeout
        self.restart_timeout()
        pipes = [Pipe() for _ in range(channels)]
        descriptors = [theirs.fileno() for _, theirs in pipes]
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, *map(str, descriptors)],
                env={**environment, **_QUIET_AND_OFFLINE},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=descriptors,
                # Or the shell's job control would resume a paused child along with its parent.
                start_new_session=True,
            )
        for _, theirs in pipes:
            theirs.close()
        self.channels = [Channel(self, ours) for ours, _ in pipes]
        self.call = self.channels[0].call
        with suppress(ConnectionError):  # the first call says how the child ended
            pipes[0][0].send(main)

    def __enter__(self) -> Child:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type:
            self.kill()
        self.close()
        if self.process.returncode and not error_type:
            raise process_failure(self.process.returncode, self.log)

    def restart_timeout(self) -> None:
        self._started = time.monotonic()

    def seconds_left(self) -> float | None:
        """Raises once the timeout has passed."""
        if self._timeout is None:
            return None
        if (left := self._started + self._timeout - time.monotonic()) <= 0:
            raise timed_out(self._timeout)
        return left

    def pause(self) -> None:
        self.process.send_signal(signal.SIGSTOP)
        if self.process.returncode is None:
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        """Also kills the processes that it has forked."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        """Let it exit normally, so that its pool ends its profile and removes its ledger."""
        for channel in self.channels:
            channel.connection.close()
        self.resume()
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_SECONDS_TO_EXIT)
        finally:
            self.kill()
            self.process.wait()


class Channel(NamedTuple):
    child: Child
    connection: Connection

    def send(self, method: str, *arguments: object) -> None:
        with suppress(ConnectionError):  # `receive` says how the child ended
            self.connection.send((method, arguments))

    def receive(self) -> Any:
        try:
            while not self.connection.poll(self.child.seconds_left()):
                pass
            return self.connection.recv()
        except (EOFError, ConnectionError):
            raise process_failure(self.child.process.wait(), self.child.log) from None

    def call(self, method: str, *arguments: object) -> Any:
        self.send(method, *arguments)
        return self.receive()


def call_all(channels: Sequence[Channel], method: str) -> list[Any]:
    """All calls are sent before any result is read, so the results are of nearly one moment."""
    for channel in channels:
        channel.send(method)
    return [channel.receive() for channel in channels]


def answer_calls(target: object, connection: Connection) -> None:
    """In the child: run the parent's calls on `target`, until the parent closes the channel."""
    while True:
        try:
            method, arguments = connection.recv()
        except (EOFError, ConnectionError):
            return
        connection.send(getattr(target, method)(*arguments))


def answer_calls_in_thread(target: object, connection: Connection) -> None:
    def answer_or_exit() -> None:
        try:
            answer_calls(target, connection)
        except Exception:
            traceback.print_exc()
            os._exit(1)  # or the parent would wait for its result for ever

    threading.Thread(target=answer_or_exit, daemon=True).start()


def _main(descriptors: Sequence[str]) -> None:
    # A paused process would never notice that its parent has died.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, *map(ctypes.c_ulong, (signal.SIGKILL, 0, 0, 0)))
    connections = [Connection(int(descriptor)) for descriptor in descriptors]
    try:
        connections[0].recv()(connections)
    except BenchError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main(sys.argv[1:])
