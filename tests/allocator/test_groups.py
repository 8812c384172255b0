"""Processes that share a ledger. The default pool is process-wide, so each test has its own."""

import fcntl
import multiprocessing
import os
import random
import signal
import struct
import sys
import threading
import uuid
from pathlib import Path

import psutil
import pytest

import inferpool
from support import MIB, run, run_cli, run_python
from support.isolation import call_in, fresh_interpreter, isolated
from support.workers import FORK, Worker, eventually, take, write

SLOTS = 256
JOIN = "import inferpool; print(inferpool.stats().group_processes)"


def in_new_process(test):
    return isolated(test, fresh_interpreter, silent=True)


@pytest.fixture
def ledger(monkeypatch):
    """The file of a new group with a shared limit of 64 MiB, which child processes are in."""
    name = uuid.uuid4().hex
    monkeypatch.setenv("INFERPOOL_GROUP", name)
    monkeypatch.setenv("INFERPOOL_SHARED_LIMIT", "64MiB")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setenv("INFERPOOL_RELEASE_AFTER", "never")
    path = Path(f"/dev/shm/inferpool-{os.geteuid()}-group-{name}")
    yield path
    path.unlink(missing_ok=True)


def refusal(mebibytes):
    with pytest.raises(inferpool.PoolLimitError) as caught:
        inferpool.default_pool().empty(mebibytes * MIB, "uint8")
    return str(caught.value)


@in_new_process
def test_the_limit_is_on_all_together_and_a_refusal_says_who_has_it(ledger):
    first, second = Worker(), Worker()
    first("x = take(24)"), second("x = take(16)")
    assert "SHARED_LIMIT is 64.0 MiB; 2 other processes hold 40.0 MiB" in refusal(26)
    held = take(24)
    stats = inferpool.stats()
    assert (stats.group_processes, stats.group_resident_bytes) == (3, 64 * MIB)
    assert stats.limit_bytes == stats.shared_limit_bytes == 64 * MIB
    assert stats.resident_bytes == held.nbytes
    first.kill()
    assert take(24) is not None


@in_new_process
def test_a_size_of_its_own_holds_too(ledger):
    inferpool.configure(limit="32MiB")
    assert "INFERPOOL_LIMIT is 32.0 MiB; INFERPOOL_SHARED_LIMIT is 64.0 MiB" in refusal(33)
    sibling = Worker()
    sibling("inferpool.configure(limit=None); x = take(40)")
    assert take(26) is None
    assert take(24) is not None


@in_new_process
def test_of_workers_that_ask_at_once_as_many_are_served_as_fit(ledger):
    start = FORK.Barrier(4)
    workers = [Worker(start=start) for _ in range(4)]
    for _ in range(50):
        for worker in workers:
            worker.send("(start.wait(), (x := take(30, touch=False)) is not None)[1]")
        served = [worker.receive() for worker in workers]
        assert sum(served) == 2, served
        for worker in workers:
            worker("x = None")


@in_new_process
def test_an_idle_workers_cache_goes_to_the_one_that_needs_it(ledger):
    idle = Worker()
    idle("take(48) is None")
    eventually(lambda: inferpool.stats().group_cached_bytes == 48 * MIB)
    assert take(40) is not None
    assert 0 < idle("inferpool.stats().cached_bytes") <= 24 * MIB


@in_new_process
def test_a_siblings_spare_frames_go_before_a_worker_splits_its_own(ledger):
    idle = Worker()
    idle("take(32) is None")
    eventually(lambda: inferpool.stats().group_cached_bytes == 32 * MIB)
    held = [take(1) for _ in range(32)]
    del held[::2]
    held.append(take(12))
    assert inferpool.stats().cached_bytes >= 15 * MIB
    assert idle("inferpool.stats().cached_bytes") <= 20 * MIB


@in_new_process
def test_a_stopped_worker_keeps_its_room_and_blocks_nobody(ledger):
    idle = Worker()
    idle("take(48) is None")
    idle.stop()
    assert all(take(40) is None for _ in range(1000))  # only the first waits for an answer
    assert take(8) is not None
    idle.kill()
    assert take(64) is not None


@in_new_process
def test_what_a_fork_shares_counts_once_while_anyone_has_it(ledger):
    inferpool.stats()
    parent = Worker()
    parent("weights = take(40); children = [Worker() for _ in range(3)]")
    parent("[child('0') for child in children]")
    children = [psutil.Process(pid) for pid in parent("[child.pid for child in children]")]
    assert inferpool.stats().group_resident_bytes == 40 * MIB
    parent("del weights")
    assert inferpool.stats().group_resident_bytes == 40 * MIB
    for child in children:
        child.suspend()
    parent.kill()  # and its children do not keep its slot alive
    stats = inferpool.stats()
    assert (stats.group_processes, stats.group_resident_bytes) == (4, 40 * MIB)
    for child in children:
        child.kill()
    eventually(lambda: take(64) is not None)


@in_new_process
def test_parts_of_frames_that_a_child_gives_back_make_no_room(ledger):
    blocks = [take(0.25) for _ in range(128)]
    child = Worker(blocks=blocks)
    child("own = take(24); blocks[:] = blocks[::8]; inferpool.trim()")
    assert inferpool.stats().group_resident_bytes == (32 + 24) * MIB
    assert child("take(16) is None")


@in_new_process
def test_a_process_that_closes_every_descriptor_keeps_its_slot(ledger):
    daemon = Worker()
    daemon("x = take(40)")
    for file in psutil.Process(daemon.pid).open_files():
        daemon(f"os.dup2(os.open(os.devnull, os.O_RDWR), {file.fd})")
    assert take(40) is None
    held = take(16)
    assert daemon("take(16) is None and take(4) is not None")
    assert inferpool.stats().group_resident_bytes >= 40 * MIB + held.nbytes


@in_new_process
def test_unrelated_and_spawned_processes_join(ledger):
    held = take(40)
    source = "from support.workers import take; assert take(30) is None and take(20) is not None"
    run_python(source)
    run_python("from support.workers import take; assert take(30)", env={"INFERPOOL_GROUP": "x"})
    name = os.environ.pop("INFERPOOL_GROUP")
    del os.environ["INFERPOOL_SHARED_LIMIT"]
    run_cli(
        "run", "--shared-limit=64MiB", f"--group={name}", "--wait=1s", sys.executable, "-c", source
    )
    inferpool.configure(shared_limit="64MiB", group=name)
    with multiprocessing.get_context("spawn").Pool(1) as spawned:
        assert spawned.apply(inferpool.stats).group_resident_bytes == held.nbytes


@in_new_process
def test_preallocation_takes_only_the_room_that_is_left(ledger):
    inferpool.configure(prealloc="24MiB")
    workers = [Worker(), Worker()]
    for worker in workers:
        worker("x = take(1)")
    assert [worker("inferpool.stats().resident_bytes") for worker in workers] == [
        24 * MIB,
        16 * MIB,
    ]


@in_new_process
def test_an_idle_member_with_no_cache_has_no_thread(ledger):
    inferpool.configure(memory="8GiB", release_after="50ms")
    before = psutil.Process().num_threads()
    sibling = Worker()
    sibling("0")
    held = take(32, touch=False)
    assert psutil.Process().num_threads() == before + 1
    write(held)
    eventually(lambda: psutil.Process().num_threads() == before)
    assert sibling("inferpool.stats().group_resident_bytes") == held.nbytes


def test_the_file_is_private_and_goes_with_the_last_member(ledger):
    source = (
        "import inferpool, os, sys; inferpool.stats(); print(oct(os.stat(sys.argv[1]).st_mode))"
    )
    assert run_python(source, ledger, umask=0o277).stdout == "0o100600\n"
    assert not ledger.exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_groups_file_goes_when_any_process_joins_a_group(ledger, number):
    source = """
        import inferpool, os, subprocess, sys
        inferpool.stats()
        os.environ["INFERPOOL_GROUP"] = sys.argv[4]
        subprocess.run([sys.executable, "-c", sys.argv[3]], check=True)
        assert os.path.exists(sys.argv[1]), "it was removed while in use"
        os.kill(os.getpid(), int(sys.argv[2]))
    """
    other = f"other-{os.getpid()}"
    assert run_python(source, ledger, int(number), JOIN, other, check=False).returncode == -number
    run_python(JOIN, env={"INFERPOOL_GROUP": other})
    assert not ledger.exists()


def test_there_is_no_group_unless_one_is_asked_for():
    assert run_python(JOIN, env={"INFERPOOL_LIMIT": "1GiB"}).stdout == "None\n"
    with pytest.raises(inferpool.ConfigError, match="only the default pool"):
        inferpool.Pool(shared_limit="1GiB")


@pytest.mark.parametrize("name", ["a/b", "a b", "x" * 65])
def test_a_groups_name_cannot_be_a_path(name):
    done = run_python(JOIN, env={"INFERPOOL_GROUP": name}, check=False)
    assert "INFERPOOL_GROUP=" in done.stderr


def leave_behind(ledger):
    """An unused ledger that no other test's process takes for abandoned: no slot was ever used."""
    source = """
        import inferpool, sys
        inferpool.stats()
        with open(sys.argv[1], "rb") as file:
            print(file.read(16).hex(), file.seek(0, 2))
    """
    magic_and_version, size = run_python(source, ledger).stdout.split()
    ledger.touch(0o600)
    ledger.write_bytes(bytes.fromhex(magic_and_version).ljust(int(size), b"\0"))
    return ledger.open("r+b", buffering=0)


def garble(file, start=0):
    size = os.fstat(file.fileno()).st_size
    os.pwrite(file.fileno(), random.Random(1).randbytes(size - start), start)


def set_version(file):
    os.pwrite(file.fileno(), struct.pack("Q", 999), 8)


def lock_slots(file, count):
    fcntl.lockf(file, fcntl.LOCK_EX, count)


DAMAGE = {
    "emptied": lambda file: file.truncate(0),
    "truncated": lambda file: file.truncate(5000),
    "garbled": garble,
    "garbled behind the version": lambda file: garble(file, 16),
}


@pytest.mark.parametrize("damage", [*DAMAGE, "other version"])
def test_a_bad_file_that_nobody_uses_is_replaced(ledger, damage):
    with leave_behind(ledger) as file:
        DAMAGE.get(damage, set_version)(file)
    done = run_python(JOIN)
    reason = "is damaged" if damage in DAMAGE else "is from another version"
    assert done.stderr == f"inferpool: the ledger {ledger} {reason}, and is replaced\n"
    assert done.stdout == "1\n"


def damage_in_use(ledger, damage):
    sibling = Worker()
    sibling("x = take(40)")
    held = take(4)
    if damage == "removed":
        ledger.unlink()
    else:
        with ledger.open("r+b", buffering=0) as file:
            (DAMAGE.get(damage) or (lambda file: garble(file, 64)))(file)
    sibling("y = take(2)")
    assert take(30) is None
    assert take(16) is not None
    return inferpool.stats().group_processes, held.nbytes


@pytest.mark.parametrize("damage", [*DAMAGE, "garbled slots", "removed"])
def test_members_move_to_a_new_file_when_theirs_is_damaged(ledger, damage):
    result, output = call_in(fresh_interpreter, damage_in_use, (ledger, damage))
    assert result == (2, 4 * MIB)
    assert ("was damaged while in use, and is replaced" in output) == (damage != "removed")


def truncate_again_and_again(ledger):
    def churn():
        while not done.is_set():
            take(2, touch=False)
            inferpool.stats(), inferpool.trim()

    inferpool.stats()
    done = threading.Event()
    thread = threading.Thread(target=churn)
    thread.start()
    loop = f"for i in $(seq 300); do truncate --no-create --size=0 {ledger}; done"
    run(["sh", "-c", loop])
    done.set()
    thread.join()
    eventually(lambda: take(64) is not None)


def test_a_truncation_at_any_moment_is_survived(ledger):
    assert "is replaced" in call_in(fresh_interpreter, truncate_again_and_again, (ledger,))[1]


def make_foreign(ledger, _):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(ledger, 12345, -1)


def make_link(ledger, _):
    ledger.unlink()
    ledger.symlink_to(os.devnull)


OBSTACLES = {
    "it belongs to another user": make_foreign,
    "it is open to other users": lambda ledger, _: ledger.chmod(0o666),
    "it is a link, or no regular file": make_link,
    "another version of inferpool is using it": lambda _, f: (set_version(f), lock_slots(f, 1)),
    f"all of its {SLOTS} slots are taken": lambda _, file: lock_slots(file, SLOTS),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_an_unusable_file_stops_a_shared_limit_and_only_warns_under_auto(ledger, reason):
    message = f"the ledger {ledger} cannot be used: {reason}"
    with leave_behind(ledger) as file:
        OBSTACLES[reason](ledger, file)
        done = run_python(JOIN, check=False)
        assert (
            f"ConfigError: inferpool: INFERPOOL_SHARED_LIMIT is set, but {message}" in done.stderr
        )
        auto = {"INFERPOOL_SHARED_LIMIT": None, "INFERPOOL_LIMIT": "auto"}
        source = "from support.workers import *; inferpool.configure(); assert take(8); " + JOIN
        done = run_python(source, env=auto)
        assert (done.stdout, done.stderr.count(message)) == ("None\n", 1)


def fork_one_too_many(ledger):
    inferpool.stats()
    with ledger.open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, SLOTS - 1, 1)
        extra = Worker(refusal=refusal)
        message = extra("refusal(1)")
    eventually(lambda: extra("take(1) is not None"))
    return message


def test_a_child_with_no_slot_is_refused_until_one_is_free(ledger):
    message, output = call_in(fresh_interpreter, fork_one_too_many, (ledger,))
    assert f"all of its {SLOTS} slots are taken" in message
    assert output.count("slots are taken") == 1


@in_new_process
def test_doctor_shows_the_group_and_what_keeps_it_out(ledger):
    held, on = take(40), {"INFERPOOL_ENABLE": "1"}
    text = " ".join(run_cli("doctor", env=on).stdout.split())
    assert f"ledger {ledger} processes 1 resident {held.nbytes / MIB} MiB" in text
    ledger.chmod(0o666)
    done = run_cli("doctor", env=on, check=False)
    assert done.returncode == 1
    assert "it is open to other users" in done.stdout
