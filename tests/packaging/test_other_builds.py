"""The portable wheel, and builds for musl and for a Python without the GIL."""

import re
from pathlib import Path

import pytest

import inferpool
from support import PROJECT, run

pytestmark = pytest.mark.matrix


def test_no_library_searches_a_folder_of_the_machine_that_built_it():
    libraries = Path(inferpool.__file__).parent.rglob("*.so*")
    paths = re.findall(r"PATH\).*\[(.*)\]", run(["readelf", "-d", *libraries]).stdout)
    assert {folder.split("/")[0] for path in paths for folder in path.split(":")} == {"$ORIGIN"}


def errors_of(command, **options):
    done = run(command, check=False, **options)
    assert done.returncode != 0
    return re.findall(r"ERROR: Problem encountered: (.*)", done.stdout + done.stderr)


def test_free_threaded_python_is_told_why_not(tmp_path):
    python = PROJECT / "build/python-3.14t/bin/python"
    (error,) = errors_of([python, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, PROJECT])
    assert "free-threaded" in error


@pytest.fixture
def musl(tmp_path):
    """Debian's musl-tools, with the kernel's headers as Alpine's linux-headers has them."""
    system = Path("/usr/include")
    for folder in (system / "linux", system / "asm-generic", next(system.glob("*/asm"))):
        (tmp_path / folder.name).symlink_to(folder)
    return {"CC": "musl-gcc", "CFLAGS": f"-idirafter {tmp_path}"}


def test_on_musl_the_package_says_why_not(musl, tmp_path):
    (error,) = errors_of(["meson", "setup", tmp_path / "build", PROJECT], env=musl)
    assert "need glibc" in error


def test_on_musl_the_core_builds_and_serves(musl, tmp_path):
    build = tmp_path / "build"
    run(["meson", "setup", build, PROJECT, "-Dpython=false", "-Dwerror=true"], env=musl)
    run(["meson", "compile", "-C", build])
    sources = [PROJECT / "tests/native" / name for name in ("test_random.c", "harness.c")]
    flags = ["-D_GNU_SOURCE", f"-I{PROJECT}/native/include", f"-Wl,-rpath,{build}/native"]
    run(["musl-gcc", *flags, *sources, build / "native/libinferpool.so.1", "-o", build / "test"])
    run([build / "test"])
