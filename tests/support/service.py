"""examples/embedding_service.py on a real gunicorn, on loopback."""

import http.client
import json
import socket
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from support.children import CLI, started

EXAMPLES = Path(__file__).parents[2] / "examples"
TOO_LARGE = ["word " * 500] * 32


class Service:
    def __init__(self, process, port):
        self.master, self.port = psutil.Process(process.pid), port

    def request(self, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        try:
            connection.request("GET" if body is None else "POST", path, body)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def embed(self, texts):
        status, body = self.request("/embed", json.dumps(texts))
        return status, json.loads(body)

    def metric(self, name, **labels):
        """Its value for each pid."""
        families = text_string_to_metric_families(self.request("/metrics")[1])
        return {
            int(sample.labels["pid"]): sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        }

    def workers(self):
        return {worker.pid: worker for worker in self.master.children()}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.05)


@contextmanager
def serving(*gunicorn_options, limit=None):
    """With a limit it runs on the pool, and without one on the runtimes' own allocators."""
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as home:
        launcher = [*CLI, "run", "--limit", limit, "--"] if limit else []
        command = [*launcher, sys.executable, "-m", "gunicorn", f"--bind=fd://{listener.fileno()}"]
        command += ["--timeout=300", "--no-control-socket", *gunicorn_options]
        quiet = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        with started(
            [*command, "embedding_service:app"],
            cwd=EXAMPLES,
            env=quiet | {"PROMETHEUS_MULTIPROC_DIR": home},
            pass_fds=[listener.fileno()],
        ) as process:
            service = Service(process, listener.getsockname()[1])
            listener.close()
            try:
                assert service.embed(["ready"])[0] == 200
                yield service
            finally:
                process.terminate()
        assert process.returncode == 0
