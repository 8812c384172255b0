"""Each page's unmarked examples run in order, in a folder that has what they assume of a reader's.

The line before a block may mark it: `<!-- not run: REASON -->` or `<!-- run by TEST_FILE -->`.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest
from onnx import helper

from support import PROJECT, run, run_python
from support.manual import PAGES, blocks_of
from support.onnx_models import random_floats, serialize

pytestmark = pytest.mark.large

READERS_FILES = Path(__file__).with_name("folder")


def examples_on(page, language):
    return [block.source for block in blocks_of(page) if block[:2] == ("", language)]


def pages_with(language):
    pages = [page for page in PAGES if examples_on(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(READERS_FILES, tmp_path, dirs_exist_ok=True)
    (tmp_path / "examples").symlink_to(PROJECT / "examples")
    (tmp_path / "model.onnx").write_bytes(encoder())
    for name, value in {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "GUNICORN_CMD_ARGS": "--bind=127.0.0.1:0 --no-control-socket",
        "UVICORN_PORT": "0",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def encoder():
    nodes = [helper.make_node("MatMul", ["x", "weights"], ["last_hidden_state"])]
    return serialize(nodes, ["x"], ["last_hidden_state"], {"weights": random_floats(256, 256)})


@pages_with("python")
def test_python(page, folder):
    source = "\n".join(["from names import *", *examples_on(page, "python"), "print('end')"])
    assert run_python(source).stdout.endswith("end\n")


@pages_with("sh")
def test_shell(page, folder):
    (folder / "app.c").write_text("".join(examples_on(page, "c")))
    script = "\n".join([*examples_on(page, "sh"), "echo end"])
    assert run(["bash", "-exc", script]).stdout.endswith("end\n")
