import json
import os
import pty
import re
import signal
import sys
from pathlib import Path
from subprocess import PIPE

import pytest
from click.testing import CliRunner

from inferpool.bench._suite import scenario
from inferpool.cli import main
from support import MIB, run_cli
from support.bench import ONCE, OWN_MALLOC, build_library, entries_of, refusal, run_json, save_model
from support.children import CLI, started

SAMPLE = Path(__file__).parents[1] / "bench/suite/results-v1.json"


@pytest.fixture
def model(tmp_path):
    """Options for a model whose largest request takes 16 MiB in and gives 16 MiB out."""
    text = "double (float[rows, 1024] x) => (float[rows, 1024] y) { y = Add(x, x) }"
    return ["--model", save_model(tmp_path / "my model.onnx", text), "--shape", "rows=64-4096"]


def test_the_demo_compares_the_pool_with_the_default_offline(tmp_path):
    saved = tmp_path / "saved.json"
    brief = ["--requests", 1, "--rounds", 2, "--idle", 0.1]
    done = run_cli(
        "bench", *brief, "-o", saved, env={"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    )
    assert "transformer: pool, round 2" in done.stderr
    assert "against default" in done.stdout
    assert run_cli("bench", "--from", saved).stdout == done.stdout

    entries = entries_of(json.loads(saved.read_text()))
    assert list(entries) == ["default", "pool", "pool-limit"]
    assert entries["default"]["runs"][0]["pool"] is None
    assert entries["pool"]["summary"]["outputs"] == "same"
    first, second = entries["pool"]["runs"]
    finding, next_step = " ".join(done.stdout.split("\n\n")[-1].split()).split(" Next, ")
    assert f"held {first['idle_bytes'] / MIB:.1f} MiB when idle instead of" in finding
    assert next_step.endswith("inferpool bench minilm")
    assert first["idle_bytes"] > 20 * MIB
    assert first["after_idle_seconds"] > 0
    assert second["idle_bytes"] is second["after_idle_seconds"] is None
    assert first["loading_peak_bytes"] >= first["loaded_bytes"] > 20 * MIB
    assert first["pool"]["peak_resident_bytes"] >= first["pool"]["peak_live_bytes"] > MIB
    assert first["pool"]["allocations"] > 3
    assert "onnxruntime" in first["versions"]


def test_the_demo_serves_a_batch_that_needs_several_times_its_limit():
    said = " ".join(run_cli("bench", *ONCE).stdout.split())
    claim = r"With --limit 80MiB .* needs ([\d.]+) MiB, gave the same outputs again"
    assert float(re.search(claim, said)[1]) > 3 * 80


def test_a_users_model_runs_under_each_arena_setting(model):
    contenders = "pool,arena-off,arena-shrink,arena-shared,torch-thp"
    entries = entries_of(run_json("bench", *model, "-c", contenders, *ONCE))
    assert list(entries) == ["default", "pool", "arena-off", "arena-shrink", "arena-shared"]
    for entry in entries.values():
        (run,) = entry["runs"]
        assert entry["summary"]["outputs"] == "same"
        assert run["peak_bytes"] > run["loaded_bytes"] + 30 * MIB
    assert entries["pool"]["runs"][0]["pool"]["peak_live_bytes"] >= 32 * MIB


def test_failed_contenders_lose_no_other_results(model, tmp_path):
    (tmp_path / "libmimalloc.so.2").write_text("not a library")
    arguments = [*model, "-c", "pool,mimalloc", "--peers", tmp_path, *ONCE]
    results = run_json("bench", *arguments, env={"INFERPOOL_LIMIT": "4MiB"}, exit_code=1)
    default, pool, mimalloc = entries_of(results).values()
    assert len(default["runs"]) == 1
    assert pool["environment"]["INFERPOOL_LIMIT"] == "4MiB"
    shows_notes = sys.version_info >= (3, 11)
    assert ("inferpool: refused" if shows_notes else "Unable to allocate") in pool["failure"]
    assert "libmimalloc.so.2 did not load" in mimalloc["failure"]


def test_a_peer_that_loads_and_serves_nothing_is_a_failure(model, tmp_path):
    counts_nothing = "void mi_process_info(void) {} int mi_version(void) { return 209; }"
    build_library(tmp_path / "libmimalloc.so.2", OWN_MALLOC + counts_nothing)
    results = run_json("bench", *model, "-c", "mimalloc", "--peers", tmp_path, *ONCE, exit_code=1)
    assert "mimalloc did not serve the requests" in entries_of(results)["mimalloc"]["failure"]


def test_a_pool_that_sees_nothing_is_a_failure(model, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import inferpool; inferpool.uninstall()")
    environment = {"PYTHONPATH": str(tmp_path)}
    results = run_json("bench", *model, "-c", "pool", *ONCE, env=environment, exit_code=1)
    assert "saw no allocations from onnxruntime" in entries_of(results)["pool"]["failure"]


def test_a_crash_at_exit_is_a_failure(tmp_path):
    crash = (
        "import atexit, os, sys\nif 'default' not in sys.orig_argv: atexit.register(os._exit, 7)"
    )
    (tmp_path / "sitecustomize.py").write_text(crash)
    arguments = ["frames", "-c", "default", "--requests", 1, *ONCE]
    results = run_json("bench", *arguments, env={"PYTHONPATH": str(tmp_path)}, exit_code=1)
    assert entries_of(results)["default"]["failure"] == "exit code 7"


def test_different_outputs_fail(tmp_path):
    text = "noise (float[64] x) => (float[64] y) { y = RandomNormalLike(x) }"
    noisy = save_model(tmp_path / "noise.onnx", text)
    done = run_cli("bench", "--model", noisy, "-c", "pool", *ONCE, check=False)
    assert done.returncode == 1
    assert "DIFFERENT" in done.stdout


def test_a_missing_runtime_loses_no_other_scenario(monkeypatch):
    monkeypatch.setattr(scenario, "find_spec", lambda module: None)
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    arguments = ["bench", "torch-resnet", "frames", "-c", "default", "--requests", "1", *ONCE]
    done = CliRunner().invoke(main, arguments)
    assert done.exit_code == 1
    assert "not run: needs `pip install torch transformers`" in done.stdout
    assert "same" in done.stdout


def test_a_run_that_hangs_is_stopped():
    results = run_json(
        "bench", "frames", "-c", "default", "--idle", 500, "--timeout", 0.2, exit_code=1
    )
    assert "stopped after 0.2 s" in entries_of(results)["default"]["failure"]


def test_a_terminal_gets_a_bar_and_an_interruption_keeps_the_results():
    terminal, stderr = pty.openpty()
    arguments = ["frames", "-c", "default", "--requests", "1", "--idle", "0", "--rounds", "500"]
    with started([*CLI, "bench", "--json", *arguments], stdout=PIPE, stderr=stderr) as process:
        os.close(stderr)
        shown = b""
        while b"round 2" not in shown:
            shown += os.read(terminal, 4096)
        process.send_signal(signal.SIGTERM)
        results = json.loads(process.communicate()[0])
    os.close(terminal)
    assert b"[------" in shown
    assert process.returncode == 130
    assert 1 <= len(entries_of(results)["default"]["runs"]) < 500


def test_list_names_scenarios_and_contenders():
    text = run_cli("bench", "--list").stdout
    listing = run_json("bench", "--list")
    names = [item["name"] for item in listing["scenarios"] + listing["contenders"]]
    assert {"minilm", "torch-resnet", "pool", "jemalloc-amd"} <= set(names)
    assert all(f"  {name} " in text for name in names)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["minlm"], "no scenario is called 'minlm': choose from transformer"),
        (["model.onnx"], "pass a file with --model"),
        (["-c", "glibc"], "no contender is called 'glibc'"),
        (["--idle", "nan"], "not a number of seconds"),
        (["--steady", "--turns"], "choose one"),
        (["--shape", "batch=1"], "inputs of --model"),
        (["--model", __file__], "as a model"),
        (["--from", __file__], "is not a saved benchmark"),
        (["--from", SAMPLE, "minilm"], "--from runs nothing"),
        (["-o", "/no/such/folder/out.json"], "cannot write"),
        (["--chart", "chart.doc"], "must end in .png"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(arguments, message):
    done = CliRunner().invoke(main, ["bench", *map(str, arguments)])
    assert done.exit_code == 2
    assert message in done.output
    assert "round 1" not in done.output


def test_a_bad_setting_is_refused_before_anything_runs():
    assert "INFERPOOL_LIMIT" in refusal("bench", env={"INFERPOOL_LIMIT": "lots"})
