"""Starting gunicorn on loopback, sending it requests and reading its memory."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from inferpool.bench._suite import kernel
from inferpool.bench._suite.errors import process_failure, timed_out
from inferpool.bench._suite.job import job_environment

_APP = "inferpool.bench._suite.workers.app"
_POLL_SECONDS = 0.05


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    folder: Path
    timeout: float | None
    started: float = field(default_factory=time.monotonic)
    workers: dict[int, dict[str, Any]] = field(default_factory=dict)  # what each has reported

    def wait_for(self, count: int) -> None:
        while len(ready := list(self.folder.glob("*.ready"))) < count:
            if self.process.poll() is not None:
                raise process_failure(self.process.returncode, self.folder / "log")
            self._seconds_left()
            time.sleep(_POLL_SECONDS)
        self.workers = {int(path.stem): json.loads(path.read_text()) for path in ready}

    def ask(self, length: int) -> tuple[float, int, int]:
        """The seconds that the model took, its page faults, and the digest of its outputs."""
        connection = HTTPConnection("127.0.0.1", self.port, self._seconds_left())
        with closing(connection), suppress(OSError, HTTPException):
            connection.request("GET", f"/{length}")
            if (response := connection.getresponse()).status == HTTPStatus.OK:
                seconds, faults, digest = json.load(response)
                return seconds, faults, digest
        self._seconds_left()
        raise process_failure(1, self.folder / "log")

    def proportional_bytes(self) -> int:
        return sum(map(kernel.proportional_bytes, (self.process.pid, *self.workers)))

    def _seconds_left(self) -> float | None:
        left = self.timeout and self.started + self.timeout - time.monotonic()
        if left is not None and left <= 0:
            raise timed_out(self.timeout)
        return left


@contextmanager
def started_server(
    job: dict[str, Any],
    count: int,
    preload: bool,
    variables: dict[str, str],
    scratch: Path,
    timeout: float | None,
) -> Iterator[Server]:
    folder = Path(mkdtemp(dir=scratch))
    (folder / "job.json").write_text(json.dumps(job))
    with socket.create_server(("127.0.0.1", 0)) as listener, (folder / "log").open("wb") as log:
        command = [
            *(sys.executable, "-m", "gunicorn", f"--config=python:{_APP}", f"--workers={count}"),
            *(f"--bind=fd://{listener.fileno()}", *["--preload"] * preload),
            f"{_APP}:Application({str(folder / 'job.json')!r})",
        ]
        process = subprocess.Popen(
            command,
            env=job_environment(variables) | {"GUNICORN_CMD_ARGS": ""},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        server = Server(process, listener.getsockname()[1], folder, timeout)
    try:
        server.wait_for(count)
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
