"""Each file in programs/ behaves with the pool as it does without."""

from pathlib import Path

import pytest

from support.differential import harms_to
from support.preload import PRELOADED

pytestmark = pytest.mark.large

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))


# The others take minutes, and run under --malloc in `make test-matrix`.
QUICK_UNDER_MALLOC = ("forked_workers", "jax_staging_buffer", "pages_protected", "signal_waiter")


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


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(each, marks=() if each.stem in QUICK_UNDER_MALLOC else pytest.mark.matrix)
        for each in PROGRAMS
    ],
    ids=lambda program: program.stem,
)
def test_nor_does_it_under_malloc(program):
    check_harmless(program, **PRELOADED)


@pytest.mark.parametrize("name", ["onnxruntime_monte_carlo_dropout", "torch_random_search"])
def test_nor_do_shared_weights(name, tmp_path):
    check_harmless(PROGRAMS[0].with_stem(name), INFERPOOL_SHARE_WEIGHTS=str(tmp_path))
    assert 0 < len(list(tmp_path.glob("v1/*/weights*"))) < 10
