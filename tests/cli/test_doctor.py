import json
import os
import re
import shutil
from importlib.metadata import version

import pytest

from inferpool.cli._diagnosis import _container_notes
from inferpool.integrations._preload import preload_variables
from support import GIB, MIB, run_cli


def test_a_healthy_setup():
    env = {"INFERPOOL_ENABLE": "1", "INFERPOOL_LIMIT": "1MiB", "ZENDNN_ENABLE_MEMPOOL": "1"}
    text = run_cli("doctor", env=env).stdout
    for runtime in ("numpy", "onnxruntime"):
        assert re.search(rf"{runtime} +{re.escape(version(runtime))} +allocations arrive", text)
    assert re.search(r"INFERPOOL_LIMIT +1MiB +environment", text)
    assert re.search(r"INFERPOOL_RELEASE_AFTER +2s +default", text)
    assert re.search(r"cgroup limit .*\n +huge pages .*\n +page moves", text)
    assert re.search(r"ZENDNN_ENABLE_MEMPOOL .* docs/zendnn.md", text)
    assert "ZENDNNL_" not in text


def test_zendnns_cache_settings_are_named_where_a_plug_in_is_installed(tmp_path):
    for module in ("zentorch", "torch", "tensorflow", "onnxruntime"):  # empty, so probed quickly
        (tmp_path / f"{module}.py").touch()
    env = {"PYTHONPATH": str(tmp_path), "ZENDNNL_LRU_CACHE_CAPACITY": "64"}
    text = run_cli("doctor", env=env, check=False).stdout
    assert re.search(r"ZENDNNL_LRU_CACHE_CAPACITY=64,\s+ZENDNNL_MATMUL_WEIGHT_CACHE=.unset", text)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"INFERPOOL_LIMIT": "lots"}, "INFERPOOL_LIMIT='lots'"),
        ({"INFERPOOL_LIMIT": "900TiB"}, "killed before any refusal"),
        ({"INFERPOOL_SPILL": "/dev/shm"}, "its files are kept in memory"),
    ],
)
def test_problems_give_a_failing_exit_code(tmp_path, setting, words):
    (tmp_path / "torch.py").write_text("__version__ = '0.0'")
    (tmp_path / "tensorflow.py").write_text("import os; os.abort()")
    env = setting | {"PYTHONPATH": str(tmp_path)}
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


@pytest.mark.parametrize(
    ("limit", "memory", "cgroup", "words"),
    [
        ("auto", "none", None, "no container limit, and takes the machine's 8.0 GiB"),
        ("auto", "none", GIB, None),
        ("auto", "1GiB", None, None),
        ("none", "2GiB", GIB, "(2.0 GiB) is more than this process has (1.0 GiB)"),
    ],
)
def test_a_note_says_which_limit_applies(limit, memory, cgroup, words):
    settings = {"limit": {"value": limit}, "memory": {"value": memory}}
    notes = _container_notes(settings, {"cgroup_limit_bytes": cgroup, "physical_bytes": 8 * GIB})
    assert [words in note for note in notes] == ([True] if words else [])


@pytest.mark.large
def test_all_four_runtimes_arrive():
    found = json.loads(run_cli("doctor", "--json").stdout)
    arrived = {name for name, each in found["runtimes"].items() if each["pool_bytes"] >= MIB}
    assert arrived == {"numpy", "onnxruntime", "tensorflow", "torch"}
    assert {"ctranslate2", "jax", "onnxruntime-genai"} <= found["other_runtimes"].keys()


@pytest.fixture
def others(tmp_path):
    """A folder with the traces that installing these runtimes leaves. None can be imported."""
    for name in ("ctranslate2", "jax", "llama_cpp_python", "onnxruntime_openvino", "openvino"):
        (tmp_path / f"{name}-7.1.dist-info").mkdir()
        (tmp_path / f"{name}-7.1.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 7.1\n")
    (tmp_path / "node_modules/onnxruntime-node").mkdir(parents=True)
    (tmp_path / "node_modules/onnxruntime-node/package.json").write_text('{"version": "7.1"}')
    (tmp_path / "llama-server").symlink_to(shutil.which("true"))
    path = f"{tmp_path}:{os.environ['PATH']}"
    return {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path), "PATH": path}}


def test_runtimes_with_no_hook_are_named_with_their_way_in(others):
    text = run_cli("doctor", **others).stdout
    names = ["ctranslate2", "jax", "llama-cpp-python", "onnxruntime-openvino", "openvino"]
    for name in (*names, "onnxruntime-node", "llama.cpp"):
        assert re.search(rf"^  {name} +(7\.1|\?) +NOT ON THE POOL$", text, re.MULTILINE)
        assert re.search(rf"Note: {name}: .*`inferpool run --malloc --`", text)
    assert re.search(r"Note: openvino: .* keeps its buffers", text)


def test_with_the_malloc_library_they_are_on_the_pool(others):
    others["env"] |= preload_variables() | {"INFERPOOL_LIMIT": "1GiB"}
    found = json.loads(run_cli("doctor", "--json", **others).stdout)
    assert found["other_runtimes"]["jax"] == {"version": "7.1", "on_pool": True, "advice": None}
    assert found["problems"] == []
