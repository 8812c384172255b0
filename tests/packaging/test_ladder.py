"""The check in `make lint` that keeps the Python packages in order, tried on a spoilt copy."""

import shutil
from pathlib import Path

import pytest

import inferpool
from support import PROJECT, run

pytestmark = pytest.mark.large


def lint_with(folder, file, line):
    package = shutil.copytree(Path(inferpool.__file__).parent, folder / "inferpool")
    (package / file).parent.mkdir(exist_ok=True)
    (package / file).with_name("__init__.py").touch()
    with (package / file).open("a") as source:
        print(line, file=source)
    command = ["lint-imports", "--no-cache", "--config", PROJECT / "pyproject.toml"]
    env = {"PYTHONPATH": str(PROJECT / ".ci"), "COLUMNS": "200"}
    return run(command, cwd=folder, env=env, check=False)


def test_a_lower_rung_may_be_used(tmp_path):
    done = lint_with(tmp_path, "bench/_new.py", "import inferpool.profiler._reader")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("file", "line", "complaint"),
    [
        ("_units.py", "import inferpool.profiler", "_units uses inferpool.profiler,"),
        ("profiler/_text.py", "def f(): from ..integrations import _shims", "_text uses inferpool"),
        ("profiler/_text.py", "import inferpool", "_text uses inferpool,"),
        ("integrations/_shims.py", "__import__('inferpool.bench')", "uses inferpool.bench,"),
        ("bench/__init__.py", "__import__(f'inferpool.cli._{1}')", "uses inferpool.cli._,"),
        ("__init__.py", "import inferpool.bench", "inferpool uses inferpool.bench,"),
        ("extra/_new.py", "", "inferpool.extra has no rung"),
        ("profiler/_header.py", "import inferpool.profiler._reader", "No circles BROKEN"),
    ],
)
def test_a_breach_fails_the_check(tmp_path, file, line, complaint):
    done = lint_with(tmp_path, file, line)
    assert done.returncode == 1
    assert complaint in done.stdout
