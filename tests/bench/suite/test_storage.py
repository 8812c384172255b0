import json
from pathlib import Path

import pytest

from inferpool.bench._suite import chart, storage, table
from inferpool.bench._suite.errors import BenchError

SAMPLE = Path(__file__).with_name("results-v1.json")


def changed_sample(tmp_path, change):
    stored = json.loads(SAMPLE.read_text())
    change(stored)
    path = tmp_path / "changed.json"
    path.write_text(json.dumps(stored))
    return path


def first_run(stored):
    return stored["scenarios"][0]["contenders"][0]["runs"][0]


def with_only_the_keys_of(model, value):
    if isinstance(model, dict):
        return {key: with_only_the_keys_of(part, value[key]) for key, part in model.items()}
    if isinstance(model, list):
        return [with_only_the_keys_of(*pair) for pair in zip(model, value, strict=True)]
    return value


@pytest.mark.parametrize("sample", [SAMPLE, SAMPLE.with_stem("results-v1-steady")])
def test_version_1_is_read_and_written_back_whole(sample):
    stored = json.loads(sample.read_text())
    written = json.loads(storage.to_json(storage.load(sample)))
    assert with_only_the_keys_of(stored, written) == stored


def test_version_1_is_shown():
    assert table.render(storage.load(SAMPLE)) + "\n" == SAMPLE.with_suffix(".txt").read_text()


def test_keys_of_a_later_release_are_ignored(tmp_path):
    path = changed_sample(tmp_path, lambda stored: first_run(stored).update(joules=3))
    assert storage.load(path) == storage.load(SAMPLE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.pop("format"), "is not a saved benchmark"),
        (lambda stored: stored.update(version=2), "has format version 2"),
        (lambda stored: stored.update(scenarios=3), "scenarios cannot be 3"),
        (lambda stored: first_run(stored).pop("faults"), r"runs\[0\] has no faults"),
        (lambda stored: first_run(stored).update(seconds="1"), "seconds cannot be '1'"),
        (lambda stored: first_run(stored).update(seconds=float("nan")), "seconds cannot be nan"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, change, message):
    with pytest.raises(BenchError, match=message):
        storage.load(changed_sample(tmp_path, change))


@pytest.mark.parametrize("content", [b"", b"\x89PNG\xff", SAMPLE.read_bytes()[:500]], ids=len)
def test_a_file_that_is_not_json_is_explained(tmp_path, content):
    (tmp_path / "cut.json").write_bytes(content)
    with pytest.raises(BenchError, match="not whole JSON"):
        storage.load(tmp_path / "cut.json")


@pytest.mark.large
def test_the_chart_names_what_was_measured(tmp_path):
    results = storage.load(SAMPLE)
    chart.draw(results, tmp_path / "chart.svg")
    drawing = (tmp_path / "chart.svg").read_text()
    for comparison in results.scenarios:
        assert (f"<!-- {comparison.name} -->" in drawing) == bool(comparison.baseline_runs)
        for entry in comparison.contenders:
            assert (f"<!-- {entry.name} -->" in drawing) == bool(entry.runs)
