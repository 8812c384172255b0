"""NumPy's own tests give the same outcomes with the hook as without."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from support import run_python

pytestmark = pytest.mark.matrix

CORE = "core" if np.__version__.startswith("1.") else "_core"
CORE_TESTS = "indexing item_selection mem_policy multiarray numeric shape_base umath _exceptions"
LIB_TESTS = "arraypad arraysetops format io loadtxt shape_base"
PARTS = [
    *(f"{CORE}/tests/test_{name}.py" for name in CORE_TESTS.split()),
    *(f"lib/tests/test_{name}.py" for name in LIB_TESTS.split()),
    "fft/tests",
    "linalg/tests",
]

# The summary goes last on standard output.
PROGRAM = """
    import sys, pytest, inferpool
    pytest.main(sys.argv[1:])
    inferpool.default_pool().check()
    print(inferpool.stats().allocations)
"""


def run_suite(folder, env):
    """The outcome of each test, and how many requests reached the pool."""
    folder.mkdir()
    root, report = Path(np.__file__).parent, folder / "report.xml"
    options = ["-q", "-c", "/dev/null", "-p", "no:cacheprovider", f"--junitxml={report}"]
    # Left out: the slow tests, but for those of handlers.
    selection = ["-k", "not slow or test_mem_policy", f"--rootdir={root}"]
    paths = [root / part for part in PARTS]
    done = run_python(PROGRAM, *options, *selection, *paths, env=env, cwd=folder, timeout=3000)
    outcomes = {
        (case.get("classname"), case.get("name")): [detail.tag for detail in case]
        for case in ElementTree.parse(report).iter("testcase")
    }
    return outcomes, int(done.stdout.split()[-1])


@pytest.mark.timeout(3600)
def test_numpys_own_tests_do_not_notice_the_hook(tmp_path):
    with ThreadPoolExecutor(2) as threads:
        plain = threads.submit(run_suite, tmp_path / "plain", {})
        hooked = threads.submit(run_suite, tmp_path / "hooked", {"INFERPOOL_ENABLE": "numpy"})
    (expected, unhooked_requests), (outcomes, requests) = plain.result(), hooked.result()
    passed = sum(not details for details in outcomes.values())
    print(f"NumPy {np.__version__}: {passed} of {len(outcomes)} passed, {requests} pool requests")
    assert outcomes == expected
    assert passed > 10_000
    assert unhooked_requests == 0
    assert requests > 1000
