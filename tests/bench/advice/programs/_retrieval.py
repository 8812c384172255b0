"""The service of `inferpool bench retrieval` under gunicorn, with half of its traffic."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

from _kit import traffic_is_over

WORKERS = 3


def make_app():
    from types import SimpleNamespace

    from inferpool.bench._suite.families.retrieval import _make_app
    from inferpool.bench._suite.scenarios.retrieval_service import _download, _load

    return _make_app(_load(SimpleNamespace(prepared=_download(None))))


def post_worker_init(worker):
    """gunicorn takes this file as its configuration too."""
    Path(os.environ["READY"], str(worker.pid)).touch()


def send(port, route, body):
    connection = HTTPConnection("127.0.0.1", port, 300)
    connection.request("POST", f"/{route}", json.dumps(body), {"Content-Type": "application/json"})
    return connection.getresponse().status


def main(preload):
    from inferpool.bench._suite.scenarios.retrieval_service import traffic

    requests = traffic()
    large = {request.route: request for request in requests if request.route != "query"}
    queries = [request for request in requests if request.route == "query"]
    requests = [*queries[:20], *large.values(), *queries[20:50]]
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as ready:
        command = [
            *(sys.executable, "-m", "gunicorn", "--config", __file__, "--log-level", "warning"),
            *("--bind", f"fd://{listener.fileno()}", "--workers", str(WORKERS), "--timeout", "0"),
            *("--worker-class", "uvicorn_worker.UvicornWorker", "--no-control-socket"),
            *["--preload"] * preload,
            "_retrieval:make_app()",
        ]
        server = subprocess.Popen(
            command,
            cwd=Path(__file__).parent,
            env=os.environ | {"READY": ready},
            pass_fds=[listener.fileno()],
        )
        try:
            while len(list(Path(ready).iterdir())) < WORKERS and server.poll() is None:
                time.sleep(0.1)
            port = listener.getsockname()[1]
            with ThreadPoolExecutor(8) as clients:
                statuses = set(clients.map(lambda request: send(port, *request), requests))
            traffic_is_over()
        finally:
            server.terminate()
            server.wait()
    return 0 if statuses == {200} else f"statuses {statuses}"
