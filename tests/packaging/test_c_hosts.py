"""The installed library, as a C program meets it."""

import re
import shlex
import signal
from pathlib import Path

import pytest

import inferpool
from support import run

PREFIX = Path(inferpool.get_include()).parent
SOURCE = Path(__file__).with_name("misuse.c")
LINK = [f"-I{inferpool.get_include()}", inferpool.get_library(), f"-Wl,-rpath,{PREFIX}/lib"]

each_heap = pytest.mark.parametrize("size", [1024, 3 << 20])


def build(folder, *flags, source=SOURCE):
    run(["cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "-g", source, *flags], cwd=folder)
    return folder / "a.out"


@pytest.fixture(scope="module")
def misuse(tmp_path_factory):
    return build(tmp_path_factory.mktemp("plain"), *LINK)


def test_the_library_has_a_soname_and_exports_only_its_own_names():
    symbols = run(["nm", "-D", "--defined-only", "-j", inferpool.get_library()]).stdout.split()
    assert {"inferpool_allocate", "inferpool_free"} <= set(symbols)
    assert [name for name in symbols if not name.startswith("inferpool_")] == []
    dynamic = run(["readelf", "-d", inferpool.get_library()]).stdout
    assert "soname: [libinferpool.so.1]" in dynamic
    assert not re.search(r"NEEDED.*(python|stdc)", dynamic)


def test_a_c_host_reads_the_same_variables(misuse):
    assert run([misuse, "none", 2000], env={"INFERPOOL_LIMIT": "1 mib"}).stderr == ""
    refused = run([misuse, "none", 2 << 20], env={"INFERPOOL_LIMIT": "1 mib"}, check=False)
    assert "INFERPOOL_LIMIT is 1.0 MiB" in refused.stderr
    bad = run([misuse, "none", 1], env={"INFERPOOL_LIMIT": "lots"}, check=False)
    assert "INFERPOOL_LIMIT='lots' cannot be used" in bad.stderr


@each_heap
@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("double", "it is already free"),
        ("interior", "it is 64 bytes inside a block"),
        ("foreign", "it is not from this pool"),
    ],
)
def test_a_bad_free_prints_one_line(misuse, kind, reason, size):
    done = run([misuse, kind, size], check=False)
    assert done.returncode == 3
    assert re.fullmatch(rf"inferpool: cannot free 0x\w+: {reason}\n", done.stderr)


@each_heap
def test_debug_catches_an_overrun_and_poisons_freed_memory(misuse, size, tmp_path):
    debug = {"env": {"INFERPOOL_DEBUG": "1"}, "cwd": tmp_path}
    done = run([misuse, "overrun", size], check=False, **debug)
    assert done.returncode == -signal.SIGABRT
    assert re.fullmatch(rf"inferpool: write past the end of the {size}-byte .*\n", done.stderr)
    assert run([misuse, "use-after-free", size], **debug).stdout == "255\n"


@each_heap
def test_address_sanitizer_reports_a_use_after_free(tmp_path, size):
    program = build(tmp_path, "-fsanitize=address", *LINK)
    assert run([program, "none", size]).stderr == ""
    report = run([program, "use-after-free", size], check=False).stderr
    assert re.search(r"use-after-poison.*misuse.c", report, re.DOTALL)


@each_heap
def test_thread_sanitizer_sees_no_race_in_a_block_that_changes_hands(tmp_path, size):
    program = build(tmp_path, "-fsanitize=thread", *LINK, source=SOURCE.with_name("handover.c"))
    assert run([program, size]).stderr == ""


@pytest.mark.large
@each_heap
def test_valgrind_reports_a_use_after_free(misuse, size):
    valgrind = ["valgrind", "-q", "--error-exitcode=9", misuse]
    run([*valgrind, "none", size])
    done = run([*valgrind, "use-after-free", size], check=False)
    assert done.returncode == 9
    assert re.search(r"Invalid read.*misuse.c.*free'd", done.stderr, re.DOTALL)


@pytest.mark.large
def test_pkg_config(tmp_path):
    env = {"PKG_CONFIG_PATH": f"{PREFIX}/lib/pkgconfig"}
    flags = shlex.split(run(["pkg-config", "--cflags", "--libs", "inferpool"], env=env).stdout)
    assert run([build(tmp_path, *flags), "double", 100], check=False).returncode == 3


@pytest.mark.large
def test_cmake(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(host C)\n"
        "find_package(inferpool 0.1 CONFIG REQUIRED)\n"
        f'add_executable(host "{SOURCE}")\ntarget_link_libraries(host inferpool::inferpool)\n'
    )
    run(["cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={PREFIX}"], cwd=tmp_path)
    run(["cmake", "--build", "build"], cwd=tmp_path)
    assert run([tmp_path / "build/host", "double", 100], check=False).returncode == 3
