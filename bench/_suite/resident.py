"""A measured process that lives through all rounds, and is stopped between its turns.

Stopped, its thread pools cannot spin on the cores that the next contender needs.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from inferpool.bench._suite.errors import BenchError, process_failure, timed_out
from inferpool.bench._suite.job import Job, job_environment

_PR_SET_PDEATHSIG = 1


class Resident:
    def __init__(self, variables: dict[str, str], log: Path, timeout: float | None) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs, log.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                env=job_environment(variables),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                # Or else the shell's job control would resume it along with this process.
                start_new_session=True,
            )
            ours.settimeout(timeout)
            self._channel = ours.makefile("rwb")
        self._log, self._timeout = log, timeout
        self.pid = self._process.pid

    def ask(self, order: str, *arguments: Any) -> Any:
        """Resume the process, have it carry out an order, and stop it."""
        self.resume()
        try:
            self._channel.write(json.dumps([order, *arguments]).encode() + b"\n")
            self._channel.flush()
            answer = self._channel.readline()
        except TimeoutError as error:
            raise timed_out(self._timeout) from error
        except ConnectionError:
            answer = b""
        if not answer.endswith(b"\n"):
            raise process_failure(self._process.wait(), self._log)
        self.pause()
        return json.loads(answer)

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def pause(self) -> None:
        self._process.send_signal(signal.SIGSTOP)
        if self._process.returncode is None:
            os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(ConnectionError):  # from an order that was never sent
            self._channel.close()


def _carry_out_orders(descriptor: int) -> None:
    from inferpool.bench._suite.measurement import Measurement

    # A stopped process would never notice that its parent has gone.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, *map(ctypes.c_ulong, (signal.SIGKILL, 0, 0, 0)))
    with socket.socket(fileno=descriptor) as link, link.makefile("rb") as orders:
        for order, *arguments in map(json.loads, orders):
            if order == "load":
                measurement = Measurement(Job(**arguments[0]))
                answer = [measurement.request_count, measurement.clients_at_once]
            else:
                answer = getattr(measurement, order)(*arguments)
            link.sendall(json.dumps(answer, default=asdict).encode() + b"\n")


if __name__ == "__main__":
    try:
        _carry_out_orders(int(sys.argv[1]))
    except BenchError as failure:
        sys.exit(str(failure))
