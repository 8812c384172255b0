"""Each file in programs/ behaves with the pool as it does without."""

from pathlib import Path

import pytest

from support.differential import harms_to
from support.preload import PRELOADED

pytestmark = pytest.mark.large

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))


# The others take minutes, and run under --malloc in `make test-matrix`.
QUICK_UNDER_MALLOC = ("forked_workers", "jax_staging_buffer", "pages_protected", "signal_waiter")
# Likewise under a limit. One forks, and the others make calls that are requests.
QUICK_UNDER_A_LIMIT = ("forked_workers", "onnxruntime_sessions", "torch_inference")
QUICK_SPILLING = ("forked_workers", "objects_then_arrays", "onnxruntime_sessions")
DIFFERENT_ON_DISK = {
    "pages_advised": "the kernel rejects MADV_WIPEONFORK on a file's pages",
    "sparse_histograms": "a file's unwritten pages count in RSS once they have been read",
}


def programs_with(quick):
    return [
        pytest.param(each, marks=() if each.stem in quick else pytest.mark.matrix, id=each.stem)
        for each in PROGRAMS
    ]


def check_harmless(program, **env):
    assert "inferpool" not in program.read_text().lower()
    harms = harms_to(program, **env)
    # A cache gives way only once the release thread runs, which a busy machine can delay.
    if list(harms) == ["peak"]:
        harms = harms_to(program, **env)
    assert not harms, "\n".join(f"{aspect}: {figures}" for aspect, figures in harms.items())


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.stem)
def test_the_pool_does_no_harm(program):
    check_harmless(program)


@pytest.mark.parametrize("program", programs_with(QUICK_UNDER_MALLOC))
def test_nor_does_it_under_malloc(program):
    check_harmless(program, **PRELOADED)


@pytest.mark.parametrize("program", programs_with(QUICK_UNDER_A_LIMIT))
def test_nor_does_an_ample_limit(program):
    check_harmless(program, INFERPOOL_LIMIT="16GiB")


@pytest.mark.parametrize("program", programs_with(QUICK_SPILLING))
def test_nor_does_a_limit_so_small_that_it_spills(program, spill_folder):
    if program.stem in DIFFERENT_ON_DISK:
        pytest.skip(DIFFERENT_ON_DISK[program.stem])
    # A call that is split is equal only to within rounding, and its runtime may log the first try.
    check_harmless(
        program, INFERPOOL_LIMIT="4MiB", INFERPOOL_SPILL=spill_folder, INFERPOOL_SPLIT="off"
    )


@pytest.mark.parametrize("name", ["onnxruntime_monte_carlo_dropout", "torch_random_search"])
def test_nor_do_shared_weights(name, tmp_path):
    check_harmless(PROGRAMS[0].with_stem(name), INFERPOOL_SHARE_WEIGHTS=str(tmp_path))
    assert 0 < len(list(tmp_path.glob("v1/*/weights*"))) < 10
