"""The library's calls, from C and C++. glibc alone passes each case too, so they are its rules."""

import os
import re
from pathlib import Path

import pytest

import inferpool
from support import run
from support.preload import LIBRARY, PRELOADED

HERE = Path(__file__).parent
COMPILERS = {"family.c": "cc", "lifetime.c": "cc", "operators.cpp": "c++"}
CASES = [
    pytest.param(source, case, id=case)
    for source in COMPILERS
    for case in re.findall(r"^CASE\((\w+)\)", (HERE / source).read_text(), re.MULTILINE)
]
# A recording adds a thread and a file.
NEED_THE_DEFAULTS = {"ordinary_buffers_take_no_thread_and_no_descriptor"}
ALSO_IN_A_GROUP = {
    "malloc_does_not_wait_for_streams",
    "malloc_is_no_cancellation_point",
    "low_descriptors_stay_free",
    "the_first_block_on_the_smallest_stack",
}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    flags = ["-D_GNU_SOURCE", "-fno-builtin", "-pthread", f"-I{inferpool.get_include()}"]
    service = "libnss_early.so.2"
    shared = ["-shared", "-fPIC", f"-Wl,-soname,{service}"]
    run(["cc", *flags, *shared, HERE / "early.c", "-o", folder / service])
    for source, compiler in COMPILERS.items():
        early = [folder / service, f"-Wl,-rpath,{folder}"] if source == "lifetime.c" else []
        run([compiler, *flags, HERE / source, *early, "-ldl", "-o", folder / source])
    return folder


@pytest.mark.parametrize(("source", "case"), CASES)
def test_a_case_holds_for_glibc_and_for_the_pool(programs, source, case, tmp_path):
    def outcome(env):
        done = run([programs / source, case], env=env, timeout=60)
        return done.stdout.split()[-1], done.stderr

    assert outcome({}) == ("plain", "")
    assert outcome(PRELOADED | {"INFERPOOL_RELEASE_AFTER": "1s"}) == ("pooled", "")
    recorded = {"INFERPOOL_LIMIT": "1MiB", "INFERPOOL_TRACE": str(tmp_path / "run.ipool")}
    if case not in NEED_THE_DEFAULTS:
        assert outcome(PRELOADED | recorded) == ("pooled", "")
    if case in ALSO_IN_A_GROUP:
        grouped = {"INFERPOOL_MEMORY": "16GiB", "INFERPOOL_GROUP": f"malloc-{os.getpid()}"}
        assert outcome(PRELOADED | grouped) == ("pooled", "")


def test_it_brings_no_other_library_into_a_program():
    needed = re.findall(r"NEEDED.*\[(\w+)", run(["readelf", "-d", LIBRARY]).stdout)
    assert {"libinferpool", "libc"} <= set(needed)
    assert set(needed) <= {"libinferpool", "libc", "libdl", "libpthread", "ld"}
