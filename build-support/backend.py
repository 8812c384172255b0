"""meson-python, with an editable install that activates and that outlives pip's build tools."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import mesonpy
from mesonpy import (
    build_sdist,
    build_wheel,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

Settings = dict[str, str] | None


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return ["ninja", "wheel"]


def _ninja_while_tools_last() -> str:
    """Each import rebuilds, but unless told --no-build-isolation pip deletes meson and ninja."""
    script = Path("build/editable-ninja").absolute()
    script.parent.mkdir(exist_ok=True)
    tool, ninja = shlex.quote(mesonpy.__file__), shlex.quote(shutil.which("ninja") or "ninja")
    script.write_text(f'#!/bin/sh\n[ -e {tool} ] || exit 0\nexec {ninja} "$@"\n')
    script.chmod(0o755)
    return str(script)


def _add_startup_files(contents: Path) -> None:
    shutil.copy("integrations/inferpool.pth", contents)
    # Under the name that meson knows, importing it would rebuild at the start of every Python.
    shutil.copy("integrations/site/_inferpool_start.py", contents / "_inferpool_editable_start.py")
    (contents / "inferpool.start").write_text("_inferpool_editable_start:start\n")


def _wheel_tool(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "wheel", *arguments], check=True)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    os.environ["NINJA"] = _ninja_while_tools_last()
    with tempfile.TemporaryDirectory() as scratch:
        name: str = mesonpy.build_editable(scratch, config_settings, metadata_directory)
        _wheel_tool("unpack", "-d", scratch, Path(scratch, name))
        (contents,) = filter(Path.is_dir, Path(scratch).iterdir())
        _add_startup_files(contents)
        _wheel_tool("pack", "-d", wheel_directory, contents)
    return name
