"""RefusalMiddleware under FastAPI and Flask, on real servers, with real refusals."""

import http.client
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.children import started

pytestmark = pytest.mark.large

SERVERS = {
    "added": "uvicorn --fd={} --no-access-log middleware_apps:fastapi_added",
    "wrapped": "uvicorn --fd={} --no-access-log middleware_apps:fastapi_wrapped",
    "flask": "gunicorn --bind=fd://{} --no-control-socket --threads=2 middleware_apps:flask_plain",
    "handler": "gunicorn --bind=fd://{} --no-control-socket --threads=2 middleware_apps:flask_all",
}


@pytest.fixture(scope="module", params=SERVERS)
def server(request, tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "log"
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as file:

        @contextmanager
        def get(path):
            connection = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
            try:
                connection.request("GET", path)
                yield connection.getresponse()
            finally:
                connection.close()

        get.log = log
        with started(
            [sys.executable, "-m", *SERVERS[request.param].format(listener.fileno()).split()],
            cwd=Path(__file__).parent,
            env={"INFERPOOL_ENABLE": "numpy", "INFERPOOL_LIMIT": "32MiB", "INFERPOOL_WAIT": "50ms"},
            pass_fds=[listener.fileno()],
            stderr=file,
        ) as process:
            yield get
            process.terminate()


@pytest.mark.parametrize("route", ["plain", "stream"])
@pytest.mark.parametrize(("work", "status", "retry"), [("large", 413, None), ("busy", 503, "1")])
def test_a_refusal_is_answered_and_its_details_are_logged(server, route, work, status, retry):
    with server(f"/{route}/{work}") as response:
        assert (response.status, response.getheader("Retry-After")) == (status, retry)
        assert b"MiB" not in response.read()
    assert "inferpool: refused" in server.log.read_text().split(f"'GET /{route}/{work}': ")[1]


@pytest.mark.parametrize("route", ["plain", "stream"])
def test_other_responses_are_unchanged(server, route):
    with server(f"/{route}/small") as response:
        assert (response.status, response.read()) == (200, b"1048576")


def test_an_error_that_quotes_a_refusal_is_still_500(server):
    with server("/plain/quoting") as response:
        assert response.status == 500


def test_a_refusal_after_the_first_chunk_breaks_the_stream(server):
    with server("/late/large") as response:
        assert response.status == 200
        with pytest.raises(http.client.IncompleteRead) as broken:
            response.read()
        assert broken.value.partial == b"first"


def test_a_chunk_is_not_held_back_for_the_next(server):
    with server("/late/wait") as response:
        assert response.read(5) == b"first"
        with server("/plain/release"):
            assert response.read() == b"released"


@pytest.mark.parametrize("server", ["added", "wrapped"], indirect=True)
def test_a_silent_stream_gets_its_headers(server):
    with server("/stream/wait") as response, server("/plain/release"):
        assert (response.status, response.read()) == (200, b"released")
