"""`inferpool report`."""

import json
import sys

import pytest
from click.testing import CliRunner

from inferpool.cli import main
from support.profiles import record

NAME = "\x1b[2Jrequest\nVerdict: forged"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    source = f"""
        with inferpool.mark({NAME!r}):
            np.ones(8 * MIB, "u1")
        if not os.fork():
            np.empty(300 * MIB, "u1")
            os._exit(0)
        os.wait()
    """
    record(folder, source)
    return folder / "run.ipool"


def report(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)


def test_the_verdict_comes_first_and_names_stay_text(recorded):
    text = report(recorded).output
    assert text.startswith("Verdict: healthy\n")
    parts = ["Memory at peak", "Largest blocks", "Peak per request", "INFERPOOL_LIMIT=16MiB\n"]
    places = [text.index(part) for part in [*parts, "--memory=", "Other processes"]]
    assert places == sorted(places)
    assert r"\x1b[2Jrequest\nVerdict: forged" in text


def test_json_keeps_its_keys(recorded):
    data = json.loads(report(recorded, "--json").output)
    process = """verdict title file pid parent_pid started seconds ending peak_bytes peak_live_bytes
        peak_resident_bytes peak_process_bytes suggested_bytes"""
    whole = """version findings notes events refusals limit_bytes container_limit_bytes at_peak
        requests settings container_bytes other_processes waits"""
    assert set(data) == {*process.split(), *whole.split()}
    assert set(data["other_processes"][0]) == set(process.split())
    assert data["requests"]["largest"][0]["name"] == NAME


def test_max_peak_covers_every_process(recorded):
    assert report(recorded, "--max-peak", "1 gb").exit_code == 0
    above = report(recorded, "--max-peak", "250Mi")
    assert above.exit_code == 1
    assert "above --max-peak 250.0 MiB" in above.output
    assert above.output.startswith("Verdict")


def test_mistakes_get_a_message(recorded, monkeypatch):
    def error(*arguments):
        result = report(*arguments)
        assert result.exit_code == 2
        return result.output

    assert "--max-peak='lots'" in error(recorded, "--max-peak", "lots")
    assert "No such file" in error(recorded.with_name("missing"))
    assert "not a regular file" in error(recorded.parent)
    assert "not an inferpool profile" in error(recorded.with_name("app.py"))
    assert "is a profile" in error(recorded, "--html", recorded)
    assert "cannot write" in error(recorded, "--html", recorded.parent / "no/page.html")
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    assert "pip install plotly" in error(recorded, "--html", recorded.with_name("page.html"))
