"""What must hold under a real cgroup. Each function runs in the guest, in a fresh process."""

import ctypes
import mmap
import os
from pathlib import Path

import numpy as np
from guest.cgroups import V2, Cgroup

import inferpool
from inferpool._ffi import lib
from inferpool.integrations.weights._store import EntrySpec, opened
from support import MIB
from support.workers import FORK, Worker, eventually, take, write


def contained(mebibytes, **settings):
    group = Cgroup(mebibytes).enter()
    inferpool.configure(limit="auto", **settings)
    return group


def the_kernel_kills_without_a_limit():
    Cgroup(64).enter()
    take(100)


def racing_workers_share_the_last_room():
    contained(256)
    for _ in range(4):
        start = FORK.Barrier(4)
        workers = [Worker(start=start) for _ in range(4)]
        for worker in workers:
            worker.send("start.wait(); x = take(100)")
        for worker in workers:
            worker.receive()
        assert sum(worker("x is not None") for worker in workers) == 2
        for worker in workers:
            worker.kill()


def a_siblings_untouched_block_is_owed():
    contained(256)
    sibling = Worker()
    sibling("x = take(150, touch=False)")
    assert take(150) is None
    sibling("write(x)")


def a_siblings_touched_block_counts_once():
    contained(256)
    sibling = Worker()
    sibling("x = take(120, touch=False)")
    sibling("write(x)")
    assert take(90) is not None


def siblings_in_other_groups_under_one_limit():
    pod = Cgroup(256)
    sibling = Worker(group=Cgroup(parent=pod))
    sibling("group.enter(); inferpool.configure(limit='auto'); x = take(150, touch=False)")
    Cgroup(parent=pod).enter()
    inferpool.configure(limit="auto")
    assert take(150) is None
    sibling("write(x)")


def an_idle_siblings_cache_is_given_up():
    contained(256, release_after="never")
    sibling = Worker()
    assert sibling("take(130) is not None")
    assert take(130) is not None


def a_block_that_was_only_read_is_owed():
    contained(256)
    inferpool.install("numpy")
    totals = np.zeros(150 * MIB, np.uint8)
    assert not totals[::4096].any()
    assert take(150) is None
    write(totals)


def an_untouched_cache_is_not_room():
    contained(256, release_after="never")
    take(150, touch=False)
    outside = mmap.mmap(-1, 150 * MIB, flags=mmap.MAP_PRIVATE)
    write(memoryview(outside))
    assert take(150) is None


def pages_that_a_fork_shares_may_be_written():
    contained(256)
    table = take(90)
    child = Worker(table=table)
    child("held = list(iter(lambda: take(8), None))")
    assert child("len(held)") >= 4
    child("write(table)")


def a_freed_block_that_a_child_still_has_is_not_room():
    contained(256, release_after="never")
    held = [take(150)]
    child = Worker()
    held.clear()
    assert take(150) is None
    child.kill()
    assert take(150) is not None


def many_workers_share_a_large_table():
    contained(256)
    table = take(120)
    workers = [Worker(table=table) for _ in range(3)]
    for worker in workers:
        worker("x = take(24)")
        assert worker("x is not None")


def a_move_to_another_cgroup_is_followed():
    contained(1024)
    assert take(1) is not None
    Cgroup(128).enter()
    sibling = Worker()
    assert take(150) is None
    sibling("x = take(70, touch=False)")
    assert take(70) is None
    assert inferpool.stats().limit_bytes == 128 * MIB


def the_tighter_of_memory_and_the_cgroup_applies():
    group = Cgroup(128).enter()
    inferpool.configure(memory="256MiB")
    assert take(150) is None
    group.set("memory.max" if V2 else "memory.limit_in_bytes", 1024 * MIB)
    assert take(150, touch=False) is not None
    assert take(250) is None


def loading_workers_may_fill_the_container():
    contained(160)
    workers = [Worker(lib=lib) for _ in range(2)]
    for worker in workers:
        worker("lib.inferpool_private_model_loading(inferpool.default_pool()._handle)")
    for worker in workers:
        worker.send("held = [take(12) for _ in range(6)]")
    for worker in workers:
        worker.receive()
    assert all(worker("all(x is not None for x in held)") for worker in workers)
    assert take(2) is None


def _data_file(mebibytes):
    """The start of a large file on the host's disk, with none of it cached yet."""
    Path("/proc/sys/vm/drop_caches").write_text("1")
    package = Path(np.__file__).parents[1]
    files = (file for file in package.rglob("*.so*") if "numpy" not in str(file))
    return next(file for file in files if file.stat().st_size >= mebibytes * MIB).open("rb")


def shared_memory_counts_once_and_file_cache_not_at_all():
    with _data_file(20) as file:
        contained(160)
        shared = mmap.mmap(-1, 64 * MIB)
        write(memoryview(shared))
        for _ in range(3):
            file.seek(0)
            for _ in range(20):
                file.read(MIB)
    assert take(90) is None
    assert take(66) is not None


def mapped_weights_are_not_room():
    with _data_file(20) as file:
        contained(128)
        weights = mmap.mmap(file.fileno(), 20 * MIB, prot=mmap.PROT_READ)
    assert weights[::4096]
    assert take(98) is None
    assert take(70) is not None


def _stored(mebibytes):
    """Maps an entry of the store on the guest's disk and reads it, as a request would."""

    def write_weights(draft):
        with (draft / "weights").open("wb") as file:
            file.writelines(bytes(MIB) for _ in range(mebibytes))

    size = mebibytes * MIB
    with opened("/dev/scratch/store") as store:
        entry = store.obtain(EntrySpec(size, "none", "zeros", size, size, write_weights))
        with (entry / "weights").open("rb") as file:
            weights = mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE)
    lib.inferpool_private_count_stored_weights(size)
    assert weights[::4096]
    return weights


def stored_weights_count_once_even_past_half_the_limit():
    contained(160)
    for _ in ("built here", "read from the disk"):
        workers = [Worker(stored=_stored) for _ in range(3)]
        for worker in workers:
            worker("weights = stored(110)")
        assert workers[0]("take(45) is None")
        assert workers[0]("take(12) is not None")
        for worker in workers:
            worker.kill()
        Path("/proc/sys/vm/drop_caches").write_text("1")


def spilled_pages_are_neither_fatal_nor_counted():
    contained(64, spill="/dev/scratch")
    large = take(192)
    assert np.asarray(large)[::4096].all()
    small = take(16)
    assert inferpool.stats().live_bytes == small.nbytes


def kernel_caches_are_room():
    group = contained(160)
    names = (f"/sys/{number:0250}" for number in range(10**6))
    while group.usage() < 70 * MIB:
        for _ in range(5000):
            os.access(next(names), os.F_OK)
    # v1 does not say which part of a group's kernel memory is cache.
    assert take(120 if V2 else 85) is not None


def memory_high_is_a_limit():
    group = contained(1024)
    group.set("memory.high", 128 * MIB)
    assert take(150) is None
    assert take(90) is not None


def _with_huge_pages_mostly_freed(*, before_the_fork):
    group = Cgroup(512).enter()
    inferpool.configure(huge_pages="on", release_after="never")
    blocks = [take(0.25) for _ in range(400)]
    if before_the_fork:
        blocks = blocks[::8]
    child = Worker()
    if not before_the_fork:
        blocks = blocks[::8]
    inferpool.trim()
    if not before_the_fork:
        child.kill()
    eventually(lambda: group.usage() < inferpool.stats().resident_bytes + 24 * MIB)


def a_trim_beside_a_child_reaches_the_kernel():
    _with_huge_pages_mostly_freed(before_the_fork=True)


def a_trim_of_what_a_child_shared_reaches_the_kernel():
    _with_huge_pages_mostly_freed(before_the_fork=False)


def a_full_dev_shm_is_an_error_for_a_shared_limit_only():
    libc, new_mount_namespace = ctypes.CDLL(None), 0x20000
    assert libc.unshare(new_mount_namespace) == 0
    assert libc.mount(b"small", b"/dev/shm", b"tmpfs", 0, b"size=4k") == 0
    for filling in (0, 4096):  # with room for the header alone, then with none
        Path("/dev/shm/filling").write_bytes(bytes(filling))
        try:
            inferpool.configure(shared_limit="64MiB")
            message = ""
        except inferpool.ConfigError as error:
            message = str(error)
        assert "No space left on device" in message
        assert [file.name for file in Path("/dev/shm").iterdir()] == ["filling"]
    contained(128)
    assert take(150) is None
    assert take(64) is not None
