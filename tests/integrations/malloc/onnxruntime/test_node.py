"""onnxruntime-node under the malloc library."""

import json
from pathlib import Path

import pytest

from inferpool.profiler._reader import read_profile
from support.onnx_hosts import NODE_RELEASE, node_modules, results_of
from support.onnx_models import WIDTH

pytestmark = pytest.mark.large

ROWS = 4096


def serve(model, workers=1, options=None, env=None, **named):
    command = ["node", Path(__file__).with_name("host.js"), model, workers, ROWS]
    variables = {"NODE_PATH": str(node_modules())} | (env or {})
    return results_of([*command, json.dumps(options or {})], env=variables, **named)


@pytest.fixture(scope="module")
def expected(model):
    return serve(model, pooled=False)


def tensors_in(path):
    profile = read_profile(path)
    blocks = zip(profile.blocks.label, profile.blocks.size, strict=True)
    return [size for label, size in blocks if profile.runtime_of(label) == "onnxruntime"]


def test_tensors_come_from_the_pool(model, expected, tmp_path):
    path = tmp_path / "node.ipool"
    assert serve(model, env={"INFERPOOL_TRACE": str(path)}) == expected
    assert tensors_in(path).count(ROWS * WIDTH * 4) >= 4 * 4


def test_a_run_that_is_too_large_rejects_its_promise(model):
    results = serve(model, env={"INFERPOOL_LIMIT": "4MiB"})
    verdict = "inferpool: refused the request 'onnxruntime run'"
    assert [verdict in result["error"] for result in results] == [True] * 4


@pytest.mark.skipif(NODE_RELEASE == "1.17", reason="its binding passes no entries on")
def test_a_session_that_declines_is_never_refused(model, expected):
    declines = {"extra": {"session": {"use_env_allocators": "0"}}}
    assert serve(model, options=declines, env={"INFERPOOL_LIMIT": "1MiB"}) == expected


def test_workers_share_a_limit(model, expected, tmp_path):
    path = tmp_path / "node.ipool"
    env = {"INFERPOOL_LIMIT": "64MiB", "INFERPOOL_TRACE": str(path)}
    assert serve(model, workers=3, env=env) == expected * 3
    assert tensors_in(path).count(ROWS * WIDTH * 4) >= 3 * 4 * 4
