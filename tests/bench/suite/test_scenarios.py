"""A short form of every scenario and every contender."""

import pytest

from inferpool.bench._suite.contenders import CONTENDERS
from inferpool.bench._suite.scenarios import SCENARIOS
from support import GIB, MIB
from support.bench import ONCE, entries_of, run_json

RUN_ELSEWHERE = ("transformer", "grow")
MARKS = {
    "frames": (),
    "onednn": (),
    "llama-prompts": pytest.mark.matrix,  # pip compiles llama.cpp for minutes
    "zentorch": pytest.mark.matrix,
}
# Enough requests to reach each model or a second thread.
REQUESTS = {
    "ingest": 1,
    "three-sessions": 3,
    "minilm-clients": 4,
    "torch-resnet": 1,
    "keras-resnet": 1,
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=MARKS.get(name, pytest.mark.large))
        for name in SCENARIOS
        if name not in RUN_ELSEWHERE
    ],
)
def test_a_scenario_runs_on_the_pool_with_the_same_outputs(name):
    requests = REQUESTS.get(name, 2)
    pool = entries_of(run_json("bench", name, "-c", "pool", "--requests", requests, *ONCE))["pool"]
    (run,) = pool["runs"]
    assert pool["summary"]["outputs"] == "same"
    assert len(run["request_seconds"]) == requests
    assert run["pool"]["allocations"] >= requests
    assert run["pool"]["peak_live_bytes"] > MIB


@pytest.mark.large
def test_a_table_grows_to_a_gibibyte_with_no_second_copy():
    pool = entries_of(run_json("bench", "grow", "-c", "pool", *ONCE))["pool"]
    assert pool["summary"]["outputs"] == "same"
    assert GIB < pool["runs"][0]["peak_bytes"] < 1.1 * GIB


@pytest.mark.large
def test_every_contender_runs_with_the_same_outputs():
    results = run_json("bench", "transformer", "-c", "all", "--requests", 2, *ONCE)
    entries = entries_of(results)
    assert entries.keys() == CONTENDERS.keys() - {"torch-thp"}
    for name, entry in entries.items():
        assert entry["summary"]["outputs"] == "same", entry
        if peer := CONTENDERS[name].peer:
            assert entry["runs"][0]["versions"][peer.name][0].isdigit()
