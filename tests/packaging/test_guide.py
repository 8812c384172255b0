"""The guide's commands, in a new environment outside the checkout, from a wheel."""

import socket
import sys
from pathlib import Path

import pytest

from support import PROJECT, run
from support.manual import blocks_of

pytestmark = pytest.mark.large


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def test_it_ends_with_a_service_that_answers_413_and_503(wheel, tmp_path):
    script = "".join(block.source for block in blocks_of(PROJECT / "docs/guide.md"))
    script = script.replace("./inferpool", str(wheel)).replace("127.0.0.1:8000", free_address())
    environment = {
        "PATH": f"{Path(sys.base_prefix, 'bin')}:/usr/bin:/bin",
        "PYTHONPATH": "",
        "PIP_QUIET": "1",
        "PIP_COMPILE": "0",
        "GUNICORN_CMD_ARGS": "--no-control-socket",
    }
    # `timeout` ends the server too, should it never answer.
    done = run(["timeout", "280", "bash", "-c", script + "wait"], cwd=tmp_path, env=environment)
    assert done.stdout.split()[:5] == ["200", "200", "413", "200", "503"]
    assert "512.0 MiB" in done.stdout
    assert "too large" in done.stderr
    assert "SIGKILL" not in done.stderr
