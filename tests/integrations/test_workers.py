"""install(), uninstall() and configure() reach workers that are not forked, and nothing else."""

import sys
import textwrap

import pytest

from support import run

PROGRAM = """
import multiprocessing, os, subprocess, sys
from concurrent.futures import ProcessPoolExecutor
import inferpool

def look(*_):
    import numpy
    array = numpy.ones(2**20)
    stats = inferpool.stats()
    return stats.limit_bytes, stats.by_runtime.get("numpy", 0) >= array.nbytes

def in_worker(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context(sys.argv[1])) as workers:
        return workers.submit(function, *arguments).result()
{top}
if __name__ == "__main__":
{main}
"""


@pytest.fixture
def run_program(tmp_path):
    def run_it(main, method="spawn", top="", **options):
        main = textwrap.indent(textwrap.dedent(main), "    ")
        (tmp_path / "program.py").write_text(PROGRAM.format(top=top, main=main))
        done = run([sys.executable, "program.py", method], cwd=tmp_path, **options)
        assert done.stderr == ""

    return run_it


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_each_worker_starts_with_the_state_of_the_moment(run_program, method):
    run_program(
        """
        assert in_worker(look) == (None, False)
        inferpool.install()
        inferpool.configure(limit="1GiB")
        assert in_worker(look) == in_worker(in_worker, look) == (2**30, True)
        inferpool.configure(limit=None)
        inferpool.uninstall()
        assert in_worker(look) == (None, False)
        """,
        method,
    )


def test_the_main_module_loads_on_the_pool_and_does_not_undo_later_calls(run_program):
    run_program(
        """
        inferpool.install("numpy")
        inferpool.configure(limit="2GiB")
        assert in_worker(both) == (True, (2**31, True))
        """,
        top="inferpool.configure(limit='1GiB')\nearly = look()[1]\n"
        "def both(): return early, look()",
    )


def test_arguments_override_the_variables_in_workers_too(run_program):
    run_program(
        """
        inferpool.uninstall()
        inferpool.configure(limit="1GiB")
        assert in_worker(look) == (2**30, False)
        sources = {each.name: each.source for each in in_worker(effective_settings)}
        assert (sources["limit"], sources["max_cached"]) == ("argument", "environment")
        """,
        top="from inferpool._settings import effective_settings",
        env={"INFERPOOL_ENABLE": "1", "INFERPOOL_LIMIT": "2GiB", "INFERPOOL_MAX_CACHED": "0"},
    )


def test_nothing_reaches_other_children_or_idle_workers(run_program):
    run_program(
        """
        before, idle_bytes = dict(os.environ), in_worker(resident_bytes)
        inferpool.install("numpy")
        inferpool.configure(prealloc="128MiB")
        assert dict(os.environ) == before
        unrelated = "import sys; assert 'inferpool' not in sys.modules"
        subprocess.run([sys.executable, "-c", unrelated], check=True)
        assert in_worker(resident_bytes) < idle_bytes + 2**25
        assert in_worker(inferpool.stats).resident_bytes == 2**27
        """,
        top="import psutil\ndef resident_bytes(): return psutil.Process().memory_info().rss",
    )


def test_a_worker_records_beside_its_parent_and_only_meanwhile(run_program, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    run_program(
        """
        in_worker(os.getpid)
        inferpool.configure(trace="run.ipool")
        os.chdir("elsewhere")
        in_worker(look), in_worker(os.getpid)
        inferpool.configure(trace=None)
        in_worker(look)
        """,
        "forkserver",
    )
    assert [file.parent for file in tmp_path.rglob("run.ipool*")] == [tmp_path] * 2


def test_a_worker_without_the_package_starts(run_program, tmp_path):
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"])
    run_program(
        """
        inferpool.install()
        multiprocessing.set_executable("bare/bin/python")
        sys.path[:] = [folder for folder in sys.path if "-packages" not in folder]
        del sys.modules["__main__"].__file__
        worker = multiprocessing.get_context("spawn").Process(target=os.getpid)
        worker.start(), worker.join()
        assert worker.exitcode == 0
        """
    )


@pytest.mark.large
def test_joblib_and_data_loader_workers(run_program):
    run_program(
        """
        from joblib import Parallel, delayed
        from torch.utils.data import DataLoader

        def nested():
            return look(), Parallel(2, backend="loky")([delayed(look)()])[0]

        inferpool.install()
        inferpool.configure(limit="1GiB")
        assert Parallel(2)([delayed(nested)()]) == [((2**30, True),) * 2]
        loader = DataLoader([0], collate_fn=look, num_workers=1, multiprocessing_context="spawn")
        assert [tuple(batch) for batch in loader] == [(2**30, True)]
        """
    )
