import json
import shutil
from pathlib import Path

from support import run_cli, run_python
from support.shared_weights import dense, saved
from support.weight_store import entries

SAMPLE = Path(__file__).with_name("weights-v1")
PROGRAM = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"


def weights(*arguments, **options):
    return json.loads(run_cli("weights", *arguments, "--json", **options).stdout)


def test_a_program_uses_what_was_built_and_prune_removes_it(tmp_path):
    store = tmp_path / "store"
    env = {"INFERPOOL_SHARE_WEIGHTS": str(store)}
    models = [saved(tmp_path, dense(seed), f"model {seed}.onnx") for seed in range(2)]
    assert [each["stored"] for each in weights("build", *models, env=env)["models"]] == [True] * 2
    built = entries(store)
    on = {"INFERPOOL_ENABLE": "1", "INFERPOOL_VERBOSE": "1"}
    assert "are shared" in run_python(PROGRAM, models[0], env=env | on).stderr
    assert entries(store) == built
    listed = weights("list", "--store", store)["entries"]
    assert [each["source"] for each in listed] == list(map(str, models))
    pruned = weights("prune", "--to", listed[0]["bytes"], env=env)
    assert (pruned["entries"], pruned["removed"]) == (listed[:1], listed[1:])
    assert "Removed 1 entry" in run_cli("weights", "prune", "--all", env=env).stdout
    assert not entries(store)


def test_what_cannot_be_stored_is_named_with_its_reason(tmp_path):
    env = {"INFERPOOL_SHARE_WEIGHTS": str(tmp_path / "store")}
    models = saved(tmp_path, b"not a model", "notes.txt"), saved(tmp_path, dense())
    done = run_cli("weights", "build", *models, "--config", "ep.mine=1", env=env, check=False)
    assert done.returncode == 1
    assert "notes.txt: not stored: [ONNXRuntimeError]" in done.stdout
    for text in (done.stdout, run_cli("weights", "list", env=env).stdout):
        assert "its options have ep.mine=1" in text


def test_a_missing_store_is_empty_and_an_open_one_is_an_error(tmp_path):
    assert weights("list", "--store", tmp_path / "absent")["entries"] == []
    assert not list(tmp_path.iterdir())
    (tmp_path / "v1").mkdir()
    tmp_path.chmod(0o777)
    done = run_cli("weights", "prune", "--store", tmp_path, check=False)
    assert (done.returncode, "other users can write" in done.stderr) == (2, True)


def test_a_store_of_version_1_opens(tmp_path):
    store = shutil.copytree(SAMPLE, tmp_path / "store")
    for path in (store, *store.rglob("*")):
        path.chmod(0o700)
    [entry] = weights("list", "--store", store)["entries"]
    assert (entry["runtime"], entry["source"], entry["bytes"]) == ("torch", "a sample", 8)


def test_doctor_gives_the_reasons(tmp_path):
    env = {"INFERPOOL_ENABLE": "1", "INFERPOOL_SHARE_WEIGHTS": str(tmp_path / "store")}
    run_cli("weights", "build", saved(tmp_path, dense()), "--config=ep.x=1", env=env, check=False)
    run_cli("weights", "build", saved(tmp_path, dense(), "fine.onnx"), env=env)
    report = run_cli("doctor", env=env).stdout
    assert "were not shared: its options have ep.x=1" in report
    assert ["shared", f"{tmp_path}/fine.onnx"] in map(str.split, report.splitlines())
    (tmp_path / "store").chmod(0o777)
    found = json.loads(run_cli("doctor", "--json", env=env, check=False).stdout)
    assert ["other users can write" in problem for problem in found["problems"]] == [True]
