"""The build for images that have no Python, by the commands of the manual."""

import re
from pathlib import Path

import pytest

from support import PROJECT, run
from support.preload import allocations_in

pytestmark = pytest.mark.matrix


def test_the_c_libraries_are_enough_in_any_folder(tmp_path):
    manual = (PROJECT / "docs/c-library.md").read_text()
    commands = re.search(r"```sh\n(meson setup .*?)```", manual, re.DOTALL)[1]
    commands = commands.replace("build/c", f"{tmp_path}/build")
    run(["sh", "-ec", commands.replace("/opt/inferpool", f"{tmp_path}/staged")], cwd=PROJECT)
    prefix = (tmp_path / "staged").rename(tmp_path / "copied")
    assert sorted(path.name for path in prefix.iterdir()) == ["include", "lib"]
    assert not list(prefix.rglob("*.py"))

    env = {"LD_PRELOAD": f"{prefix}/lib/libinferpool_malloc.so", "INFERPOOL_VERBOSE": "on"}
    done = run(["bash", "-c", "text=$(seq 100000); grep -F libinferpool /proc/$$/maps; :"], env=env)
    assert allocations_in(done.stderr)
    assert {Path(line.split()[-1]).parent for line in done.stdout.splitlines()} == {prefix / "lib"}
