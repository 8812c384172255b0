"""The recipes in docs/preloading.md, as they stand there."""

import ast
import socket
import sys
from http.client import HTTPConnection

import pytest

from support import MIB, PROJECT, run
from support.children import CLI, started
from support.manual import blocks_of

pytestmark = pytest.mark.large

ON_THE_POOL = [*CLI, "run", "--memory", "1GiB", "--", sys.executable]
# Large enough that loading and each call are parallel where there are threads.
MODEL = """
import psutil, torch

def load():
    model = torch.nn.Linear(4096, 4096)
    model.load_state_dict({name: each + 1 for name, each in model.state_dict().items()})
    return model

def answer(model, body):
    model(torch.ones(16, 4096)).relu()
    return b"%d %d" % (torch.get_num_threads(), psutil.Process().memory_full_info().uss)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    for block in blocks_of(PROJECT / "docs/preloading.md"):
        (tmp_path / block.source.split()[1]).write_text(block.source)
    return tmp_path


def check(answer):
    threads, own_bytes = map(int, answer.split())
    assert threads == 2
    assert own_bytes < 60 * MIB  # the weights alone are 64 MiB


def test_gunicorn(folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = [f"--bind=fd://{listener.fileno()}", "--no-control-socket"]
        command = [*ON_THE_POOL, "-m", "gunicorn", *options, "app:app"]
        with started(command, cwd=folder, pass_fds=[listener.fileno()]) as server:
            connection = HTTPConnection(*listener.getsockname(), timeout=120)
            try:
                connection.request("POST", "/", b"one")
                check(connection.getresponse().read())
            finally:
                connection.close()
                server.terminate()
                server.wait(60)


def test_multiprocessing(folder):
    first, second = ast.literal_eval(run([*ON_THE_POOL, "batch.py"], cwd=folder).stdout)
    check(first)
    check(second)
