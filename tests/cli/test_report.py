"""`inferpool report`."""

import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from inferpool.cli import main
from support import MIB, run_cli
from support.profiles import record
from support.scripted_profile import Script

NAME = "\x1b[2Jrequest\nVerdict: forged"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    source = f"""
        with inferpool.mark({NAME!r}):
            np.ones(8 * MIB, "u1")
        if not os.fork():
            with inferpool.mark({NAME!r}):
                np.empty(300 * MIB, "u1")
            os._exit(0)
        os.wait()
    """
    record(folder, source)
    return folder / "run.ipool"


def report(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)


def test_in_the_services_environment_no_command_becomes_a_worker(tmp_path):
    script = Script(tmp_path / "run.ipool")
    script.block(0, 1, MIB)
    path = script.save()
    env = {"INFERPOOL_ENABLE": "1", "INFERPOOL_TRACE": str(path), "INFERPOOL_LIMIT": "2MiB"}
    for command in ["report", path], ["replay", path], ["top", "--once"], ["--help"]:
        run_cli(*command, env=env)
        assert list(tmp_path.iterdir()) == [path], command


def test_the_peak_comes_first_and_names_stay_text(recorded):
    text = report(recorded).output
    assert text.startswith("Peak: ")
    parts = ["Verdict: healthy\n", "All 2 processes", "Memory at peak", "Largest blocks"]
    places = [text.index(part) for part in [*parts, "Predicted", "INFERPOOL_MEMORY=", "--memory="]]
    assert places == sorted(places)
    assert r"\x1b[2Jrequest\nVerdict: forged" in text


def test_json_keeps_its_keys(recorded):
    data = json.loads(report(recorded, "--json").output)
    process = """verdict title file pid parent_pid started seconds ending peak_bytes peak_live_bytes
        peak_resident_bytes peak_process_bytes suggested_bytes"""
    whole = """version findings notes events refusals limit_bytes container_limit_bytes at_peak
        requests settings container_bytes other_processes waits"""
    assert set(data) >= {*process.split(), *whole.split()}
    assert set(data["other_processes"][0]) >= set(process.split())
    assert data["requests"]["largest"][0]["name"] == NAME


@pytest.mark.parametrize("size", ["2GiB", "2Gi", " 2 gib ", "'2048MiB'"])
def test_fit_gives_a_command(recorded, size):
    assert (
        "\n  inferpool run --memory 2048MiB -- COMMAND\n" in report(recorded, "--fit", size).output
    )


def test_max_peak_covers_every_process(recorded):
    assert report(recorded, "--max-peak", "1 gb").exit_code == 0
    above = report(recorded, "--max-peak", "250Mi")
    assert above.exit_code == 1
    assert "above --max-peak 250.0 MiB" in above.output
    assert above.output.startswith("Peak")


def test_mistakes_get_a_message(recorded, monkeypatch):
    def error(*arguments):
        result = report(*arguments)
        assert result.exit_code == 2
        return result.output

    assert "--max-peak='lots'" in error(recorded, "--max-peak", "lots")
    assert "--fit='lots'" in error(recorded, "--fit", "lots")
    assert "such as 2GiB" in error(recorded, "--fit", "512")
    assert "No such file" in error(recorded.with_name("missing"))
    assert "not a regular file" in error(recorded.parent)
    assert "not an inferpool profile" in error(recorded.with_name("app.py"))
    assert "is a profile" in error(recorded, "--html", recorded)
    assert "cannot write" in error(recorded, "--html", recorded.parent / "no/page.html")
    assert "is a profile" in error(recorded, "--perfetto", recorded)
    assert "give any of tensor_leak" in error(recorded, "--fail-on", "leaks")
    assert "give any of" in error(recorded, "--fail-on", "")
    assert "cannot read" in error("--diff", recorded.with_name("missing"), recorded)
    assert "neither a profile nor" in error("--diff", recorded.with_name("app.py"), recorded)
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    assert "pip install plotly" in error(recorded, "--html", recorded.with_name("page.html"))


def server(path, kept_mib, line):
    script = Script(path)
    script.site(1, line)
    for number in range(40):
        script.request(number, number + 0.5, 8 * MIB)
        if kept_mib:
            script.block(number + 0.1, None, kept_mib * MIB, site=1)
    return script.save()


@pytest.mark.parametrize(
    ("verdicts", "code"),
    [
        (["tensor_leak"], 1),
        (["Tensor leak"], 1),
        (["retained-cache, 'tensor-leak',"], 1),
        (["no_data", "any"], 1),
        (["growth outside the pool", "one oversized request"], 0),
    ],
)
def test_fail_on(tmp_path, verdicts, code):
    options = [part for verdict in verdicts for part in ("--fail-on", verdict)]
    assert report(server(tmp_path / "leak", 1, "app.py:1"), *options).exit_code == code
    assert report(server(tmp_path / "sound", 0, "app.py:1"), *options).exit_code == 0


def test_fail_on_any_fails_when_nothing_was_recorded(tmp_path):
    assert report(Script(tmp_path / "idle").save(), "--fail-on", "any").exit_code == 1


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-8-sig", "utf-16"])
def test_diff_names_what_grew_although_its_line_moved(tmp_path, encoding):
    old = server(tmp_path / "old", 1, "/build/7/app.py:10 in keep\x1b")
    new = server(tmp_path / "new", 3, "/build/8/app.py:14 in keep\x1b")
    if encoding:
        old.write_text(report(old, "--json").output, encoding)
    diff = json.loads(report("--diff", old, new, "--json").output)
    assert diff["figures"]["peak_live_bytes"] == {"old": 48 * MIB, "new": 128 * MIB}
    assert diff["origins"] == [
        {"origin": "numpy app.py in keep\x1b", "old": 40 * MIB, "new": 120 * MIB}
    ]
    assert r"+80.0 MiB  +200%  numpy app.py in keep\x1b" in report("--diff", old, new).output


def test_diff_shows_a_new_verdict_and_gates_the_new_profile(tmp_path):
    sound, leak = server(tmp_path / "sound", 0, ""), server(tmp_path / "leak", 1, "")
    worse = report("--diff", sound, leak, "--fail-on", "any")
    assert worse.output.startswith("Verdict: healthy -> tensor_leak\nAppeared: tensor_leak\n")
    assert (worse.exit_code, report("--diff", leak, sound, "--fail-on", "any").exit_code) == (1, 0)


def test_a_report_that_the_first_release_saved_is_a_baseline():
    samples = Path(__file__).parents[1] / "profiler"
    old, new = samples / "version-1.json", samples / "version-1.ipool"
    figures = json.loads(report("--diff", old, new, "--json").output)["figures"]
    assert figures["peak_live_bytes"]["old"] == figures["peak_live_bytes"]["new"] > 0

    def keys(data):
        items = data.items() if isinstance(data, dict) else [("", data[0])] if data else []
        nested = ((key, value) for key, value in items if isinstance(value, dict | list))
        return {key for key, _ in items} | {f"{k}.{each}" for k, v in nested for each in keys(v)}

    assert keys(json.loads(old.read_text())) <= keys(json.loads(report(new, "--json").output))
