"""Starting the workers, talking to them and reading their memory."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from time import monotonic
from typing import Any

from inferpool.bench._suite import kernel
from inferpool.bench._suite.errors import process_failure, timed_out
from inferpool.bench._suite.job import job_environment
from inferpool.bench._suite.results import Entry

WORKERS = 4
CLIENTS_PER_WORKER = 2
_GRACE_SECONDS = 2


@dataclass(frozen=True)
class Channel:
    """One conversation with one worker."""

    connection: Connection
    process: subprocess.Popen[bytes]
    log: Path
    timeout: float | None
    started: float = field(default_factory=monotonic)

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # `receive` says how the worker ended
            self.connection.send(message)

    def receive(self) -> Any:
        left = self.timeout and max(0, self.started + self.timeout - monotonic())
        try:
            if left == 0 or not self.connection.poll(left):
                raise timed_out(self.timeout)
            return self.connection.recv()
        except (EOFError, ConnectionError):
            raise process_failure(self.process.wait(), self.log) from None

    def ask(self, message: object) -> Any:
        self.send(message)
        return self.receive()


@dataclass
class Group:
    controls: list[Channel] = field(default_factory=list)
    clients: list[Channel] = field(default_factory=list)

    def ask_all(self, order: str) -> list[Any]:
        """All are asked before any answers, so that the answers are of nearly one moment."""
        for control in self.controls:
            control.send((order,))
        return [control.receive() for control in self.controls]

    def resident_bytes(self) -> int:
        return sum(kernel.resident_and_peak_bytes(each.process.pid)[0] for each in self.controls)

    def proportional_bytes(self) -> int:
        return sum(kernel.proportional_bytes(each.process.pid) for each in self.controls)

    def kill(self) -> None:
        for control in self.controls:
            control.process.kill()


def _end(process: subprocess.Popen[bytes]) -> None:
    """Its channels are closed. Left to exit by itself, the last worker removes the ledger."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    process.kill()
    process.wait()


@contextmanager
def started_group(
    model: str, entry: Entry, scratch: Path, timeout: float | None
) -> Iterator[Group]:
    group = Group()
    module = "inferpool.bench._suite.service.worker"
    command = [sys.executable, "-m", module, model, entry.name, f"{scratch}/lock"]
    with ExitStack() as cleanup:
        for number in range(WORKERS):
            log = scratch / f"worker-{number}.log"
            pipes = [Pipe() for _ in range(1 + CLIENTS_PER_WORKER)]
            descriptors = [theirs.fileno() for _, theirs in pipes]
            with log.open("wb") as output:
                process = subprocess.Popen(
                    [*command, *map(str, descriptors)],
                    env=job_environment(entry.environment),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=descriptors,
                )
            cleanup.callback(_end, process)
            for ours, theirs in pipes:
                theirs.close()
                cleanup.enter_context(ours)
            control, *clients = (Channel(ours, process, log, timeout) for ours, _ in pipes)
            group.controls.append(control)
            group.clients += clients
        yield group
