import json
import re
from importlib.metadata import version

import pytest

from support import MIB, run_cli


def test_a_healthy_setup():
    env = {"INFERPOOL_ENABLE": "1", "INFERPOOL_LIMIT": "1MiB", "ZENDNN_ENABLE_MEMPOOL": "1"}
    text = run_cli("doctor", env=env).stdout
    for runtime in ("numpy", "onnxruntime"):
        assert re.search(rf"{runtime} +{re.escape(version(runtime))} +allocations arrive", text)
    assert re.search(r"INFERPOOL_LIMIT +1MiB +environment", text)
    assert re.search(r"INFERPOOL_RELEASE_AFTER +2s +default", text)
    assert re.search(r"cgroup limit .*\n +huge pages .*\n +page moves", text)
    assert re.search(r"ZENDNN_ENABLE_MEMPOOL .* docs/zendnn.md", text)


@pytest.mark.parametrize(
    ("limit", "words"),
    [("lots", "INFERPOOL_LIMIT='lots'"), ("900TiB", "killed before any refusal")],
)
def test_problems_give_a_failing_exit_code(tmp_path, limit, words):
    (tmp_path / "torch.py").write_text("__version__ = '0.0'")
    (tmp_path / "tensorflow.py").write_text("import os; os.abort()")
    env = {"INFERPOOL_LIMIT": limit, "PYTHONPATH": str(tmp_path)}
    done = run_cli("doctor", "--json", env=env, check=False, cwd=tmp_path)
    found = json.loads(done.stdout)
    assert (done.returncode, found["ok"]) == (1, False)
    assert words in found["problems"][0]
    assert found["runtimes"]["numpy"]["pool_bytes"] >= MIB
    assert "cannot hook torch" in found["runtimes"]["torch"]["problem"]
    assert "ended with status -6" in found["runtimes"]["tensorflow"]["problem"]


@pytest.mark.parametrize("enable", [None, "0"])
def test_settings_without_the_switch_are_a_problem(enable):
    env = {"INFERPOOL_ENABLE": enable, "INFERPOOL_LIMIT": "1GiB", "INFERPOOL_MAX_CACHED": "0"}
    done = run_cli("doctor", "--json", env=env, check=False)
    (problem,) = json.loads(done.stdout)["problems"]
    assert done.returncode == 1
    assert re.match(r"INFERPOOL_LIMIT, INFERPOOL_MAX_CACHED .* set INFERPOOL_ENABLE=1", problem)


@pytest.mark.large
def test_all_four_runtimes_arrive():
    runtimes = json.loads(run_cli("doctor", "--json").stdout)["runtimes"]
    arrived = {name for name, found in runtimes.items() if found["pool_bytes"] >= MIB}
    assert arrived == {"numpy", "onnxruntime", "tensorflow", "torch"}
