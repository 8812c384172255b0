import json

import pytest

from inferpool.bench._suite.scenarios.mixed_traffic import LARGEST_ORDINARY, mixed_requests
from support import run_cli
from support.bench import entries_of, refusal, run_json


def test_one_request_in_a_hundred_is_oversized():
    requests = mixed_requests(2000)
    ordinary = [request for request in requests if not request.is_oversized]
    assert (len(requests), len(ordinary)) == (2000, 1980)
    assert max(request.batch for request in ordinary) == LARGEST_ORDINARY.batch
    assert max(request.length for request in ordinary) <= LARGEST_ORDINARY.length
    assert mixed_requests(150) == requests[:150]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["minilm"], "`service` and `minilm` have different contenders"),
        (["--steady"], "--steady does not apply to `service`"),
        (["-c", "tcmalloc"], "choose from no-limit, admission, semaphore, group-lock"),
    ],
)
def test_what_does_not_apply_is_refused(arguments, complaint):
    assert complaint in refusal("bench", "service", *arguments)


@pytest.mark.large
def test_a_small_run(tmp_path):
    saved = tmp_path / "service.json"
    # A limit in the user's shell must not reach the unlimited run.
    options = {"env": {"INFERPOOL_LIMIT": "1MiB"}}
    results = run_json("bench", "service", "--requests", 200, "--rounds", 1, "-o", saved, **options)
    entries = entries_of(results)
    assert list(entries) == ["no-limit", "admission", "semaphore"]
    assert {entry["summary"]["outputs"] for entry in entries.values()} == {"same"}

    unlimited, admitted, guarded = (entry["runs"][0]["service"] for entry in entries.values())
    assert (admitted["ordinary"], admitted["oversized"]) == ({"200": 198}, {"413": 2})
    assert "200" not in guarded["oversized"]
    assert unlimited["shared_limit_bytes"] is None
    assert admitted["shared_limit_bytes"] == guarded["shared_limit_bytes"]
    room = admitted["shared_limit_bytes"] - unlimited["standing_bytes"]
    was_raised = bool(entries["no-limit"]["runs"][0]["warnings"])
    assert (room == unlimited["requests_peak_bytes"] // 2) != was_raised

    table = run_cli("bench", "--from", saved).stdout
    assert "admission: 198 of 198 ordinary requests were served" in table
    assert "against no-limit" in table

    # Half of the requests in the same time is half the speed.
    run = entries["semaphore"]["runs"][0]
    run["seconds"] = entries["no-limit"]["runs"][0]["seconds"]
    run["request_seconds"] = [0.1] * 99
    saved.write_text(json.dumps(results))
    reread = entries_of(run_json("bench", "--from", saved))
    assert reread["semaphore"]["summary"]["ratios"]["speed"]["median"] == pytest.approx(0.5)


@pytest.mark.large
def test_with_no_foresight_the_oversized_requests_are_served():
    results = run_json("bench", "service", "--requests", 20, "--rounds", 1, "-c", "serve-all")
    entry = entries_of(results)["serve-all"]
    assert entry["runs"][0]["service"]["oversized"] == {"200": 1}
    assert entry["summary"]["outputs"] == "same"


@pytest.mark.large
def test_the_others_fail_with_the_run_that_sets_their_limit():
    results = run_json("bench", "service", "--timeout", 0.05, "-c", "group-lock", exit_code=1)
    assert {name: entry["failure"] for name, entry in entries_of(results).items()} == {
        "no-limit": "stopped after 0.05 s (--timeout)",
        "group-lock": "its limit comes from no-limit, which failed",
    }
