"""Plays scenarios.py under a real kernel, once for each version of cgroups."""

import ast
from pathlib import Path

import pytest

from support.guest import booted

pytestmark = pytest.mark.guest

CONTROL = "the_kernel_kills_without_a_limit"
ONLY_V2 = {"memory_high_is_a_limit"}
# Read and not imported: it is for the guest alone.
SCENARIOS = [
    node.name
    for node in ast.parse(Path(__file__).with_name("scenarios.py").read_text()).body
    if isinstance(node, ast.FunctionDef) and not node.name.startswith(("_", "contained", CONTROL))
]


@pytest.fixture(scope="module", params=[2, 1], ids=["v2", "v1"])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def play(version, tmp_path_factory):
    with booted(tmp_path_factory.mktemp("guest"), version) as play:
        yield play


def test_a_kill_is_noticed(play):
    assert play(CONTROL)[0] == {"exit": -9, "kills": 1}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(play, version, scenario):
    if version == 1 and scenario in ONLY_V2:
        pytest.skip("v1 has no such file")
    result, output = play(scenario)
    assert result == {"exit": 0, "kills": 0}, output
