"""cgroup limits, read from file trees that these tests write."""

import mmap
import resource
import uuid
from pathlib import Path

import psutil
import pytest

import inferpool
from inferpool._ffi import lib
from support import GIB, MIB
from support.isolation import call_in, fresh_interpreter, isolated
from support.waiting import wait_for_the_release_thread, wait_until
from support.workers import Worker, take, write

FILES = {
    2: ("memory.max", "memory.current", "inactive_file", "max"),
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file", 2**63 - 4096),
}


class Container:
    def __init__(self, root, version, member="/pod/app", mounted_root="/"):
        self.version, self.mount = version, root / "sys/fs/c group"
        kind = "cgroup2 cgroup2 rw" if version == 2 else "cgroup cgroup rw,cpu,memory"
        membership = "" if version == 2 else f"4:cpu,memory:{member}\n3:pids:/other\n"
        (root / "proc/self").mkdir(parents=True)
        (root / "proc/self/cgroup").write_text(
            f"{membership}0::{member if version == 2 else '/unified'}\n"
        )
        (root / "proc/self/mountinfo").write_text(
            f"20 1 0:1 / / rw - overlay overlay rw,lowerdir={'/layer:' * 900}\n"
            "21 20 0:2 / /sys/fs/pids rw - cgroup cgroup rw,pids\n"
            f"22 20 0:3 {mounted_root} /sys/fs/c\\040group rw shared:9 - {kind}\n"
        )
        lib.inferpool_private_set_cgroup_root(bytes(root))

    def write(self, group, limit=None, usage=0, file_cache=0, more_stat=""):
        limit_file, usage_file, cache_key, unlimited = FILES[self.version]
        folder = self.mount / group
        folder.mkdir(parents=True, exist_ok=True)
        contents = {
            limit_file: limit or unlimited,
            usage_file: usage,
            "memory.stat": f"anon 1\nnot_{cache_key} 5\n{cache_key} {file_cache}\n{more_stat}",
        }
        for name, text in contents.items():
            (folder / "next").write_text(f"{text}\n")
            (folder / "next").replace(folder / name)


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def make_container(request, tmp_path):
    yield lambda **layout: Container(tmp_path, request.param, **layout)
    lib.inferpool_private_set_cgroup_root(b"")


def half():
    return inferpool.Pool(limit="50%").stats().limit_bytes


def test_a_share_is_of_the_lowest_limit_above_the_process(make_container):
    container = make_container()
    container.write("pod/app")
    assert half() == psutil.virtual_memory().total // 2
    container.write("pod", limit=GIB)
    container.write("pod/sibling", limit=MIB)
    assert half() == GIB // 2
    container.write("pod/app", limit=600 * MIB)
    assert half() == 300 * MIB


@pytest.mark.parametrize(
    "layout",
    [
        {"member": "/"},
        {"member": "/docker/abc", "mounted_root": "/docker/abc"},
        {"member": "/elsewhere", "mounted_root": "/docker/abc"},
        {"member": "/../outside"},
    ],
)
def test_a_container_that_sees_only_its_own_group(make_container, layout):
    make_container(**layout).write("", limit=GIB)
    assert half() == GIB // 2


def test_auto_refuses_what_the_whole_container_has_no_room_for(make_container):
    container = make_container()
    container.write("pod/app", usage=100 * MIB)
    container.write("pod", limit=1000 * MIB, usage=900 * MIB)  # siblings hold most of it
    pool = inferpool.Pool(limit="auto")
    assert pool.stats().limit_bytes == 1000 * MIB
    with pytest.raises(inferpool.PoolLimitError, match=r"auto.* uses 900.0 MiB of 1000.0 MiB"):
        pool.empty(52 * MIB, "uint8")
    assert pool.empty(48 * MIB, "uint8").nbytes  # within the margin of 5%
    container.write("pod", limit=1000 * MIB, usage=900 * MIB, file_cache=300 * MIB)
    assert pool.empty(340 * MIB, "uint8").nbytes
    pool.check()


def test_auto_counts_what_is_handed_out_but_untouched_and_only_that(make_container):
    container = make_container()
    container.write("pod/app", limit=400 * MIB, usage=280 * MIB)
    pool = inferpool.Pool(limit="auto")
    first = pool.empty(60 * MIB, "uint8")
    with pytest.raises(inferpool.PoolLimitError):
        pool.empty(60 * MIB, "uint8")
    first.numpy()[:] = 1  # now it is in the cgroup's usage, which this tree leaves as it was
    assert pool.empty(60 * MIB, "uint8").nbytes


def test_counting_touched_pages_skips_the_programs_other_mappings(make_container):
    make_container().write("pod/app", limit=400 * MIB, usage=280 * MIB)
    pool = inferpool.Pool(limit="auto")
    others = [mmap.mmap(-1, 1) for _ in range(2000)]
    first = pool.empty(60 * MIB, "uint8")
    first.numpy()[:] = 1
    before = psutil.Process().io_counters().read_chars
    assert pool.empty(60 * MIB, "uint8").nbytes
    assert psutil.Process().io_counters().read_chars - before < 200 * len(others)


def test_auto_asks_again_for_memory_that_it_gave_back(make_container):
    container = make_container()
    container.write("pod/app", limit=400 * MIB, usage=100 * MIB)
    pool = inferpool.Pool(limit="auto")
    pool.empty(200 * MIB, "uint8")
    pool.trim()
    container.write("pod/app", limit=400 * MIB, usage=370 * MIB)
    with pytest.raises(inferpool.PoolLimitError):
        pool.empty(20 * MIB, "uint8")


def test_the_cache_goes_when_the_container_fills_up(make_container):
    container = make_container()
    container.write("pod/app", limit=1000 * MIB, usage=100 * MIB)
    pool = inferpool.Pool(limit="auto", release_after="never")
    pool.empty(64 * MIB, "uint8")
    wait_for_the_release_thread()
    assert pool.stats().cached_bytes == 64 * MIB
    container.write("pod/app", limit=1000 * MIB, usage=930 * MIB)
    wait_until(lambda: pool.stats().cached_bytes == 0, seconds=20)


def test_auto_counts_file_cache_in_recent_use_as_room_unless_it_is_mapped(make_container):
    container = make_container()
    keys = ["active_file", "file_mapped"], ["total_active_file", "total_mapped_file"]
    active, mapped = keys[container.version == 1]
    stat = f"{active} {900 * MIB}\n{mapped} {400 * MIB}"
    container.write("pod/app", limit=1000 * MIB, usage=990 * MIB, more_stat=stat)
    pool = inferpool.Pool(limit="auto")
    with pytest.raises(inferpool.PoolLimitError):
        pool.empty(470 * MIB, "uint8")
    assert pool.empty(450 * MIB, "uint8").nbytes


def test_auto_keeps_to_its_last_reading_when_no_file_can_be_opened(make_container):
    make_container().write("pod/app", limit=400 * MIB, usage=100 * MIB)
    pool = inferpool.Pool(limit="auto")
    pool.empty(MIB, "uint8")
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, before[1]))
    try:
        assert pool.empty(200 * MIB, "uint8").nbytes
        with pytest.raises(inferpool.PoolLimitError):
            pool.empty(300 * MIB, "uint8")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.mark.parametrize("make_container", [1], indirect=True)
def test_v1_tells_of_a_limit_on_a_hidden_ancestor(make_container):
    make_container(member="/").write("", more_stat=f"hierarchical_memory_limit {GIB}")
    assert half() == GIB // 2


def room_is(pool, mebibytes):
    with pytest.raises(inferpool.PoolLimitError):
        pool.empty((mebibytes + 4) * MIB, "uint8")
    served = pool.empty((mebibytes - 4) * MIB, "uint8").nbytes
    pool.trim()
    return served


def stat_of(container, **mebibytes):
    v1_names = {"file_mapped": "mapped_file"}
    return "".join(
        f"{key if container.version == 2 else 'total_' + v1_names.get(key, key)} {size * MIB}\n"
        for key, size in mebibytes.items()
    )


def test_mapped_shared_memory_does_not_hide_file_cache(make_container):
    container = make_container()
    stat = stat_of(container, active_file=300, file_mapped=400, shmem=400)
    container.write("pod/app", limit=1000 * MIB, usage=700 * MIB, more_stat=stat)
    assert room_is(inferpool.Pool(limit="auto"), 550)


@pytest.mark.parametrize(("mapped", "room"), [(300, 650), (900, 450)])
def test_mapped_files_are_in_use_up_to_half_the_limit(make_container, mapped, room):
    container = make_container()
    stat = stat_of(container, file_mapped=mapped)
    container.write("pod/app", 1000 * MIB, 900 * MIB, file_cache=900 * MIB, more_stat=stat)
    assert room_is(inferpool.Pool(limit="auto"), room)


def test_stored_weights_are_in_use_beyond_that_half_and_count_once(make_container):
    container = make_container()
    stat = stat_of(container, file_mapped=800)
    container.write("pod/app", 1000 * MIB, 900 * MIB, file_cache=900 * MIB, more_stat=stat)
    lib.inferpool_private_count_stored_weights(2 * 800 * MIB)  # two sessions of one model
    try:
        assert room_is(inferpool.Pool(limit="auto"), 150)
    finally:
        lib.inferpool_private_count_stored_weights(-2 * 800 * MIB)


@pytest.mark.parametrize("make_container", [2], indirect=True)
def test_v2_has_reclaimable_slab_and_a_soft_limit(make_container):
    container = make_container()
    container.write("pod/app", 2 * GIB, 900 * MIB, more_stat=f"slab_reclaimable {200 * MIB}")
    (container.mount / "pod/app/memory.high").write_text(f"{1000 * MIB}\n")
    assert room_is(inferpool.Pool(limit="auto"), 250)


def test_a_cgroup_without_statistics(make_container):
    container = make_container()
    container.write("pod/app", limit=1000 * MIB, usage=800 * MIB)
    (container.mount / "pod/app/memory.stat").unlink()
    assert room_is(inferpool.Pool(limit="auto"), 150)


def test_auto_follows_a_move_to_another_cgroup(make_container, tmp_path):
    container = make_container()
    container.write("pod/app", limit=1000 * MIB)
    container.write("pod/small", limit=400 * MIB)
    pool = inferpool.Pool(limit="auto")
    listing = tmp_path / "proc/self/cgroup"
    listing.write_text(listing.read_text().replace("/app", "/small"))
    assert room_is(pool, 380)


def test_lambdas_limit_is_in_a_variable(make_container, tmp_path, monkeypatch):
    make_container()
    (tmp_path / "proc/meminfo").write_text(
        f"MemTotal: {1100 << 10} kB\nMemAvailable: {950 << 10} kB\nAnonPages: {100 << 10} kB\n"
    )
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "1000")
    assert half() == 500 * MIB
    assert room_is(inferpool.Pool(limit="auto"), 850)


def in_new_process(test):
    return isolated(test, fresh_interpreter, silent=True)


@pytest.fixture
def root(tmp_path, monkeypatch):
    """For a container whose processes are a group of their own, and have no other threads."""
    name = uuid.uuid4().hex
    monkeypatch.setenv("INFERPOOL_GROUP", name)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setenv("INFERPOOL_RELEASE_AFTER", "never")
    yield tmp_path
    for ledger in Path("/dev/shm").glob(f"inferpool-*-{name}"):
        ledger.unlink()


def enter_with_room(root, mebibytes):
    Container(root, 2).write("pod/app", limit=1000 * MIB, usage=(950 - mebibytes) * MIB)
    inferpool.configure(limit="auto")
    return inferpool.default_pool()


def idle_workers(count):
    workers = [Worker(room_is=room_is, pool=inferpool.default_pool()) for _ in range(count)]
    for worker in workers:
        worker("0")
    return workers


@in_new_process
def test_what_a_fork_shares_unwritten_is_owed_once(root):
    pool = enter_with_room(root, 400)
    held = [take(100, touch=False)]
    workers = idle_workers(4)
    assert room_is(pool, 300)
    assert workers[0]("take(190, touch=False) is not None")
    workers.pop(0).kill()
    held.clear()
    assert room_is(pool, 300)


@in_new_process
def test_an_unwritten_cache_that_went_at_a_fork_is_not_owed(root):
    enter_with_room(root, 60)
    held = take(40), take(40), take(40)  # too much for any room to be kept for copies
    take(50, touch=False)
    [worker] = idle_workers(1)
    assert worker("take(50, touch=False) is not None"), held


@in_new_process
def test_room_is_kept_for_copies_of_what_was_written_since_the_last_count(root):
    pool = enter_with_room(root, 240)
    held, late = take(18), take(2, touch=False)
    idle_workers(1)[0].kill()  # a fork takes a count
    write(late)
    workers = idle_workers(2)
    assert room_is(pool, 200), (held, workers)


@pytest.mark.parametrize(("table", "parents", "childs"), [(20, 200, 200), (100, 240, 140)])
@in_new_process
def test_room_is_kept_for_others_copies_only_where_it_is_cheap(root, table, parents, childs):
    pool = enter_with_room(root, 240)
    held = take(table)
    workers = idle_workers(2)
    assert room_is(pool, parents), held
    assert workers[0](f"room_is(pool, {childs})")


@in_new_process
def test_the_tighter_of_memory_and_the_cgroup_applies(root):
    pool = enter_with_room(root, 100)
    inferpool.configure(memory="2GiB")
    with pytest.raises(inferpool.PoolLimitError, match=r"2.0 GiB, but the container uses 850"):
        pool.empty(110 * MIB, "uint8")
    inferpool.configure(memory="200MiB")
    outside = b"x" * (100 * MIB)
    with pytest.raises(inferpool.PoolLimitError, match=r"200.0 MiB, and the service uses"):
        pool.empty(len(outside) - 10 * MIB, "uint8")


@pytest.mark.parametrize(
    ("variables", "room"),
    [({}, 1024), ({"RAY_memory_usage_threshold": "0.9"}, 0), ({"RAY_RAYLET_PID": None}, 2048)],
)
def test_auto_stays_under_rays_threshold(make_container, monkeypatch, variables, room):
    make_container().write("pod/app", limit=20 * GIB, usage=17 * GIB + 512 * MIB)
    for name, value in ({"RAY_RAYLET_PID": "1"} | variables).items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)
    pool = inferpool.Pool(limit="auto")
    with pytest.raises(inferpool.PoolLimitError):
        pool.empty((room + 4) * MIB, "uint8")
    assert not room or pool.empty((room - 4) * MIB, "uint8").nbytes


@pytest.mark.parametrize(
    ("name", "value"),
    [("limit", "auto"), ("limit", "50%"), ("shared_limit", "50%"), ("memory", "50%")],
)
@in_new_process
def test_a_resize_is_followed(root, name, value):
    container, share = Container(root, 2), 1 if value == "auto" else 2
    container.write("pod/app", limit=400 * MIB)
    inferpool.configure(**{name: value})

    def outcome():
        inferpool.trim()
        return take(500, touch=False) is not None, inferpool.stats().limit_bytes

    for limit, fits in ((400, False), (2000, True), (380, False)):
        container.write("pod/app", limit=limit * MIB)
        expected = (fits, limit * MIB // share)
        wait_until(lambda expected=expected: outcome() == expected)


def ask_in_two_workers(root, limit):
    Container(root, 2).write("pod/app", limit=limit)
    inferpool.configure(limit="auto")
    Worker()("inferpool.configure(limit='auto')")


@pytest.mark.parametrize(("limit", "lines"), [(None, 1), (GIB, 0)])
def test_auto_says_once_that_it_takes_the_machines_limit(root, limit, lines):
    _, output = call_in(fresh_interpreter, ask_in_two_workers, (root, limit))
    assert output.count("finds no container limit") == len(output.splitlines()) == lines


@pytest.mark.parametrize("runtime", ["onnxruntime", pytest.param("torch", marks=pytest.mark.large)])
@in_new_process
def test_a_loading_model_may_use_the_margin_until_the_next_request(root, runtime):
    inferpool.install(runtime)
    pool = enter_with_room(root, 2)
    assert take(30) is None
    if runtime == "torch":
        import torch

        model = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Linear(2048, 2048))
    else:
        from support.onnx_sessions import new_session

        model = new_session()
    assert take(30, touch=False) is not None
    assert take(60, touch=False) is None
    with inferpool.request("first"):
        pass
    pool.trim()
    assert take(30) is None
    assert model
