"""The flight recorder: a file of bounded size that holds the end of the story."""

import json
import signal

import numpy as np
import pytest

from inferpool.profiler._reader import read_profile
from inferpool.profiler._ring import SEGMENT_BYTES
from inferpool.profiler._timeline import build_timeline
from support import KIB, MIB
from support.hooked import ARRAY_OFFSET
from support.profiles import line_of, record, report_of

PROGRAM = """
    from pathlib import Path
    from inferpool.profiler._ring import unroll
    weights, dropped = np.ones(30 * MIB, "u1"), np.ones(50 * MIB, "u1")
    del dropped
    while not len(unroll(open("run.ipool", "rb")).history):
        time.sleep(0.1)
    early = np.empty(5 * MIB, "u1")
    for number in range(20_000):
        with inferpool.mark(f"request {number}"):
            np.empty(70_000 + number, "u1")  # work
            inferpool.default_pool().empty(60_000 // 4)
        if number == 19_900:
            del early
    with inferpool.mark("the last one"):
        last = np.empty(9 * MIB, "u1")
        os.kill(os.getpid(), 9)
"""


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ring")
    variables = {"INFERPOOL_TRACE_RING": "1MiB", "INFERPOOL_LIMIT": "1GiB"}
    assert record(folder, PROGRAM, env=variables, check=False).returncode == -signal.SIGKILL
    return folder / "run.ipool"


def test_the_latest_events_survive_a_kill_with_their_names(killed):
    assert killed.stat().st_size == MIB
    profile = read_profile(killed)
    sizes = profile.blocks.size[:-1]
    assert len(sizes) > 3000
    assert (sizes - ARRAY_OFFSET).tolist() == list(range(90_000 - len(sizes), 90_000))
    assert profile.live[-1] == pytest.approx(39 * MIB, abs=8 * KIB)
    assert profile.names_of(profile.marks)[-2:] == ["request 19999", "the last one"]
    assert profile.site_of(int(profile.blocks.label[0])).line == line_of(killed.parent, "work")
    assert profile.runtime_of(int(profile.blocks.label[0])) == "numpy"
    assert profile.setting("release_after_ns") == 2 * 10**9
    report = report_of(killed)
    assert (report["ending"], report["limit_bytes"]) == ("unfinished", 1024 * MIB)
    assert any("the last one" in note for note in report["notes"])


def test_digests_remember_what_the_ring_has_lost(killed):
    profile = read_profile(killed)
    assert profile.live.max() < 40 * MIB
    assert profile.history.most_live.max() == 80 * MIB + 2 * ARRAY_OFFSET
    curve = build_timeline(profile)["live"]
    assert max(curve["y"]) == 80
    assert curve["x"] == sorted(curve["x"])


@pytest.mark.parametrize("segment", [1, 2, 3])
def test_a_lost_segment_costs_no_more_than_its_side_of_the_ring(killed, tmp_path, segment):
    data = bytearray(killed.read_bytes())
    data[segment * SEGMENT_BYTES : segment * SEGMENT_BYTES + 32] = b"\xee" * 32
    (tmp_path / "damaged").write_bytes(data)
    profile = read_profile(tmp_path / "damaged")
    assert profile.ending == "damaged"
    assert len(profile.blocks)
    assert (np.diff(profile.blocks.size[:-1]) == 1).all()


@pytest.mark.parametrize("size", [200, SEGMENT_BYTES + 4096])
def test_a_cut_is_not_taken_for_the_kill(killed, tmp_path, size):
    (tmp_path / "cut").write_bytes(killed.read_bytes()[:size])
    assert report_of(tmp_path / "cut")["ending"] == "truncated"


def test_only_the_latest_files_of_ended_processes_are_kept(tmp_path):
    source = """
        import ctypes, json

        def worker(end):
            if not (pid := os.fork()):
                np.empty(MIB, "u1")
                end()
            os.waitpid(pid, os.WUNTRACED)
            os.utime(f"run.ipool.{pid}", (next(seconds),) * 2)
            return pid

        seconds = iter(range(1, 100))
        open("run.ipool.7", "w").write("notes")
        os.utime("run.ipool.7", (1, 1))
        running = worker(lambda: os.kill(os.getpid(), 19))
        killed = [worker(lambda: os.kill(os.getpid(), 9)) for _ in range(20)]
        exited = [worker(lambda: ctypes.CDLL(None).exit(0)) for _ in range(20)]
        os.kill(running, 9)
        print(json.dumps([7, running, *killed[-16:], *exited[-5:]]))
    """
    kept = json.loads(record(tmp_path, source, env={"INFERPOOL_TRACE_RING": "1MiB"}).stdout)
    assert {file.name for file in tmp_path.glob("run.ipool*")} == {
        "run.ipool",
        *(f"run.ipool.{pid}" for pid in kept),
    }
