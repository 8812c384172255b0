"""A C++ program that is linked with ONNX Runtime, under the malloc library."""

import json
import re
import shutil
from pathlib import Path

import pytest

from inferpool.integrations._preload import library_path
from inferpool.profiler._reader import read_profile
from support import PROJECT, run
from support.onnx_hosts import NODE_RELEASE, results_of, runtime_library
from support.onnx_models import WIDTH, one_operator
from support.onnx_sessions import NATIVE_TESTS, SHIM_SOURCES, SHRINK, build_library
from support.pooling_cases import CASES

pytestmark = pytest.mark.large

ROWS = 8192
OUTPUT_BYTES = ROWS * WIDTH * 4
# A run takes five times its output, and each client has an input and an output of its own.
ROOM_FOR_TWO = {"INFERPOOL_LIMIT": "32MiB"}
USE_SHARED = "entry=session.use_env_allocators"


@pytest.fixture(scope="session")
def host_object(tmp_path_factory):
    compiled = tmp_path_factory.mktemp("host") / "host.o"
    headers = [f"-I{SHIM_SOURCES}", f"-I{PROJECT / 'native/include'}"]
    run(["c++", "-std=c++17", "-c", *headers, Path(__file__).with_name("host.cpp"), "-o", compiled])
    return compiled


def linked(host_object, runtime, name):
    libraries = [runtime, library_path().with_name("libinferpool.so.1")]
    paths = [f"-Wl,-rpath,{library.parent}" for library in libraries]
    run(["c++", host_object, *libraries, *paths, "-pthread", "-o", host_object.with_name(name)])
    return host_object.with_name(name)


@pytest.fixture(scope="session")
def host(host_object):
    return linked(host_object, runtime_library(), "host")


@pytest.fixture(scope="session")
def gpu_host(host_object):
    library, runtime = host_object.with_name("gpu_build.so"), runtime_library()
    version = re.search(rb"VERS_[\d.]+", runtime.read_bytes())[0].decode()
    defines = ["-D_GNU_SOURCE", f'-DRUNTIME="{runtime}"', f'-DSYMBOL_VERSION="{version}"']
    run(
        ["cc", "-shared", "-fPIC", *defines, Path(__file__).with_name("gpu_build.c"), "-o", library]
    )
    return linked(host_object, library, "gpu_host")


@pytest.fixture(scope="session")
def digest(host, model):
    (plain,) = results_of([host, f"load={model}", f"run={ROWS}"], pooled=False)
    assert not plain["in_pool"]
    return plain["digest"]


@pytest.fixture(scope="session")
def with_operators(tmp_path_factory):
    """The steps that load a model whose operator allocates inside a parallel loop."""
    folder = tmp_path_factory.mktemp("operators")
    (folder / "double.onnx").write_bytes(one_operator("Double", "tests"))
    library = build_library(NATIVE_TESTS / "operators.cpp", folder)
    return [f"operators={library}", f"load={folder / 'double.onnx'}"]


def test_every_way_to_make_a_session_uses_the_pool(host, model, digest):
    ways = ["load", "load-without-options", "load-bytes", "load-sharing", "load-bytes-sharing"]
    steps = [step for way in ways for step in (f"{way}={model}", f"run={ROWS}", f"run={ROWS}")]
    pooled = {"digest": digest, "held": OUTPUT_BYTES, "in_pool": 1}
    assert results_of([host, *steps]) == [pooled] * 2 * len(ways)


@pytest.mark.parametrize("way", ["linked-provider", "found-provider"])
def test_the_cases_that_the_python_hook_runs_too(gpu_host, model, digest, way):
    env = {"LD_PRELOAD": str(library_path()), "INFERPOOL_VERBOSE": "1"}
    for name, (providers, entries, reason) in CASES.items():
        steps = [f"{way}={provider}" for provider in providers]
        steps += [f"entry={key}={value}" for key, value in entries.items()]
        steps += [f"load={model}", f"run-entry={SHRINK}=cpu:0", f"run={ROWS}"]
        done = run([gpu_host, *steps], env=env)
        result = json.loads(done.stdout)
        assert (result["digest"], result["held"]) == (digest, 0 if reason else OUTPUT_BYTES), name
        assert reason in done.stderr if reason else "left alone" not in done.stderr, name


@pytest.mark.skipif(NODE_RELEASE < "1.22", reason="devices are new in 1.22")
def test_a_provider_that_is_added_by_its_device_counts(gpu_host, model):
    steps = ["linked-provider=CUDA", "first-device", f"load={model}", f"run={ROWS}"]
    assert results_of([gpu_host, *steps])[0]["held"] == OUTPUT_BYTES  # the device is the CPU


def test_a_provider_that_the_runtime_lacks_is_an_error(host):
    done = run([host, "linked-provider=Dnnl"], env={"LD_PRELOAD": str(library_path())}, check=False)
    assert (done.returncode, done.stderr) == (1, "this build does not have that provider\n")


def test_a_session_that_declines_is_left_alone(host, model, digest):
    steps = [f"load={model}", f"run={ROWS}", f"{USE_SHARED}=0", f"load={model}", f"run={ROWS}"]
    says = "left alone: its options turn session.use_env_allocators off"
    first, second = results_of([host, *steps], env={"INFERPOOL_VERBOSE": "1"}, says=says)
    assert (first["held"], second["held"], second["digest"]) == (OUTPUT_BYTES, 0, digest)


def test_a_session_with_no_cpu_work_is_left_alone(host, model):
    steps = ["entry=session.disable_cpu_ep_fallback=1", f"load={model}"]
    env = {"LD_PRELOAD": str(library_path()), "INFERPOOL_VERBOSE": "1"}
    # It has no other provider either, so it fails as it does without the pool.
    plain, pooled = (run([host, *steps], env=each, check=False) for each in ({}, env))
    assert "it has no CPU work" in pooled.stderr
    assert plain.stderr.splitlines()[-1] in pooled.stderr


def test_an_accelerator_that_does_not_start_leaves_the_work_to_the_pool(host, model):
    (result,) = results_of([host, "try-provider=MIGraphX", f"load={model}", f"run={ROWS}"])
    assert result["held"] == OUTPUT_BYTES


def test_an_allocator_of_the_programs_own_serves_the_sessions_that_ask(host, model, digest):
    work = [f"load={model}", f"run={ROWS}", "stats"]
    results = results_of([host, *work, "own-allocator", *work, f"{USE_SHARED}=1", *work])
    runs, stats = results[::2], results[1::2]
    assert [(each["digest"], each["in_pool"]) for each in runs] == [(digest, 1)] * 3
    assert [each["own_requests"] > 0 for each in stats] == [False, False, True]


def test_a_shared_arena_gives_way(host, model):
    work = ["shared-arena", f"load={model}", f"run={ROWS}"]
    results = results_of([host, f"{USE_SHARED}=1", *work, *work])
    assert [each["held"] for each in results] == [OUTPUT_BYTES] * 2


def test_only_pooled_sessions_ignore_a_wish_to_shrink_the_arena(host, model, digest):
    work = [f"load={model}", f"run={ROWS}"]
    # The error of a session that has no arena shows that the entry reached it.
    steps = [f"run-entry={SHRINK}=cpu:0", *work, f"{USE_SHARED}=0", "no-arena", *work]
    pooled, left_alone = results_of([host, *steps])
    assert (pooled["digest"], "arena" in left_alone["error"]) == (digest, True)
    (result,) = results_of([host, f"run-entry={SHRINK}=cpu:0", "set-terminate", *work])
    assert "terminate" in result["error"]


@pytest.mark.parametrize("crowd", ["crowd", "crowd-bound"])
def test_concurrent_runs_wait_for_room(host, model, digest, crowd):
    *runs, stats = results_of([host, f"load={model}", f"{crowd}={ROWS}", "stats"], env=ROOM_FOR_TWO)
    assert [each.get("digest") for each in runs] == [digest] * 16
    assert stats["waited_ns"] > 0


def test_a_run_that_is_too_large_fails_alone(host, model, digest):
    steps = [f"load={model}", f"run={ROWS * 5}", f"run={ROWS}"]
    refused, after = results_of([host, *steps], env=ROOM_FOR_TWO)
    assert "INFERPOOL_LIMIT is 32.0 MiB" in refused["error"]
    assert "(too large: " in refused["error"]
    assert after["digest"] == digest


def test_each_allocation_of_a_run_can_be_refused(host, model):
    steps = [f"load={model}", "run=16", "stats", "refuse-each=16", "stats"]
    first, before, *refused, last, after = results_of([host, *steps])
    assert len(refused) >= 4
    assert all("inferpool: refused" in each["error"] for each in refused)
    assert (last, after["live"]) == (first, before["live"])


def test_a_refusal_in_a_parallel_loop_lets_the_run_finish(host, with_operators):
    (plain,) = results_of([host, *with_operators, "run=1"], pooled=False)
    outside, *inside = results_of([host, *with_operators, "refuse-each=1"])
    assert "inferpool: refused" in outside["error"]
    assert [each["digest"] for each in inside] == [plain["digest"]] * 3


def test_a_run_refused_beside_another_is_run_again(host, model):
    steps = [f"load={model}", "run=16", "refuse-beside-another=16", "stats"]
    first, second, stats = results_of([host, *steps], env=ROOM_FOR_TWO)
    assert (second, stats["reruns"]) == (first, 1)


def test_a_run_inside_a_request_is_part_of_it(host, model, digest):
    steps = [f"load={model}", f"run-in-request={ROWS}", "stats"]
    result, stats = results_of([host, *steps], env=ROOM_FOR_TWO)
    assert (result["digest"], stats["waited_ns"]) == (digest, 0)


def test_terminate_ends_the_wait(host, model, digest):
    steps = [f"load={model}", f"terminate={ROWS}", f"run={ROWS}", "stats"]
    called_off, after, stats = results_of([host, *steps], env=ROOM_FOR_TWO)
    assert "terminate" in called_off["error"]
    assert after["digest"] == digest
    assert 0 < stats["waited_ns"] < 20e9


def test_runs_are_marked_in_a_profile(host, model, tmp_path):
    path = tmp_path / "host.ipool"
    steps = [f"load={model}", "run=16", "run-bound=32"]
    results_of([host, *steps], env={"INFERPOOL_TRACE": str(path)})
    profile = read_profile(path)
    assert profile.names_of(profile.marks) == [f"onnxruntime run x={n}x64" for n in (16, 32)]


def test_a_second_copy_of_the_runtime_is_named(host, model, tmp_path):
    copy = shutil.copy(runtime_library(), tmp_path / "other.so")
    steps = [f"copy={copy}", f"load={model}", f"run={ROWS}"]
    copies, result = results_of([host, *steps], says="it is the second copy in this process")
    assert (copies["distinct"], result["held"]) == (1, OUTPUT_BYTES)


def test_options_from_the_model_are_named(host, model, digest):
    env = {"ORT_LOAD_CONFIG_FROM_MODEL": "1"}
    says = "keeps its own allocator: with ORT_LOAD_CONFIG_FROM_MODEL=1"
    (result,) = results_of([host, f"load={model}", f"run={ROWS}"], env=env, says=says)
    assert (result["digest"], result["held"]) == (digest, 0)


def test_a_missing_hook_library_is_named(host, model, digest, tmp_path):
    for name in (library_path().name, "libinferpool.so.1"):
        shutil.copy(library_path().with_name(name), tmp_path)
    env = {"LD_PRELOAD": str(tmp_path / library_path().name)}
    says = "libinferpool_onnxruntime.so: cannot open"
    (result,) = results_of([host, f"load={model}", f"run={ROWS}"], env=env, says=says)
    assert result["digest"] == digest
