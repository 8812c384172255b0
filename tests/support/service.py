"""examples/embedding_service.py on a real server, on loopback."""

import http.client
import json
import socket
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from support.children import CLI, started
from support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
TOO_LARGE = ["word " * 500] * 32


class Service:
    def __init__(self, port):
        self.port = port

    def request(self, path, body=None):
        """The response, and its body."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request("GET" if body is None else "POST", path, body)
            response = connection.getresponse()
            return response, response.read().decode()
        finally:
            connection.close()

    def embed(self, texts):
        response, body = self.request("/embed", json.dumps(texts))
        return response.status, json.loads(body)

    def metric(self, name, **labels):
        """Its value for each pid."""
        families = text_string_to_metric_families(self.request("/metrics")[1])
        return {
            int(sample.labels["pid"]): sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        }

    def total(self, name):
        return sum(self.metric(name).values())

    def workers(self):
        """Those that have a pool, which gunicorn's master does too under --preload."""
        processes = map(psutil.Process, self.metric("inferpool_live_bytes"))
        return {process.pid: process for process in processes if not process.children()}


def uvicorn(descriptor):
    return ["uvicorn", f"--fd={descriptor}", "--timeout-worker-healthcheck=30", "--no-access-log"]


def preloading_gunicorn(descriptor):
    options = ["--preload", "--worker-class=uvicorn_worker.UvicornWorker", "--no-control-socket"]
    return ["gunicorn", f"--bind=fd://{descriptor}", "--timeout=120", *options]


@contextmanager
def serving(server=uvicorn, *, workers=1, **settings):
    """With settings it runs on the pool, and without any on the runtimes' own allocators."""
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as home:
        options = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in settings.items()
        ]
        group = Path(home).name
        launcher = [*CLI, "run", f"--group={group}", *options, "--"] if options else []
        command = [*launcher, sys.executable, "-m", *server(listener.fileno())]
        quiet = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        with started(
            [*command, f"--workers={workers}", "embedding_service:app"],
            cwd=EXAMPLES,
            env=quiet | {"PROMETHEUS_MULTIPROC_DIR": home},
            pass_fds=[listener.fileno()],
        ) as process:
            service = Service(listener.getsockname()[1])
            listener.close()
            try:
                assert service.embed(["ready"])[0] == 200
                if server is uvicorn:
                    wait_until(lambda: len(service.workers()) == workers)
                yield service
            finally:
                # Killed instead, it would leave its workers behind.
                process.terminate()
                process.wait(60)
                # uvicorn's workers end without exit handlers, and no later group has this name.
                for ledger in Path("/dev/shm").glob(f"inferpool-*-{group}"):
                    ledger.unlink()
