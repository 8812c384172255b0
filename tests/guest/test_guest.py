"""Plays scenarios.py under a real kernel, once for each version of cgroups."""

import ast
import re
from pathlib import Path

import pytest

from support.guest import booted

pytestmark = pytest.mark.guest

CONTROL = "the_kernel_kills_without_a_limit"
SLOW = "stored_weights_count_once_even_past_half_the_limit"
ONLY_V2 = {"memory_high_is_a_limit"}
# Read and not imported: it is for the guest alone.
SCENARIOS = [
    node.name
    for node in ast.parse(Path(__file__).with_name("scenarios.py").read_text()).body
    if isinstance(node, ast.FunctionDef)
    and not node.name.startswith(("_", "contained", CONTROL, SLOW))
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


def test_shared_weights_lower_the_charge_and_count_once(tmp_path):
    """In a guest of its own, which CI leaves out: storing weights is slow under emulation."""
    charges = []
    with booted(tmp_path, 2) as play:
        for step in ("write_model", "load_unshared", "fill_store", "load_shared"):
            result, output = play(f"weight_charges.{step}")
            assert result == {"exit": 0, "kills": 0}, output
            print(output)
            charges += map(int, re.findall(r"charged (\d+) MiB", output))
        result, output = play(SLOW)
        assert result == {"exit": 0, "kills": 0}, output
    unshared, _, shared = charges
    assert shared < 0.6 * unshared


@pytest.fixture(scope="module", params=[2, 1], ids=["cgroup2", "cgroup1"])
def play_apart(request, tmp_path_factory):
    with booted(tmp_path_factory.mktemp("guest"), request.param) as play:
        yield play


@pytest.mark.parametrize(
    "job",
    [
        "numpy_spectrogram",
        "a_program_under_malloc",
        "onnxruntime_on_one_long_input",
        "pytorch_on_one_large_image",
    ],
)
def test_a_job_that_needs_three_times_its_container_is_spilled(play_apart, job):
    """In guests of their own, which CI leaves out. `-s` shows the times."""
    result, output = play_apart(f"spills.{job}")
    print(output)
    assert result == {"exit": 0, "kills": 0}, output


def test_a_worker_that_keeps_to_one_node_has_its_pages_there(tmp_path):
    """In a guest of its own, which CI leaves out. `-s` shows the other shares."""
    shares = {}
    with booted(tmp_path, 2, two_nodes=True) as play:
        for allocator in ("glibc", "pool"):
            result, output = play(f"nodes.on_{allocator}")
            assert result == {"exit": 0, "kills": 0}, output
            print(allocator, output)
            shares[allocator] = dict(re.findall(r"(\w[\w ]+): (\d+)% local", output))
    assert shares["pool"]["one node"] == shares["glibc"]["one node"] == "100"
    assert shares["pool"]["written from the other node"] == "0"
