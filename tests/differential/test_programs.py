"""Each file in programs/ behaves with the pool as it does without."""

from pathlib import Path

import pytest

from support.differential import harms_to

pytestmark = pytest.mark.large

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.stem)
def test_the_pool_does_no_harm(program):
    assert "inferpool" not in program.read_text().lower()
    harms = harms_to(program)
    # A cache gives way only once the release thread runs, which a busy machine can delay.
    if list(harms) == ["peak"]:
        harms = harms_to(program)
    assert not harms, "\n".join(f"{aspect}: {figures}" for aspect, figures in harms.items())
