"""What is recorded, and that recording never harms the program."""

import signal
import sys

import pytest

from inferpool.profiler._header import siblings_of
from inferpool.profiler._reader import read_profile
from support import KIB, MIB, run_python
from support.hooked import ARRAY_OFFSET
from support.profiles import line_of, profiled, record, report_of

NOT_RECORDING = {"INFERPOOL_TRACE": ""}
BUSY = "for _ in range(20_000): np.empty(8192)\nprint('finished')\n"


def origins(path):
    """The site of a block of each size."""
    profile = read_profile(path)
    blocks = zip(profile.blocks.size.tolist(), profile.blocks.label.tolist(), strict=True)
    return {size: profile.site_of(label) for size, label in blocks}


def test_events_match_the_pools_own_counters_and_hold_no_contents(tmp_path):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        def work(seed):
            grown = np.frombuffer(b"secret" * 50_000, "u1").copy()
            for size in range(1, 300):
                grown.resize(size * 3001 + seed, refcheck=False)
            return grown
        with ThreadPoolExecutor(4) as threads:
            kept = list(threads.map(work, range(8)))
        print(inferpool.stats().live_bytes, flush=True)
        os._exit(0)
    """
    live = int(record(tmp_path, source).stdout)
    profile = read_profile(tmp_path / "run.ipool")
    assert profile.live[-1] == live > 8 * 299 * 3001
    assert len(set(profile.blocks.thread.tolist())) > 1
    assert profile.runtime_of(int(profile.blocks.label[-1])) == "numpy"
    assert b"secret" not in profile.path.read_bytes()


def test_sigkill_leaves_every_event_and_names_the_request(tmp_path):
    source = """
        with inferpool.mark("the last one"):
            for size in range(70_000, 80_000):
                np.empty(size, "u1")
            os.kill(os.getpid(), 9)
    """
    assert record(tmp_path, source, check=False).returncode == -signal.SIGKILL
    sizes = read_profile(tmp_path / "run.ipool").blocks.size
    assert (sizes[-10_000:] - ARRAY_OFFSET).tolist() == list(range(70_000, 80_000))
    report = report_of(tmp_path / "run.ipool")
    assert report["ending"] == "unfinished"
    assert "killed" in report["notes"][0]
    assert "the last one" in report["notes"][1]


def test_the_size_cap_ends_the_recording_only(tmp_path):
    done = record(tmp_path, BUSY, env={"INFERPOOL_TRACE_LIMIT": "300001"})
    assert done.stdout == "finished\n"
    assert done.stderr.count("size cap") == 1
    assert (tmp_path / "run.ipool").stat().st_size == 300_000
    report = report_of(tmp_path / "run.ipool")
    assert report["ending"] == "size_cap"
    assert "INFERPOOL_TRACE_LIMIT" in report["notes"][0]


def test_a_file_that_cannot_grow_ends_the_recording_only(tmp_path):
    limit = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (700_000, 700_000))
"""
    assert record(tmp_path, limit + BUSY).stdout == "finished\n"
    report = report_of(tmp_path / "run.ipool")
    assert report["ending"] == "write_error"
    assert "File too large" in report["notes"][0]
    assert report["events"] > 10_000


def test_a_file_emptied_meanwhile_ends_the_recording_only(tmp_path):
    done = record(tmp_path, "open('run.ipool', 'w').write('mine now')\n" + BUSY)
    assert (done.stdout, "the recording ends" in done.stderr) == ("finished\n", True)


def test_other_bus_errors_still_end_the_program(tmp_path):
    source = """
        import mmap, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with open("other", "w+b") as file:
            file.truncate(4096)
            view = mmap.mmap(file.fileno(), 4096)
            file.truncate(0)
        view[0]
    """
    assert record(tmp_path, source, check=False).returncode == -signal.SIGBUS


def test_a_reused_descriptor_is_not_written_to(tmp_path):
    daemon = "os.closerange(3, 64)\nfiles = [open(f'own{n}', 'w') for n in range(8)]\n"
    record(tmp_path, daemon + BUSY + "for file in files: file.write('x'); file.close()")
    assert {path.read_text() for path in tmp_path.glob("own*")} == {"x"}


def test_children_get_files_of_their_own(tmp_path):
    source = """
        import multiprocessing
        def work(size):
            global inherited
            inherited = None
            np.ones(size, "u1")
        if __name__ == "__main__":
            inherited = np.ones(4 * MIB, "u1")
            os.mkdir("elsewhere"); os.chdir("elsewhere")
            for method, size in ("fork", 5 * MIB), ("spawn", 6 * MIB):
                child = multiprocessing.get_context(method).Process(target=work, args=[size])
                child.start(); child.join()
                assert child.exitcode == 0
            if not os.fork():
                os.execv("/bin/true", ["true"])
            np.ones(3 * MIB, "u1")
    """
    report = profiled(tmp_path, source)
    others = report["other_processes"]
    peaks = [round(process["peak_live_bytes"] / MIB) for process in (report, *others)]
    assert peaks == [7, 5, 6]
    assert {other["parent_pid"] for other in others} == {report["pid"]}
    assert report["container_bytes"] > report["suggested_bytes"]


def test_a_fork_finds_one_thread_and_sampling_goes_on(tmp_path):
    source = """
        def count():
            with open("/proc/self/stat") as status:
                return status.read().rpartition(")")[2].split()[17]
        import ctypes
        from support.waiting import wait_until
        before = count()
        # libc's own fork returns to the state in which Python 3.12 counts threads.
        if not ctypes.PyDLL(None).fork():
            os._exit(0)
        print(before, count())
        if not os.fork():
            os._exit(0)
        wait_until(lambda: count() == before, seconds=20)
    """
    env = {"OPENBLAS_NUM_THREADS": "1", "INFERPOOL_RELEASE_AFTER": "never"}
    done = record(tmp_path, source, env={**env, "PYTHONWARNINGS": "always"})
    assert (done.stdout.split(), done.stderr) == (["2", "1"], "")


def test_the_variable_overwrites_nothing(tmp_path):
    path = tmp_path / "run.ipool"
    record(tmp_path, "np.ones(MIB)")
    first = path.read_bytes()
    notice = record(tmp_path, "np.ones(MIB)").stderr
    (sibling,) = siblings_of(path)
    assert path.read_bytes() == first
    assert sibling.name in notice

    path.write_text("my notes")
    refused = record(tmp_path, "inferpool.stats()", check=False)
    assert refused.returncode != 0
    assert "is not a profile" in refused.stderr
    assert path.read_text() == "my notes"


def test_profile_as_a_block(tmp_path):
    source = """
        import pytest
        old, older = np.ones(8 * MIB, "u1"), np.ones(16 * MIB, "u1")
        with inferpool.mark("not recorded"):
            pass
        for size in 30 * MIB, 12 * MIB:
            with inferpool.profile("run.ipool"), inferpool.mark("outer"), inferpool.mark("inner"):
                with pytest.raises(inferpool.ConfigError, match="already being recorded"):
                    inferpool.profile("second.ipool").__enter__()
                if size == 12 * MIB:
                    del old
                np.ones(size, "u1")  # here
        np.ones(64 * MIB, "u1")
        assert os.environ["INFERPOOL_TRACE"] == ""
        for wrong, message in ("app.py", "not a profile"), ("no/folder", "No such file"):
            with pytest.raises(inferpool.ConfigError, match=message):
                inferpool.profile(wrong).__enter__()
    """
    report = profiled(tmp_path, source, env=NOT_RECORDING)
    assert (report["ending"], report["other_processes"]) == ("complete", [])
    assert report["peak_live_bytes"] == pytest.approx(28 * MIB, abs=8 * KIB)
    assert report["at_peak"]["long_lived_bytes"] == pytest.approx(16 * MIB, abs=8 * KIB)
    block = report["at_peak"]["largest_blocks"][0]
    assert (block["line"], block["request"]) == (line_of(tmp_path, "here"), "outer > inner")
    assert "older than the recording" in report["notes"][0]


def test_a_block_that_a_library_allocates_has_its_line_and_the_callers(tmp_path):
    (tmp_path / "site-packages").mkdir()
    library = "import numpy\ndef decode():\n    return numpy.ones(1 << 20)\n"
    (tmp_path / "site-packages/codec.py").write_text(library)
    source = """
        sys.path.append(os.path.abspath("site-packages"))
        import codec
        codec.decode()  # call
    """
    block = profiled(tmp_path, source)["at_peak"]["largest_blocks"][0]
    assert block["line"] == line_of(tmp_path, "call")
    assert block["library_line"] == "codec.py:3 in decode"


def test_marks_of_coroutines_do_not_nest(tmp_path):
    source = """
        import asyncio
        @inferpool.mark("decorated")
        def step():
            np.ones(MIB)
        async def handle(number):
            with inferpool.mark(f"request {number}"):
                await asyncio.sleep(0)
                step()
        async def main():
            await asyncio.gather(*map(handle, range(4)))
        asyncio.run(main())
    """
    requests = profiled(tmp_path, source)["requests"]["largest"]
    assert sorted(r["name"] for r in requests) == [f"request {n}" for n in range(4)]
    assert {r["inner"] for r in requests} == {"decorated"}


def test_lines_are_taken_only_with_the_gil(tmp_path):
    source = """
        import ctypes, threading
        library = ctypes.CDLL(inferpool.get_library())
        holding = ctypes.PyDLL(inferpool.get_library())
        pool, block = ctypes.c_void_p(), ctypes.c_void_p()
        library.inferpool_default(ctypes.byref(pool))
        def arguments(size):
            return pool, ctypes.c_size_t(size), ctypes.c_size_t(0), 0, ctypes.byref(block)
        def spin():
            while True:
                np.ones(MIB // 8)
        threading.Thread(target=spin, daemon=True).start()
        try:
            import _xxsubinterpreters
            del os.environ["INFERPOOL_ENABLE"]
            _xxsubinterpreters.destroy(_xxsubinterpreters.create())
        except ImportError:
            pass
        library.inferpool_allocate(*arguments(100_001))
        holding.inferpool_allocate(*arguments(100_002))  # holding
        with inferpool.mark("request"):  # mark
            library.inferpool_allocate(*arguments(100_003))
        np.linalg.inv(np.eye(101))  # through numpy
        class Late:
            def __del__(self, ones=np.ones):
                ones(100_004, "u1")
        late = Late()
    """
    record(tmp_path, source, env={"PYTHONDEVMODE": "1"})
    sites = origins(tmp_path / "run.ipool")
    assert sites[100_001] is None
    assert sites[100_002] == (line_of(tmp_path, "holding"), False, None)
    assert sites[100_003] == (line_of(tmp_path, "mark"), True, None)
    assert sites[101 * 101 * 8 + ARRAY_OFFSET][:2] == (line_of(tmp_path, "through numpy"), False)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="collections run between bytecodes")
def test_taking_a_line_starts_no_collection(tmp_path):
    source = """
        import gc
        def allocate(empty=np.empty):
            return empty(MIB)
        def collections_in_calls():
            started = []
            gc.callbacks[:] = [lambda *_: started.append(None)]
            gc.disable()
            garbage = [[] for _ in range(5000)]
            gc.enable()
            allocate()
            gc.disable()
            return len(started)
        allocate()
        print(collections_in_calls(), gc.isenabled())
    """
    assert record(tmp_path, source).stdout.split() == ["0", "False"]


def test_marking_imports_no_runtime(tmp_path):
    source = """
        import sys, inferpool
        with inferpool.profile(sys.argv[1]), inferpool.mark("request"):
            assert not {"numpy", "onnxruntime", "click"} & set(sys.modules)
    """
    run_python(source, tmp_path / "run.ipool")
    assert report_of(tmp_path / "run.ipool")["requests"]["count"] == 1
