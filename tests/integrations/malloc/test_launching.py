"""Getting the library into a program, and being told when that fails."""

import os
import shutil
import sys

import pytest

from inferpool.bench._suite.peers import JEMALLOC, MIMALLOC, TCMALLOC
from support import run, run_cli
from support.bench import OWN_MALLOC, build_library, entries_of, run_json
from support.preload import LIBRARY, PRELOADED, allocations_in

MAIN = """
#include <stdlib.h>
int main(void) { free(malloc(1 << 20)); }
"""
WRAPPER = """
#define _GNU_SOURCE
#include <dlfcn.h>
void *malloc(unsigned long size) {
    static void *(*next)(unsigned long);
    return (next ? next : (next = dlsym(RTLD_NEXT, "malloc")))(size);
}
"""
VERBOSE = {"INFERPOOL_VERBOSE": "on"}


def build(folder, *flags, source=MAIN):
    run(["cc", "-fno-builtin", "-xc", "-", "-xnone", *flags, "-o", folder / "app"], input=source)
    return folder / "app"


@pytest.mark.parametrize("before", ["{0}", " {0} ", "{0}:{1}", "{1} {0}:"])
def test_another_preloaded_library_stays_and_may_wrap_malloc(tmp_path, before):
    wrapper = tmp_path / "libwrapper.so"
    build_library(wrapper, WRAPPER)
    command = ["sh", "-c", 'printenv LD_PRELOAD; exec "$0"', build(tmp_path)]
    env = {"LD_PRELOAD": before.format(wrapper, LIBRARY)}
    done = run_cli("run", "--malloc", "--verbose", *command, env=env)
    assert done.stdout == f"{wrapper}:{LIBRARY}\n"
    assert allocations_in(done.stderr) >= 1


@pytest.mark.parametrize("command", ["run", "profile"])
@pytest.mark.parametrize("name", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so"])
def test_a_second_allocator_is_refused_by_name(tmp_path, command, name):
    build_library(tmp_path / name)
    options = {"env": {"LD_PRELOAD": str(tmp_path / name)}, "cwd": tmp_path}
    done = run_cli(command, "--malloc", "echo", "ran", check=False, **options)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"already has an allocator, {tmp_path / name}" in done.stderr


@pytest.mark.parametrize("order", ["{0}:{1}", "{1}:{0}"])
def test_by_hand_it_steps_aside_for_another_and_says_so(tmp_path, order):
    other = tmp_path / "libother.so"
    build_library(other)
    done = run([build(tmp_path)], env=VERBOSE | {"LD_PRELOAD": order.format(other, LIBRARY)})
    assert done.stderr == f"inferpool: app stays off the pool, as its malloc is that of {other}\n"


def test_a_program_with_a_malloc_of_its_own_is_told(tmp_path):
    done = run([build(tmp_path, source=OWN_MALLOC + MAIN)], env=PRELOADED)
    assert done.stderr.endswith("its malloc is that of the program itself\n")


@pytest.mark.large
@pytest.mark.parametrize(
    ("peer", "release"),
    [(JEMALLOC, "dallocx"), (MIMALLOC, "mi_free"), (TCMALLOC, "tc_free")],
    ids=["jemalloc", "mimalloc", "tcmalloc"],
)
def test_a_linked_allocator_can_free_what_malloc_returned(tmp_path, peer, release):
    source = f"""
        #include <stdlib.h>
        void {release}(void *, int);
        int main(void) {{ {release}(malloc(100), 0); {release}(malloc(1 << 20), 0); }}
    """
    library = peer.find()
    app = build(tmp_path, library, f"-Wl,-rpath,{library.parent}", source=source)
    done = run([app], env=PRELOADED)
    assert "stays off the pool" in done.stderr
    assert peer.name in done.stderr


def test_a_static_program_runs_with_a_message(tmp_path):
    done = run_cli("run", "--malloc", build(tmp_path, "-static"))
    assert "is linked statically, so it ignores LD_PRELOAD" in done.stderr


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_a_setgid_program_runs_with_a_message(tmp_path):
    program = build(tmp_path)
    shutil.chown(program, group=os.getgid() + 1)
    program.chmod(0o2700)
    assert "is setuid or setgid" in run_cli("run", "--malloc", program).stderr


def test_a_bad_setting_stops_the_program_as_it_starts():
    done = run(["echo", "ran"], env=PRELOADED | {"INFERPOOL_LIMIT": "lots"}, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert "INFERPOOL_LIMIT='lots' cannot be used" in done.stderr


def test_a_python_without_the_package_gets_malloc_alone(tmp_path):
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path])
    command = [tmp_path / "bin/python", "-c", "bytes(1 << 20)"]
    done = run_cli("run", "--malloc", "--verbose", *command)
    assert "so only malloc is pooled" in done.stderr
    assert allocations_in(done.stderr)
    assert run_cli("run", "--malloc", "--enable=numpy", *command, check=False).returncode == 2


def test_compare_puts_any_program_on_the_pool():
    command = ["sh", "-c", "(seq 200000; sleep 1) | sort -S 20M"]
    results = run_json("compare", "--rounds", 1, "-c", "pool-malloc", "--", *command)
    pool = entries_of(results)["pool-malloc"]
    assert (pool["summary"]["outputs"], pool["runs"][0]["warnings"]) == ("same", [])
