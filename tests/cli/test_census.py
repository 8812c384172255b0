"""`inferpool doctor -- COMMAND`."""

import json
import os
import shutil
import signal
import sys
from subprocess import PIPE

import pytest

from support import MIB, run, run_cli
from support.children import CLI, started

# Seven blocks of a MiB, one of them in a child that is killed, and one that is too small to count.
ALLOCATES = """
#include <csignal>
#include <cstdlib>
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>
int main() {
    const size_t size = 1 << 20;
    void *aligned;
    void *blocks[] = {malloc(size), calloc(size / 4, 4), realloc(malloc(100), size), new char[size],
                      aligned_alloc(64, size), malloc((64 << 10) - 1)};
    if (posix_memalign(&aligned, 64, size) == 0 && fork() == 0 && malloc(size))
        raise(SIGKILL);
    wait(nullptr);
    return !blocks[0];
}
"""
OWN_MALLOC = """
extern "C" void *__libc_malloc(unsigned long);
extern "C" void *malloc(unsigned long size) { return __libc_malloc(size); }
int main() {}
"""
SEVEN_MIB = {"count": 7, "bytes": 7 * MIB}


def build(program, source, *flags):
    run(["c++", "-fno-builtin", *flags, "-x", "c++", "-", "-o", program], input=source)
    return program


@pytest.fixture(scope="module")
def allocates(tmp_path_factory):
    return build(tmp_path_factory.mktemp("census") / "allocates", ALLOCATES)


def census(*arguments, **options):
    done = run_cli("doctor", "--json", *arguments, check=False, **options)
    found = json.loads(done.stdout)
    assert done.returncode == (0 if found["ok"] else 1)
    return found


def test_misses_are_counted_by_who_asked(allocates):
    found = census("--", allocates)
    assert (found["share"], found["missed"]["allocates"], found["ok"]) == (0, SEVEN_MIB, True)
    assert "--malloc" in found["notes"][0]


def test_with_malloc_they_arrive(allocates):
    found = census("--malloc", "--", "sh", "-c", f"'{allocates}'; '{allocates}'")
    assert found["arrived"]["malloc"] == {"count": 14, "bytes": pytest.approx(14 * MIB, abs=256)}
    assert found["share"] > 0.98
    assert found["notes"] == found["problems"] == []


def test_a_hook_counts_beside_malloc():
    source = "import numpy; print('ran'); numpy.empty(3 << 30, 'u1'); bytes(1 << 30)"
    text = run_cli("doctor", "--", sys.executable, "-c", source).stdout
    assert text.startswith("ran\nArrived in the pool\n  numpy                    3.0 GiB")
    assert 73 < float(text.split("\n\n")[1].split("%")[0]) <= 75


def test_another_preloaded_library_stays():
    done = run_cli("doctor", "--", "cat", "/proc/self/maps", env={"LD_PRELOAD": "libresolv.so.2"})
    assert "libresolv" in done.stdout


@pytest.mark.parametrize(
    ("source", "flags", "words"),
    [("int main() {}", ["-static"], "linked statically"), (OWN_MALLOC, [], "a malloc of its own")],
    ids=["static", "own-malloc"],
)
def test_a_program_that_cannot_be_reached_is_a_problem(tmp_path, source, flags, words):
    (problem,) = census("--malloc", "--", build(tmp_path / "program", source, *flags))["problems"]
    assert words in problem


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_a_setuid_program_is_a_problem(tmp_path):
    program = tmp_path / "program"
    shutil.copy(shutil.which("true"), program)
    shutil.chown(program, "nobody")
    program.chmod(0o4755)
    (problem,) = census("--malloc", "--", program)["problems"]
    assert "is setuid" in problem


def test_a_command_that_fails_or_is_missing():
    found = census("--", "sh", "-c", "echo not JSON; exit 3")
    assert (found["ok"], found["exit_code"], found["share"]) == (False, 3, None)
    done = run_cli("doctor", "--", "no such program", check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot run 'no such program': No such file" in done.stderr


@pytest.mark.parametrize("ctrl_c", [True, False])
def test_a_server_that_is_stopped_gets_its_report(allocates, ctrl_c):
    server = ["sh", "-c", f"'{allocates}'; echo up; exec sleep 100"]
    with started([*CLI, "doctor", "--", *server], stdout=PIPE, start_new_session=True) as doctor:
        assert doctor.stdout.readline() == b"up\n"
        os.killpg(doctor.pid, signal.SIGINT) if ctrl_c else doctor.terminate()
        assert b"allocates                7.0 MiB" in doctor.stdout.read()
    assert doctor.returncode == 0
