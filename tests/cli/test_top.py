import json
import os
import pty
import signal
import sys
import textwrap
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest
from rich.console import Console

import inferpool
from inferpool._ffi import lib
from inferpool.cli._top_view import view
from inferpool.cli._workers import Snapshot, take_snapshot
from support import MIB, run, run_cli
from support.children import CLI, started
from support.waiting import wait_until

PRELUDE = """
import os, sys, threading, inferpool
def take(mebibytes):
    block = inferpool.default_pool().empty(mebibytes << 20, "uint8")
    block.numpy().fill(1)
    return block
def own_stats_page():
    links = (f"/proc/self/fd/{each}" for each in range(100))
    [link] = [each for each in links if os.path.realpath(each).startswith("/dev/shm/#")]
    return int(os.path.basename(link))
"""
NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")


@contextmanager
def running(source, *arguments, launcher=(), **env):
    """A worker that has run `source`, and idles."""
    program = f"{PRELUDE}{textwrap.dedent(source)}\nos.write(1, b'ready\\n'); sys.stdin.read()"
    command = [*launcher, sys.executable, "-c", program, *arguments]
    env = {"OPENBLAS_NUM_THREADS": "1", "INFERPOOL_RELEASE_AFTER": "never"} | env
    with started(command, stdin=PIPE, stdout=PIPE, env=env) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process


def shown_by_top(pid):
    return next((each for each in take_snapshot().processes if each.pid == pid), None)


def reasons_for(pid):
    return [each.reason for each in take_snapshot().unreadable if each.pid == pid]


def test_json_gives_a_hooked_workers_memory_with_no_setting():
    # With the 16 bytes before its data, the array takes 40 MiB exactly.
    source = "import numpy; kept = numpy.ones((5 << 20) - 2); other = b'x' * 2**26"
    with running(source, INFERPOOL_ENABLE="1") as worker:
        report = json.loads(run_cli("top", "--once", "--json").stdout)
        private = psutil.Process(worker.pid).memory_full_info().uss
    assert report.keys() == {"version", "time", "processes", "containers", "services", "unreadable"}
    assert report["version"] == 1
    [found] = [each for each in report["processes"] if each["pid"] == worker.pid]
    outside, pss = found.pop("outside_bytes"), found.pop("pss_bytes")
    assert found.pop("command")[:2] == [sys.executable, "-c"]
    assert found == {
        "pid": worker.pid,
        "parent_pid": os.getpid(),
        "name": Path(sys.executable).name,
        "stopped": False,
        "group": None,
        "hooked": ["numpy"],
        "live_bytes": 40 * MIB,
        "cached_bytes": 0,
        "overdrawn_bytes": 0,
        "spilled_bytes": 0,
        "limit_bytes": None,
        "shared_limit_bytes": None,
        "requests_running": None,
        "requests_waiting": None,
        "refusals": 0,
    }
    assert pss - outside == 40 * MIB
    assert 64 * MIB < outside < private
    [container] = [each for each in report["containers"] if worker.pid in each["pids"]]
    assert container.keys() == {"kind", "limit_bytes", "used_bytes", "headroom_bytes", "pids"}
    assert 0 < container["headroom_bytes"] <= container["limit_bytes"] - 128 * MIB


def test_spilled_bytes_are_shown(spill_folder):
    with running("kept = take(8)", INFERPOOL_LIMIT="4MiB", INFERPOOL_SPILL=spill_folder) as worker:
        assert f"{worker.pid} has 8.0 MiB on disk" in run_cli("top", "--once").stdout


def test_a_host_without_python_has_no_new_thread_and_leaves_nothing(tmp_path):
    library = Path(inferpool.get_library())
    link = [f"-I{inferpool.get_include()}", library, f"-Wl,-rpath,{library.parent}"]
    run(["cc", Path(__file__).with_name("idle_host.c"), *link], cwd=tmp_path)
    with started([tmp_path / "a.out"], stdin=PIPE, stdout=PIPE) as host:
        host.stdout.readline()
        assert shown_by_top(host.pid).live_bytes == 6 * MIB
        assert psutil.Process(host.pid).num_threads() == 1
        [page] = [each for each in Path(f"/proc/{host.pid}/fd").iterdir() if int(each.name) > 2]
        assert (page.stat().st_nlink, page.stat().st_mode & 0o077) == (0, 0)
        host.kill()
    assert shown_by_top(host.pid) is None


def test_a_freed_block_becomes_cached_in_an_idle_worker():
    with running("take(24); take(24)", INFERPOOL_RELEASE_AFTER="8s") as worker:
        wait_until(lambda: shown_by_top(worker.pid).live_bytes == 0)
        assert shown_by_top(worker.pid).cached_bytes in (24 * MIB, 0)


def test_a_master_without_a_pool_is_not_named():
    source = "import inferpool._pool\nif os.fork(): os._exit(os.wait()[1])\nkept = take(4)"
    with running(source) as master:
        (worker,) = psutil.Process(master.pid).children()
        assert shown_by_top(worker.pid).live_bytes == 4 * MIB
        assert reasons_for(master.pid) == []


def test_a_worker_that_closed_its_descriptors_is_named():
    with running("take(4); os.closerange(3, 100); take(8)") as worker:
        [reason] = reasons_for(worker.pid)
    assert "descriptors closed" in reason


def test_forked_workers_split_what_they_share_and_unwritten_blocks_hide_nothing():
    source = """
        weights = take(64)
        if child := os.fork():
            os.waitpid(child, 0)
            os._exit(0)
        own, unwritten = take(8), inferpool.default_pool().zeros(1 << 28, "uint8")
        other = b"x" * (32 << 20)
    """
    with running(source) as worker:
        [forked] = psutil.Process(worker.pid).children()
        parent, child = shown_by_top(worker.pid), shown_by_top(forked.pid)
    assert (parent.live_bytes, child.live_bytes) == (64 * MIB, 328 * MIB)
    assert parent.pss_bytes - parent.outside_bytes == 32 * MIB
    assert 40 * MIB <= child.pss_bytes - child.outside_bytes <= 44 * MIB
    assert parent.outside_bytes < 32 * MIB < child.outside_bytes


def test_requests_and_refusals_of_a_stopped_worker():
    source = """
        try:
            take(32)
        except MemoryError:
            pass
        def serve():
            with inferpool.request("large"):
                held = take(12)
                threading.Event().wait()
        for _ in range(3):
            threading.Thread(target=serve, daemon=True).start()
    """
    with running(source, INFERPOOL_LIMIT="16MiB", INFERPOOL_WAIT="300s") as worker:
        wait_until(lambda: shown_by_top(worker.pid).live_bytes == 12 * MIB)
        wait_until(lambda: shown_by_top(worker.pid).requests_waiting == 2)
        worker.send_signal(signal.SIGSTOP)
        wait_until(lambda: shown_by_top(worker.pid).stopped)
        lines = run_cli("top", "--once", env={"COLUMNS": "120"}).stdout.splitlines()
        worker.kill()
    [row] = [line.split() for line in lines if line.split()[:2] == [str(worker.pid), "12.0"]]
    assert row[5:9] == ["1", "2", "1", "16.0"]
    assert f"{worker.pid} is stopped." in lines


def test_garbled_figures_are_not_shown():
    source = """
        kept = take(4)
        os.pwrite(own_stats_page(), b"\\x7f" * 4000, 24)
    """
    with running(source) as worker:
        assert shown_by_top(worker.pid) is None
        assert reasons_for(worker.pid) == ["its figures make no sense"]


def test_the_live_view_redraws_keeps_names_as_text_and_ends_on_ctrl_c():
    name = b"[red]:smile:\x1b]0;title\x07\xc2\x9b\n\xff[/x]"
    source = "kept = take(12)"
    terminal, device = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "1000", "LINES": "500", "TTY_INTERACTIVE": "1"}
    with (
        running(source, os.fsdecode(name)) as worker,
        started([*CLI, "top", "--interval=0.1"], stdout=device, env=env) as top,
    ):
        shown = b""
        while shown.count(b"[/x]") < 2:
            shown += os.read(terminal, 1 << 16)
        top.send_signal(signal.SIGINT)
        os.close(device)
        with pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                os.read(terminal, 1 << 16)
    os.close(terminal)
    assert top.returncode == 0
    assert "[red]:smile:\\x1b]0;title\\x07\\x9b\\n\ufffd[/x]" in shown.decode(errors="ignore")
    assert b"\x1b]" not in shown
    assert str(worker.pid).encode() in shown


def test_a_narrow_view_names_the_script_and_not_its_folder():
    with running("take(1)") as worker:
        seen = replace(
            shown_by_top(worker.pid), command=["/usr/bin/python", f"/{'a' * 80}/gunicorn"]
        )
    console = Console(width=80)
    with console.capture() as shown:
        console.print(view(Snapshot([seen]), console.width))
    assert "python gunicorn" in shown.get()


def test_the_headroom_is_that_of_the_workers_own_cgroup(tmp_path):
    with running("take(1)") as worker:
        files = {
            f"proc/{worker.pid}/cgroup": "0::/service",
            "proc/self/cgroup": "0::/shell",
            "proc/self/mountinfo": "2 1 0:3 / /groups rw - cgroup2 cgroup2 rw",
            "groups/service/memory.max": 512 * MIB,
            "groups/service/memory.current": 300 * MIB,
            "groups/service/memory.stat": f"anon 1\ninactive_file {100 * MIB}",
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        lib.inferpool_private_set_cgroup_root(bytes(tmp_path))
        try:
            [container] = [each for each in take_snapshot().containers if worker.pid in each.pids]
        finally:
            lib.inferpool_private_set_cgroup_root(b"")
    assert (container.kind, container.headroom_bytes) == ("cgroup", 312 * MIB)


def as_seen_by_nobody(pid):
    source = f"""
        import dataclasses, json, os
        from inferpool.cli._workers import take_snapshot
        os.setuid({NOBODY})
        print(json.dumps(dataclasses.asdict(take_snapshot())))
    """
    found = json.loads(run([sys.executable, "-c", textwrap.dedent(source)]).stdout)
    return [each for each in found["processes"] + found["unreadable"] if each["pid"] == pid]


@needs_root
def test_root_sees_no_other_user_who_needs_no_privilege():
    source = f"""
        import ctypes, numpy, inferpool._pool, inferpool._new_tensor, inferpool._tensor
        os.setuid({NOBODY})
        ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # dumpable again, as after an exec
        kept = take(4)
    """
    with running(source) as worker:
        assert (shown_by_top(worker.pid), reasons_for(worker.pid)) == (None, [])
        [found] = as_seen_by_nobody(worker.pid)
    assert found["live_bytes"] == 4 * MIB


@needs_root
def test_a_worker_that_the_kernel_hides_is_named():
    with running(f"kept = take(4); os.setuid({NOBODY})") as worker:
        [found] = as_seen_by_nobody(worker.pid)
    assert "change of user" in found["reason"]


@pytest.mark.parametrize("interval", ["0", "nan", "inf", "soon"])
def test_a_bad_interval_is_refused(interval):
    done = run_cli("top", "--interval", interval, check=False)
    assert done.returncode == 2
    assert "Invalid value for '--interval'" in done.stderr
