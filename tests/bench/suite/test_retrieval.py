import os
from collections import Counter

import pytest

from inferpool.bench._suite import kernel
from inferpool.bench._suite.clients import Answer, digest_outputs
from inferpool.bench._suite.families.retrieval import _describe_gap, _gap, _PssPeak
from inferpool.bench._suite.scenarios.retrieval_service import traffic
from support import MIB, run_cli
from support.bench import entries_of, run_json


def answers(*outputs):
    return [Answer(200 if output else 413, output, 0) for output in outputs]


def test_a_peak_counts_that_ends_as_soon_as_it_is_seen(monkeypatch):
    pids, total_rss = [os.getpid()], kernel.total_rss
    before, held = kernel.total_pss(pids), [b"x" * (256 * MIB)]

    def read_and_free(pids):
        rss = total_rss(pids)
        held.clear()
        return rss

    monkeypatch.setattr(kernel, "total_rss", read_and_free)
    peak = _PssPeak(pids)
    peak.sample()
    assert peak.settle() - before == pytest.approx(256 * MIB, abs=64 * MIB)


def test_the_traffic_is_the_same_in_every_run():
    requests = traffic()
    assert requests == traffic()
    routes = Counter(request.route for request in requests)
    assert routes == {"query": 100, "ingest": 2, "rerank": 2, "transcribe": 2}


def test_a_refusal_is_no_difference_and_a_difference_has_its_size():
    first = answers([[1.0, 2.0]], [3.0], ["hello"])
    refused, rounded = answers(None, [3.0], None), answers([[1.0, 2.00001]], [3.0], ["hello"])
    assert digest_outputs(refused, first) == digest_outputs(first, first)
    assert digest_outputs(rounded, first) != digest_outputs(first, first)
    assert _describe_gap(_gap(None, [3.0])) == []
    assert "by 1.0e-05 at most" in _describe_gap(_gap(rounded[0].output, first[0].output))[0]
    assert "transcript" in _describe_gap(_gap(["hallo"], ["hello"]))[0]


@pytest.mark.large
def test_seven_queries_and_an_ingest(tmp_path):
    saved = tmp_path / "retrieval.json"
    arguments = ["-c", "no-limit", "--requests", 8, "--rounds", 1, "--idle", 0.1, "-o", saved]
    entry = entries_of(run_json("bench", "retrieval", *arguments))["no-limit"]
    (run,) = entry["runs"]
    assert run["service"]["ordinary"] == {"200": 8}
    assert len(run["query_seconds"]) == 7
    assert entry["summary"]["figures"]["query_p95_seconds"]["median"] == max(run["query_seconds"])
    assert run["peak_bytes"] > run["loaded_bytes"] + 100 * MIB
    assert run["idle_bytes"] > 300 * MIB
    assert "p95 ms" in run_cli("bench", "--from", saved).stdout
