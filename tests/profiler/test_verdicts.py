"""Each verdict on a program built to earn it, and none on programs that only look alike."""

import pytest

from inferpool.profiler._reader import read_profile
from support import MIB
from support.hooked import ARRAY_OFFSET
from support.profiles import line_of, profiled, record, report_of, verdicts

# Formatted with the body of a request, which runs in a mark or bare.
SERVER = """
from contextlib import nullcontext
weights = np.ones(12 * MIB, "u1")
kept = []
def handle(number, size=MIB):
    with {marked} and inferpool.mark(f"request {{number}}") or nullcontext():
        x = np.ones(size, "u1")
        y = x + 1  # second
        {extra}
def main():
    for number in range(40):
        handle(number, {size})
main()
kept.clear()
np.ones(100).sum()
"""

both_ways = pytest.mark.parametrize("marked", [True, False], ids=["marked", "bare"])


def server(marked, extra="pass", size="MIB + number % 5 * MIB // 2"):
    return SERVER.format(marked=marked, extra=extra, size=size)


@both_ways
def test_a_steady_server_is_healthy(tmp_path, marked):
    report = profiled(tmp_path, server(marked))
    assert verdicts(report) == ["healthy"]
    peak = report["at_peak"]
    assert peak["long_lived_bytes"] == pytest.approx(12 * MIB, abs=8192)
    assert peak["activation_bytes"] == pytest.approx(6 * MIB, abs=8192)
    assert 10 * MIB < peak["outside_bytes"] < report["peak_process_bytes"]
    assert report["requests"]["count"] == (40 if marked else 0)
    assert report["container_bytes"] > report["peak_bytes"]


@both_ways
def test_a_leak_is_traced_to_its_line(tmp_path, marked):
    report = profiled(tmp_path, server(marked, "kept.append(np.ones(MIB // 2, 'u1'))  # leak"))
    assert verdicts(report) == ["tensor_leak"]
    assert report["findings"][0]["line"] == line_of(tmp_path, "leak", "handle")


def test_a_leak_of_small_blocks_is_traced_too(tmp_path):
    leak = "kept.extend(inferpool.default_pool().empty(384) for _ in range(100))  # leak"
    report = profiled(tmp_path, server(True, leak))
    assert report["findings"][0]["line"] == line_of(tmp_path, "leak", "<genexpr>")


@pytest.mark.parametrize(
    "extra",
    [
        "number > 25 and kept.append(y)",
        "kept[:] = [np.concatenate([*kept, x[: MIB // 2]])]",
    ],
    ids=["sets in late", "one array that grows"],
)
def test_other_shapes_of_leak(tmp_path, extra):
    assert profiled(tmp_path, server(True, extra))["verdict"] == "tensor_leak"


@both_ways
def test_a_cache_with_a_bound_is_no_leak(tmp_path, marked):
    report = profiled(tmp_path, server(marked, "kept.append(y); del kept[:-20]", size="MIB"))
    assert verdicts(report) == ["healthy"]


def test_a_block_does_not_take_the_line_of_a_mark_that_has_ended(tmp_path):
    source = """
        import ctypes
        library = ctypes.CDLL(inferpool.get_library())  # which drops the GIL, as runtimes do
        pool, block = ctypes.c_void_p(), ctypes.c_void_p()
        library.inferpool_default(ctypes.byref(pool))
        def leak(count):
            for _ in range(count):
                sizes = ctypes.c_size_t(MIB), ctypes.c_size_t(0)
                library.inferpool_allocate(pool, *sizes, 0, ctypes.byref(block))
        with inferpool.mark("outer"):  # outer
            with inferpool.mark("inner"):
                pass
            leak(1)
        leak(40)
    """
    report = profiled(tmp_path, source)
    assert (report["verdict"], report["findings"][0]["line"]) == ("tensor_leak", None)
    lines = [block["line"] for block in report["at_peak"]["largest_blocks"]]
    assert lines[:2] == [line_of(tmp_path, "outer"), None]


def test_imports_are_noted(tmp_path):
    for number in range(5):
        (tmp_path / f"part{number}.py").touch()
    record(tmp_path, "np.ones(MIB)\nfor number in range(5): __import__(f'part{number}')")
    profile = read_profile(tmp_path / "run.ipool")
    assert (profile.import_times > profile.time[-1]).sum() >= 5


@both_ways
def test_one_oversized_request_and_the_limit_that_stops_it(tmp_path, marked):
    source = server(marked, size="(40 if number == 25 else 1) * MIB")
    report = profiled(tmp_path, source)
    assert verdicts(report) == ["oversized_request"]
    assert report["findings"][0]["request"] == ("request 25" if marked else None)
    assert report["findings"][0]["bytes"] == pytest.approx(80 * MIB, abs=8192)

    (tmp_path / "run.ipool").unlink()
    settings = {setting["name"]: setting["value"] for setting in report["trials"][-1]["settings"]}
    assert "MemoryError" in record(tmp_path, source, env=settings, check=False).stderr
    again = report_of(tmp_path / "run.ipool")
    assert (again["verdict"], again["refusals"]) == ("oversized_request", 1)
    assert again["requests"]["count"] == (26 if marked else 0)
    assert "was refused 40.0 MiB" in again["findings"][0]["summary"]


def test_an_oversized_request_that_outlasts_those_beside_it(tmp_path):
    source = """
        import threading
        def handle(name, size, meanwhile=lambda: None):
            with inferpool.mark(name):
                x = np.ones(size, "u1")
                meanwhile()
                x + 1
        def others():
            thread = threading.Thread(target=lambda: [handle("usual", MIB) for _ in range(20)])
            thread.start(); thread.join()
        for _ in range(5):
            handle("usual", MIB)
        handle("slow", 40 * MIB, others)
    """
    report = profiled(tmp_path, source)
    assert [finding["request"] for finding in report["findings"]] == ["slow"]
    assert report["at_peak"]["activation_bytes"] == 80 * MIB + 2 * ARRAY_OFFSET


def test_loading_a_model_in_a_mark_is_no_oversized_request(tmp_path):
    load = 'with inferpool.mark("load"):\n    model = np.ones(64 * MIB, "u1")\n'
    assert verdicts(profiled(tmp_path, load + server(True))) == ["healthy"]


def test_a_spike_while_loading_does_not_hide_the_work(tmp_path):
    report = profiled(tmp_path, "b'x' * 100 * MIB\n" + server(True))
    assert verdicts(report) == ["loading_peak"]
    assert report["at_peak"]["activation_bytes"] == 6 * MIB + 2 * ARRAY_OFFSET
    assert report["container_bytes"] > report["peak_bytes"] > 100 * MIB


def test_no_events_is_not_called_healthy(tmp_path):
    source = "with inferpool.profile('run.ipool'): np.ones(MIB)"
    report = profiled(tmp_path, source, env={"INFERPOOL_ENABLE": "", "INFERPOOL_TRACE": ""})
    assert verdicts(report) == ["no_data"]
