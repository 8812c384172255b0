"""Serving a job under gunicorn, on loopback."""

from __future__ import annotations

import json
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from inferpool.bench._suite.child import Child, answer_calls_in_thread, call_all
from inferpool.bench._suite.errors import process_failure
from inferpool.bench._suite.family import Family
from inferpool.bench._suite.job import Job, LoadedJob
from inferpool.bench._suite.results import Entry
from inferpool.bench._suite.scenario import Workload

_REFUSALS = (HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.SERVICE_UNAVAILABLE)
_SECONDS_TO_LOG = 1  # the server logs an error or a death only after the client has seen it


class ServerSpec(NamedTuple):
    make_app: Callable[[Workload], Any]  # a module-level function
    workers: int
    preload: bool
    worker_class: str = "sync"
    imports: Sequence[str] = ()  # made before the load is timed


class _Worker(LoadedJob):
    def __init__(self, job: Job) -> None:
        started = time.perf_counter()
        super().__init__(job)
        self._load_seconds = time.perf_counter() - started

    def load_seconds(self) -> float:
        return self._load_seconds


def _run_gunicorn(spec: ServerSpec, job: Job, connections: Sequence[Connection]) -> None:
    """The master sends its port on the first channel. The nth worker answers on the nth after."""
    from gunicorn.app.base import BaseApplication

    class Application(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            settings = {
                "bind": f"fd://{listener.detach()}",
                "workers": spec.workers,
                "worker_class": spec.worker_class,
                "preload_app": spec.preload,
                "post_worker_init": self.start_answering,
                "control_socket_disable": True,
                "timeout": 0,  # eight workers may take long to load on two cores
            }
            for name in settings.keys() & self.cfg.settings.keys():
                self.cfg.set(name, settings[name])

        def load(self) -> Any:
            for module in spec.imports:
                import_module(module)
            self.loaded = _Worker(job)
            return spec.make_app(self.loaded.workload)

        def start_answering(self, worker: Any) -> None:
            # gunicorn stops if a worker fails here, and so ends the run.
            if worker.age > spec.workers:
                raise RuntimeError("a worker died, and this one would replace it")
            self.loaded.warm_up()
            answer_calls_in_thread(self.loaded, connections[worker.age])

    listener = socket.create_server(("127.0.0.1", 0))
    connections[0].send(listener.getsockname()[1])
    Application().run()


class Server:
    """gunicorn, once each of its workers has served one small request."""

    def __init__(self, child: Child) -> None:
        self._child = child
        master, *self.workers = child.channels
        self._port = master.receive()
        self.worker_pids: list[int] = call_all(self.workers, "pid")
        self.pids = [child.process.pid, *self.worker_pids]

    def post(self, path: str, body: bytes = b"") -> tuple[int, Any]:
        """The status and the JSON of the answer, or None for a refusal. Other errors raise."""
        connection = HTTPConnection("127.0.0.1", self._port, self._child.seconds_left())
        with closing(connection), suppress(OSError, HTTPException):
            connection.request("POST", path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status == HTTPStatus.OK:
                return response.status, json.load(response)
            if response.status in _REFUSALS:
                return response.status, None
        self._child.seconds_left()
        time.sleep(_SECONDS_TO_LOG)
        raise process_failure(1, self._child.log)


@contextmanager
def started_server(family: Family, entry: Entry, spec: ServerSpec) -> Iterator[Server]:
    with family.start_child(entry, partial(_run_gunicorn, spec), 1 + spec.workers) as child:
        yield Server(child)
        child.process.send_signal(signal.SIGTERM)
