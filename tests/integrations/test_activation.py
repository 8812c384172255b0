"""INFERPOOL_ENABLE and install(), in programs that never mention the pool until they check it."""

import sys
from importlib.machinery import FrozenImporter

import pytest

from support import run, run_python

NUMPY_IS_HOOKED = """
import numpy
array = numpy.ones(2**20)
import inferpool
assert inferpool.stats().by_runtime["numpy"] >= array.nbytes
"""


@pytest.fixture
def unhookable(tmp_path):
    """Variables under which `import torch` finds a package that is not PyTorch."""
    (tmp_path / "torch.py").write_text("__version__ = '0.0'")
    return {"PYTHONPATH": str(tmp_path)}


@pytest.mark.parametrize("value", ["1", " True ", '"on"', "numpy", "ONNXRuntime, numpy"])
def test_a_runtime_is_hooked_as_it_is_imported_and_no_other_is_imported(value):
    done = run_python(
        "import sys; assert 'numpy' not in sys.modules"
        + NUMPY_IS_HOOKED
        + "assert not {'onnxruntime', 'torch', 'tensorflow'} & set(sys.modules)\n"
        + "assert type(numpy.__loader__).__name__ == 'SourceFileLoader'\n"
        + "assert numpy.__spec__.loader is numpy.__loader__",
        env={"INFERPOOL_ENABLE": value},
    )
    assert done.stderr == ""


@pytest.mark.parametrize("env", [{}, {"INFERPOOL_ENABLE": ""}])
def test_unset_loads_nothing(env):
    run_python("import sys; assert 'inferpool' not in sys.modules", env=env)


@pytest.mark.parametrize("value", ["0", "off", "onnxruntime"])
def test_what_is_not_enabled_is_not_hooked(value):
    done = run_python(NUMPY_IS_HOOKED, env={"INFERPOOL_ENABLE": value}, check=False)
    assert "KeyError: 'numpy'" in done.stderr


@pytest.mark.parametrize("order", ["numpy, onnxruntime", "onnxruntime, numpy"])
def test_runtimes_share_the_pool_in_either_order(order):
    run_python(
        f"""
        import {order}, inferpool
        from inferpool.integrations._runtimes import hook_of
        numpy.ones(2**23)
        freed = inferpool.stats()
        result = hook_of("onnxruntime").exercise()
        now = inferpool.stats()
        assert now.by_runtime["onnxruntime"] >= 2**20
        assert now.peak_resident_bytes - freed.peak_resident_bytes < 2**20  # NumPy's frames
        """,
        env={"INFERPOOL_ENABLE": "1", "INFERPOOL_RELEASE_AFTER": "never"},
    )


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_children_are_hooked(method):
    run_python(
        f"""
        import multiprocessing
        child = multiprocessing.get_context({method!r}).Process(
            target=exec, args=({NUMPY_IS_HOOKED!r}, {{}})
        )
        child.start(), child.join()
        assert child.exitcode == 0
        """,
        env={"INFERPOOL_ENABLE": "1"},
    )


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"INFERPOOL_ENABLE": "pytorch"}, "INFERPOOL_ENABLE='pytorch' cannot be used: give 1, 0"),
        ({"INFERPOOL_ENABLE": ","}, "INFERPOOL_ENABLE=',' cannot be used"),
        ({"INFERPOOL_ENABLE": "tensorflow"}, "cannot hook tensorflow: it is not installed"),
        ({"INFERPOOL_ENABLE": "1", "INFERPOOL_LIMIT": "2 gigs"}, "INFERPOOL_LIMIT='2 gigs'"),
    ],
)
def test_a_bad_value_stops_the_program_with_one_line(env, words):
    done = run_python("print('ran')", env=env, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert words in line


def test_a_pool_that_cannot_be_made_stops_the_program_too(tmp_path):
    env = {"INFERPOOL_ENABLE": "1", "INFERPOOL_TRACE": str(tmp_path / "no/folder/run.ipool")}
    done = run_python("import numpy; print('ran')", env=env, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert "run.ipool" in done.stderr


@pytest.mark.parametrize("action", ["default", "error::RuntimeWarning"])
def test_an_unhookable_runtime_warns_once_and_runs(unhookable, action):
    source = "import torch, torch" + NUMPY_IS_HOOKED
    done = run_python(source, env=unhookable | {"INFERPOOL_ENABLE": "1", "PYTHONWARNINGS": action})
    assert done.stderr.count("cannot hook torch") == 1
    assert "runs on its own allocator" in done.stderr


def test_an_unhookable_runtime_that_is_named_stops_even_a_program_that_catches(unhookable):
    source = "try:\n import torch\nexcept BaseException:\n pass\nprint('ran')"
    done = run_python(source, env=unhookable | {"INFERPOOL_ENABLE": "torch"}, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("inferpool: cannot hook torch: ")


def test_install_raises_for_what_it_is_told_to_hook(unhookable):
    run_python(
        """
        import inferpool, pytest
        for name, words in [("jax", "is none of"), ("tensorflow", "not installed")]:
            with pytest.raises(inferpool.HookError, match=words):
                inferpool.install(name)
        inferpool.install("torch")
        with pytest.raises(inferpool.HookError, match="cannot hook torch"):
            import torch
        import torch
        with pytest.raises(inferpool.HookError, match="cannot hook torch"):
            inferpool.install("torch")
        """,
        env=unhookable,
    )


def test_uninstall_also_cancels_what_waits_for_an_import():
    source = "import inferpool; inferpool.install(); inferpool.uninstall()" + NUMPY_IS_HOOKED
    assert "KeyError: 'numpy'" in run_python(source, check=False).stderr


def test_an_import_that_goes_around_the_watch_is_reported():
    done = run_python(
        "import sys, importlib.machinery as m; sys.meta_path.insert(0, m.PathFinder); import numpy",
        env={"INFERPOOL_ENABLE": "1"},
    )
    assert "cannot hook numpy: another import hook loaded it" in done.stderr


def test_a_mock_or_a_folder_with_a_runtimes_name_is_no_miss(tmp_path):
    (tmp_path / "tensorflow").mkdir()
    source = "import sys, tensorflow, unittest.mock as m; sys.modules['torch'] = m.MagicMock()"
    assert run_python(source, env={"INFERPOOL_ENABLE": "1"}, cwd=tmp_path).stderr == ""


@pytest.mark.parametrize("value", ["1", "numpy", "off"])
def test_start_up_adds_one_finder_at_most_and_no_standard_module(value):
    source = """
        import sys
        print(sorted(name for name in sys.modules if name.split(".")[0] in sys.stdlib_module_names))
        print([type(each) for each in sys.meta_path if type(each).__name__ != "ImportWatch"])
    """
    pooled = run_python(source, env={"INFERPOOL_ENABLE": value, "INFERPOOL_VERBOSE": "1"})
    assert pooled.stdout == run_python(source).stdout


def test_a_hook_imports_nothing_that_only_a_recording_needs():
    listing = "import sys, onnxruntime; print(*sys.modules)"
    envs = {"INFERPOOL_ENABLE": "onnxruntime"}, {}
    pooled, plain = (set(run_python(listing, env=each).stdout.split()) for each in envs)
    assert "inferpool.integrations.onnxruntime._hook" in pooled
    assert not (pooled - plain) & {"json", "pathlib", "shutil", "tempfile"}


@pytest.mark.parametrize("runtime", ["numpy", "onnxruntime"])
@pytest.mark.parametrize("first", ["own", "runtime"])
def test_a_hook_neither_uses_nor_hides_the_programs_modules(tmp_path, runtime, first):
    listing = f"import sys, {runtime}; print(*{{name.split('.')[0] for name in sys.modules}})"
    env = {"INFERPOOL_ENABLE": runtime, "INFERPOOL_LIMIT": "1GiB"}
    pooled, plain = (set(run_python(listing, env=each).stdout.split()) for each in (env, {}))
    # The interpreter itself needs the real `threading`.
    names = (pooled - plain) & sys.stdlib_module_names - {*sys.builtin_module_names, "threading"}
    names = {name for name in names if not FrozenImporter.find_spec(name)}
    assert names
    for name in names:
        (tmp_path / f"{name}.py").write_text("print('loaded', __name__); mine = True")
    imports = [", ".join(sorted(names)), runtime][:: 1 if first == "own" else -1]
    source = f"""
        import sys, {imports[0]}
        print("between")
        import {imports[1]}
        assert all(sys.modules[name].mine for name in {sorted(names)})
    """
    done = run_python(source, env=env, cwd=tmp_path)
    assert (done.stdout, done.stderr) == (run_python(source, cwd=tmp_path).stdout, "")


def test_a_script_named_like_a_module_that_the_hooks_need_runs_once(tmp_path):
    (tmp_path / "copy.py").write_text("print('ran')" + NUMPY_IS_HOOKED)
    done = run([sys.executable, tmp_path / "copy.py"], env={"INFERPOOL_ENABLE": "1"})
    assert (done.stdout, done.stderr) == ("ran\n", "")


def test_verbose_says_one_line_at_start_and_one_at_exit():
    env = {"INFERPOOL_ENABLE": "numpy", "INFERPOOL_VERBOSE": "1", "INFERPOOL_LIMIT": "1GiB"}
    done = run_python("import numpy, os; numpy.ones(2**20); print(os.getpid())", env=env)
    (start, end), process = done.stderr.splitlines(), f"(pid {int(done.stdout)})"
    assert start == f"inferpool: hooks numpy; limit 1GiB (environment) {process}"
    assert end.startswith("inferpool: peak 8.0 MiB live")
    assert end.endswith(process)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="isolated subinterpreters came in 3.12")
def test_an_isolated_subinterpreter_does_not_stop_the_program():
    module = "_xxsubinterpreters" if sys.version_info < (3, 13) else "_interpreters"
    source = f"import {module} as each; each.destroy(each.create())" + NUMPY_IS_HOOKED
    run_python(source, env={"INFERPOOL_ENABLE": "1"})
