"""INFERPOOL_MEMORY. The kernel's own figures for these processes are the reference."""

import mmap
import os
import re
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

import inferpool
from support import MIB, run_cli, run_python
from support.children import CLI, started
from support.isolation import call_in, fresh_interpreter, isolated
from support.waiting import wait_until
from support.workers import Worker, take, write

MEMORY, MARGIN = 256, 16
FILL = """
import sys, inferpool
held = []
try:
    while True:
        held.append(inferpool.default_pool().empty(4 << 20, "uint8"))
        memoryview(held[-1].numpy())[::4096] = bytes(1024)
except inferpool.PoolLimitError:
    print(4 * len(held), flush=True)
sys.stdin.read()
"""
MASTER = """
import subprocess, sys
ballast = b"x" * (80 << 20)
subprocess.run(sys.argv[1:])
"""


def in_new_process(test):
    return isolated(test, fresh_interpreter, silent=True)


@pytest.fixture(autouse=True)
def few_threads(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def service(monkeypatch):
    """Child processes are in a new group, with 256 MiB."""
    name = uuid.uuid4().hex
    monkeypatch.setenv("INFERPOOL_GROUP", name)
    monkeypatch.setenv("INFERPOOL_MEMORY", f"{MEMORY}MiB")
    yield
    Path(f"/dev/shm/inferpool-{os.geteuid()}-group-{name}").unlink(missing_ok=True)


def fill():
    return list(iter(lambda: take(4), None))


def outside_the_pool(mebibytes):
    block = mmap.mmap(-1, mebibytes * MIB, flags=mmap.MAP_PRIVATE)
    write(memoryview(block))
    return block


def is_full(pid=None, memory=MEMORY):
    """Whether a process and its descendants hold nearly all that they may, and no more."""
    root = psutil.Process(pid)
    held = sum(each.memory_full_info().pss for each in [root, *root.children(recursive=True)])
    return memory - MARGIN - 20 < held / MIB <= memory


@contextmanager
def filled(*command):
    """The command's process, once a worker of it has taken all the room, and that room in MiB."""
    with started([*command, sys.executable, "-c", FILL], stdin=PIPE, stdout=PIPE) as process:
        yield process.pid, int(process.stdout.readline())


def under(mebibytes):
    return (*CLI, "run", "--memory", f"{mebibytes}MiB", "--")


@in_new_process
def test_memory_outside_the_pool_counts_as_it_comes_and_goes(service):
    assert take(120) is not None
    outside = outside_the_pool(120)
    with pytest.raises(
        inferpool.PoolLimitError, match=r"MEMORY is 256.0 MiB, and the service uses"
    ):
        inferpool.default_pool().empty(120 * MIB, "uint8")
    held = fill()
    assert is_full()
    outside.close()
    assert take(100) is not None
    assert held
    assert inferpool.stats().limit_bytes == MEMORY * MIB


@in_new_process
def test_forked_workers_count_what_they_share_once(service):
    held = [outside_the_pool(90), take(1)]
    workers = [Worker() for _ in range(3)]
    for worker in workers:
        assert worker("(x := take(16)) is not None")
    held += fill()
    assert is_full()


def copy_a_table_in_a_worker():
    table = outside_the_pool(80)
    worker = Worker(table=table)
    assert worker("take(90) is not None")
    worker("inferpool.trim(); write(memoryview(table))")
    wait_until(lambda: (inferpool.trim(), take(90))[1] is None)


def test_a_workers_copies_of_shared_pages_count_from_the_next_scan(service):
    call_in(fresh_interpreter, copy_a_table_in_a_worker)


@in_new_process
def test_a_freed_block_that_a_child_still_has_is_not_room(service):
    held = [take(140)]
    child = Worker()
    assert take(140) is None
    held.clear()
    inferpool.trim()
    assert take(140) is None
    child.kill()
    assert take(140) is not None


@in_new_process
def test_workers_that_end_during_a_scan_make_no_room(service):
    held = [take(100), outside_the_pool(100)]
    for _ in range(40):
        if not (child := os.fork()):
            os._exit(0)
        assert take(60) is None
        os.waitpid(child, 0)
        assert take(60) is None
    assert held[0] is not None


@in_new_process
def test_a_dead_workers_room_goes_to_its_replacement(service):
    inferpool.stats()
    for _ in range(3):
        worker = Worker(fill=fill, outside_the_pool=outside_the_pool)
        assert worker("len(held := [outside_the_pool(60), *fill()])") > 15
        assert is_full()
        worker.kill()


def test_a_master_with_no_pool_counts_and_commands_side_by_side_do_not():
    with (
        filled(*under(MEMORY)) as (alone, all_room),
        filled(*under(MEMORY), sys.executable, "-c", MASTER) as (master, room_left),
    ):
        assert is_full(alone)
        assert is_full(master)
        assert room_left < all_room - 70
        group = psutil.Process(alone).environ()["INFERPOOL_GROUP"]
        shown = run_cli("top", "--once", "--group", group, env={"COLUMNS": "200"}).stdout
        assert re.search(rf"Group {group}: 2[234]\d.\d MiB used of 256.0 MiB", shown)
        assert re.findall(r"^ *(\d+) ", shown, re.MULTILINE) == [str(alone)]


def test_a_nested_command_has_its_own_size_and_group():
    with filled(*under(512), sys.executable, "-c", MASTER, *under(128)) as (outer, _):
        [inner] = psutil.Process(outer).children()
        assert is_full(inner.pid, 128)
        assert inner.environ()["INFERPOOL_GROUP"] != inner.parent().environ()["INFERPOOL_GROUP"]


def test_run_keeps_a_group_that_is_named():
    show = ("--memory", "1GiB", "printenv", "INFERPOOL_GROUP")
    assert run_cli("run", *show, env={"INFERPOOL_GROUP": "mine"}).stdout == "mine\n"


def test_a_service_that_does_not_fit_when_idle_is_told_once_with_the_parts(service):
    source = """
        from support.workers import Worker, take
        weights, ballast = take(64), b"x" * (200 << 20)
        assert all(Worker()("take(8) is None") for _ in range(2))
        assert take(8) is None
    """
    [line] = run_python(source).stderr.splitlines()
    assert "INFERPOOL_MEMORY is 256.0 MiB, less a margin of 16.0 MiB" in line
    whole, *parts = map(float, re.findall(r"([\d.]+) MiB (?:in|of)", line))
    assert parts[0] == 64
    assert parts[1] > 200
    assert sum(parts) == pytest.approx(whole, abs=0.2)
