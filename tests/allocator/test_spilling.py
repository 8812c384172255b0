"""Spilling as a program meets it. tests/native/test_spill.c has the blocks themselves."""

import os
import stat
import tempfile
import uuid
from pathlib import Path

import numpy as np
import pytest

import inferpool
from inferpool.profiler._reader import read_profile
from support import MIB, run_cli, run_python
from support.admission import Held, in_background, serve, take, teach, until_waiting
from support.isolation import fresh_interpreter, isolated
from support.preload import PRELOADED
from support.workers import Worker


def in_new_process(test):
    return isolated(test, fresh_interpreter, silent=True)


def spilled_files(pid, folder):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return [Path(f"/proc/{pid}/map_files", line.split()[0]) for line in lines if folder in line]


@pytest.mark.parametrize(
    ("folder", "words"),
    [
        ("/no/such/folder", "No such file or directory"),
        (__file__, "Not a directory"),
        ("/dev/shm", "its files are kept in memory"),
        ("/proc", "cannot be used"),
        ("on", "a folder on a disk"),
    ],
)
def test_a_bad_folder_is_an_error_at_the_start(folder, words):
    with pytest.raises(inferpool.ConfigError, match=words):
        inferpool.Pool(spill=folder)


def test_a_bad_folder_stops_a_program_before_it_runs():
    env = {"INFERPOOL_ENABLE": "1", "INFERPOOL_SPILL": "/dev/shm"}
    done = run_python("print('ran')", env=env, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert "INFERPOOL_SPILL='/dev/shm' cannot be used" in done.stderr


def test_a_folder_that_goes_away_is_a_refusal(spill_folder):
    with tempfile.TemporaryDirectory(dir=spill_folder) as folder:
        pool = inferpool.Pool(limit="1MiB", spill=folder)
        kept = pool.empty(2 * MIB, "uint8")
    with pytest.raises(inferpool.PoolLimitError, match="cannot be spilled: No such file"):
        pool.empty(2 * MIB, "uint8")
    kept.numpy().fill(7)
    assert np.from_dlpack(kept).sum() == 14 * MIB


@in_new_process
def test_a_group_shares_the_limit_and_a_kill_leaves_nothing(spill_folder):
    group = uuid.uuid4().hex
    inferpool.configure(limit="4MiB", spill=spill_folder, spill_limit="20MiB", group=group)
    sibling = Worker()
    sibling("x = take(12)")
    files = spilled_files(sibling.pid, spill_folder)
    assert files
    assert not list(Path(spill_folder).iterdir())
    if os.geteuid() == 0:  # nobody else may follow these links
        assert {(stat.S_IMODE(f.stat().st_mode), f.stat().st_nlink) for f in files} == {(0o600, 0)}
    with pytest.raises(inferpool.PoolLimitError, match=r"LIMIT is 20.0 MiB, and 12.0 MiB is taken"):
        take(12)
    sibling.kill()
    tensor = take(12)
    assert inferpool.stats().spilled_bytes >= tensor.nbytes
    assert not list(Path(spill_folder).iterdir())


@in_new_process
def test_a_request_that_fits_later_waits_instead(spill_folder):
    def outgrow_the_estimate():
        with inferpool.request("grows"):
            tensor = take(20)
            return tensor.nbytes, inferpool.stats().spilled_bytes

    inferpool.configure(limit="32MiB", spill=spill_folder, group=uuid.uuid4().hex)
    teach(holder=20, grows=1)
    holder = Held("holder", 20)
    outcome = in_background(outgrow_the_estimate)
    until_waiting(1)
    holder.end()
    assert outcome.result() == (20 * MIB, 0)


@in_new_process
def test_a_request_that_spills_leaves_room_for_small_ones(spill_folder):
    inferpool.configure(limit="32MiB", spill=spill_folder, group=uuid.uuid4().hex)
    teach(query=1)
    for _ in range(2):  # the second is known to be too large
        with inferpool.request("long", size=1):
            tensors = [take(40), *(take(2) for _ in range(20))]
            assert 24 * MIB <= inferpool.stats().live_bytes <= 28 * MIB
            in_background(serve, "query", 1).result()
            del tensors
    stats = inferpool.stats()
    assert (stats.refusals, stats.too_large_refusals, stats.spilled_bytes) == (0, 0, 0)


@in_new_process
def test_a_refused_request_names_the_setting():
    inferpool.configure(limit="4MiB")
    with pytest.raises(MemoryError, match="raise the limit; INFERPOOL_SPILL=FOLDER would serve"):
        serve("long", 8)


PROGRAMS = {
    "numpy": "import numpy as np; x = np.ones(1 << 21, 'f4') + np.zeros(1 << 21, 'f4')",
    "torch": "import torch; x = torch.nn.ReLU()(torch.ones(1 << 21))",
    "tensorflow": "import tensorflow as tf; x = tf.abs(tf.ones(1 << 21)).numpy()",
    "onnxruntime": (
        "import numpy as np, onnxruntime as ort; from support.onnx_models import one_operator; "
        "session = ort.InferenceSession(one_operator('Abs')); "
        "[x] = session.run(None, {'x': -np.ones((1, 1 << 21), 'f4')})"
    ),
}
LARGE = [pytest.param(name, marks=pytest.mark.large) for name in ("torch", "tensorflow")]


@pytest.mark.parametrize("runtime", ["numpy", "onnxruntime", *LARGE])
def test_each_hook_is_served(runtime, spill_folder, tmp_path):
    env = {"INFERPOOL_ENABLE": runtime, "INFERPOOL_LIMIT": "4MiB", "INFERPOOL_SPILL": spill_folder}
    source = f"{PROGRAMS[runtime]}; print(int(x.sum()))"
    done = run_python(source, env=env | {"INFERPOOL_TRACE": str(tmp_path / "run.ipool")})
    assert done.stdout == f"{1 << 21}\n"
    assert "refused" not in done.stderr
    assert read_profile(tmp_path / "run.ipool").peak_spilled >= 8 * MIB


def test_malloc_is_served_and_the_report_says_so(spill_folder, tmp_path):
    env = {"INFERPOOL_LIMIT": "4MiB", "INFERPOOL_SPILL": spill_folder, **PRELOADED}
    source = "x = bytearray(8 << 20); x += b'1' * (8 << 20); print(x.count(0), x.count(b'1'))"
    done = run_python(source, env=env | {"INFERPOOL_TRACE": str(tmp_path / "run.ipool")})
    assert done.stdout == f"{8 * MIB} {8 * MIB}\n"
    assert "was spilled to disk" in run_cli("report", tmp_path / "run.ipool").stdout
