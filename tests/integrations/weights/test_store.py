"""The store never gives a stale or wrong model, and its faults cost only the sharing."""

import errno
import mmap
import os
import resource
import shutil
import signal
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

import inferpool
from inferpool.integrations.onnxruntime._sharing import _processor, _session, _source
from inferpool.integrations.weights import _digests, _policy, _store
from support import run_cli
from support.shared_weights import (
    as_file,
    bits,
    check_not_shared,
    check_shared,
    dense,
    in_new_process,
    load,
    load_unshared,
    saved,
    turn_on,
)
from support.weight_store import entries, mapped_bytes, why_not_shared
from support.workers import FORK

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")


def settle():
    time.sleep(2 * _digests.SETTLING_SECONDS)


def overwrite(path, content):
    """In place, and with the times put back."""
    before = path.stat()
    path.chmod(0o600)
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@contextmanager
def during_builds(action, step="_build", owner=_session.SharedSession):
    original = getattr(owner, step)

    def interrupted(*arguments):
        action()
        return original(*arguments)

    with mock.patch.object(owner, step, interrupted):
        yield


@in_new_process
def test_a_model_rewritten_with_the_same_size_and_time(tmp_path):
    store, model = turn_on(tmp_path), saved(tmp_path, dense())
    for seed in range(3):
        overwrite(model, dense(seed))
        settle()
        check_shared(store, model)
    assert len(entries(store)) == 3


@pytest.mark.parametrize("place", [None, "/dev/shm"])
@in_new_process
def test_a_model_rewritten_through_a_mapping_that_is_dirty_already(tmp_path, place):
    store, _policy.is_explicit_build = turn_on(tmp_path), True
    with tempfile.NamedTemporaryFile(dir=place or tmp_path) as file:
        file.truncate(len(dense()))
        mapping = mmap.mmap(file.fileno(), 0)
        for seed in range(3):
            mapping[:] = dense(seed)
            settle()
            check_shared(store, file.name)


def test_a_finding_is_remembered_only_once_the_files_tick_has_passed(tmp_path):
    looks = []

    def look(file):
        looks.append(file.read())
        return "finding"

    path = saved(tmp_path, b"content")
    with path.open("rb") as file:
        if not _digests._times_can_be_trusted(file, path.stat()):
            pytest.skip("nothing is remembered on this file system")
        for age, looks_so_far in ((0.004, 1), (0.009, 2), (1, 3), (2, 3)):
            with mock.patch("time.time", return_value=path.stat().st_ctime + age):
                assert _digests.examine_cached(tmp_path, file, look) == "finding"
            assert len(looks) == looks_so_far


@in_new_process
def test_a_model_replaced_during_the_build(tmp_path):
    store, model = turn_on(tmp_path), saved(tmp_path, dense(0))
    with during_builds(lambda: overwrite(model, dense(1))):
        session = load(model)
    assert "changed" in why_not_shared()
    assert bits(session) == bits(load_unshared(store, dense(1)))
    assert not entries(store)

    with during_builds(lambda: overwrite(model, dense(2)), step="_open"):
        load(model)
    for seed in range(3):
        overwrite(model, dense(seed))
        check_shared(store, model)


def test_a_data_files_name_is_found_across_chunks(tmp_path):
    pair = b"\x0a\x08location\x12\x08data.bin"
    for before in range(len(pair) + 1):
        with saved(tmp_path, bytes(_digests.CHUNK_BYTES - before) + pair).open("rb") as file:
            assert _source.scan_model(file)["locations"] == ["data.bin"]


@in_new_process
def test_an_entry_from_another_processor_or_version_is_not_used(tmp_path):
    store = turn_on(tmp_path)
    for owner, name in ((_processor, "identity"), (_session, "_runtime")):
        with mock.patch.object(owner, name, return_value=["another"]):
            check_shared(store, dense())
    foreign = entries(store)
    session = check_shared(store, dense())
    assert len(entries(store)) == 3
    assert not any(mapped_bytes(entry) for entry in foreign), session


@in_new_process
def test_the_key_names_this_processors_instructions_and_this_version():
    import onnxruntime

    flags = Path("/proc/cpuinfo").read_text().split()
    assert {"sse2", *({"avx2", "avx512f"} & set(flags))} <= set(_processor.identity()[0])
    assert onnxruntime.__version__ in _session._runtime()


def test_the_key_tells_aarch64_processors_apart():
    def key(*cores):
        fields = ("processor", "BogoMIPS", "Features", "CPU implementer", "CPU part")
        text = "".join(f"{field}\t: {{}}\n" for field in fields)
        described = (text.format(n, 50 + n, *core) for n, core in enumerate(cores))
        return tuple(_processor.described_in("\n".join(described)))

    m1, m4 = ("fp asimd", "0x61", "0x000"), ("fp asimd sme sme2", "0x61", "0x000")
    graviton3, graviton4 = ("fp asimd sve", "0x41", "0xd40"), ("fp asimd sve", "0x41", "0xd4f")
    assert len({key(m1), key(m4), key(graviton3), key(graviton4), key(graviton3, graviton4)}) == 5
    assert key(m1) == key(m1, m1)


@in_new_process
def test_an_entry_of_an_earlier_kind_of_build_is_not_used(tmp_path):
    store = turn_on(tmp_path)
    with mock.patch.object(_session, "_BUILD_VERSION", 1):
        load(dense())
    [old] = entries(store)
    session = check_shared(store, dense())
    assert (len(entries(store)), mapped_bytes(old)) == (2, 0), session


def _flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) * 3 // 4] ^= 1
    overwrite(path, content)


def _cut_short(path):
    path.chmod(0o600)
    os.truncate(path, path.stat().st_size // 2)


@in_new_process
def test_any_damaged_file_is_built_again(tmp_path):
    store, model = turn_on(tmp_path), saved(tmp_path, dense())
    settle()
    for damage in (_flip_a_bit, _cut_short, Path.unlink):
        for pattern in ("*/model.onnx", "*/weights-*", "*/entry.json", "digests/*"):
            check_shared(store, model)
            files = list(store.glob(f"v1/{pattern}"))
            assert files or pattern == "digests/*"
            for file in files:
                damage(file)
    check_shared(store, model)
    assert len(entries(store)) == 1


@in_new_process
def test_an_entry_under_anothers_name_is_built_again(tmp_path):
    store = turn_on(tmp_path)
    for seed in (0, 1):
        load(dense(seed))
    first, second = entries(store)
    shutil.rmtree(first)
    shutil.copytree(second, first)
    for seed in (0, 1):
        check_shared(store, dense(seed))


@in_new_process
def test_processes_and_threads_that_start_together_build_once(tmp_path):
    store, start, builds = turn_on(tmp_path), FORK.Barrier(6), FORK.Value("i")

    as_file(dense())

    def count():
        with builds.get_lock():
            builds.value += 1

    def start_loading(_):
        start.wait()
        return load(dense())

    def work():
        with ThreadPoolExecutor(2) as threads:
            sessions = list(threads.map(start_loading, range(2)))
        assert mapped_bytes(store) >= len(sessions) * len(dense()) * 0.9

    with during_builds(count):
        workers = [FORK.Process(target=work) for _ in range(3)]
        for worker in workers:
            worker.start()
    for worker in workers:
        worker.join()
    assert ([worker.exitcode for worker in workers], builds.value) == ([0, 0, 0], 1)


@contextmanager
def builder_that_is_held_up(first=lambda: None):
    arrived = FORK.Event()

    def wait_for_ever():
        first()
        arrived.set()
        signal.pause()

    with during_builds(wait_for_ever, step="_open"):
        builder = FORK.Process(target=load, args=[dense()])
        builder.start()
    try:
        assert arrived.wait(60)
        yield builder
    finally:
        builder.kill()


@in_new_process
def test_a_killed_builder_is_replaced_even_if_it_forked(tmp_path):
    store, (waiting, release) = turn_on(tmp_path), os.pipe()

    def leave_a_child():
        if os.fork() == 0:
            os.close(release)
            os._exit(len(os.read(waiting, 1)))

    with builder_that_is_held_up(leave_a_child):
        assert list(store.glob("v1/*.draft"))
    check_shared(store, dense())
    assert not [*store.glob("v1/*.draft"), *store.glob("v1/*.lock")]


@in_new_process
def test_nobody_waits_long_for_a_builder_that_is_stuck_or_stopped(tmp_path):
    store = turn_on(tmp_path)
    with builder_that_is_held_up() as builder:
        with mock.patch.object(_store, "_SHORTEST_WAIT_SECONDS", 0.1):
            check_not_shared(store, "has been storing it", dense())
        check_shared(store, dense(1))
        assert list(store.glob("v1/*.draft")), "a living builder's draft was removed"
        os.kill(builder.pid, signal.SIGSTOP)
        check_not_shared(store, "has been stopped", dense())


def check_warns_once(store, reason):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for seed in (7, 8):
            check_not_shared(store, reason, dense(seed))
    assert [reason in str(each.message) for each in caught] == [True]


@in_new_process
def test_a_disk_that_is_full(tmp_path):
    store = turn_on(tmp_path)
    with mock.patch("shutil.disk_usage", return_value=mock.Mock(free=len(dense()))):
        check_warns_once(store, "too full")
    check_shared(store, dense(7))


@in_new_process
def test_writes_that_fail_part_way(tmp_path):
    store, model = turn_on(tmp_path), saved(tmp_path, dense())
    expected = bits(load_unshared(store, model))
    # While the model is copied, and while ONNX Runtime saves it.
    for most in (len(dense()) // 2, len(dense()) * 3 // 2):
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))
        assert bits(load(model)) == expected
        assert why_not_shared()
        assert sorted(path.name for path in store.glob("v1/*")) == ["digests", "unshared"]
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    check_shared(store, model)


@as_root
@in_new_process
def test_a_store_that_can_only_be_read_serves_what_it_has():
    with tempfile.TemporaryDirectory() as folder:
        store = turn_on(folder)
        check_shared(store, dense())
        as_file(dense(7)), as_file(dense(8))
        for path in (Path(folder), *Path(folder).rglob("*")):
            path.chmod(0o755)
        os.seteuid(NOBODY)
        try:
            check_shared(store, dense())
            check_warns_once(store, os.strerror(errno.EACCES))
        finally:
            os.seteuid(0)


@pytest.mark.parametrize("part", [".", "v1", "v1/digests", "v1/*/entry.json", "v1/*/weights-*"])
@in_new_process
def test_a_store_that_others_can_write_is_refused(tmp_path, part):
    os.umask(0)
    store = turn_on(tmp_path)
    load(dense(7)), load(dense(8))
    assert not [path for path in (store, *store.rglob("*")) if path.stat().st_mode & 0o077]
    for path in [store] if part == "." else store.glob(part):
        path.chmod(0o770)
    check_warns_once(store, "other users can write")


@as_root
@in_new_process
def test_another_users_store_is_refused(tmp_path):
    store = turn_on(tmp_path)
    store.mkdir(0o700)
    os.chown(store, NOBODY, NOBODY)
    check_warns_once(store, "belongs to another user")


@in_new_process
def test_a_file_in_place_of_the_store_is_no_error_even_if_warnings_are(tmp_path):
    store = turn_on(tmp_path)
    store.write_text("mine")
    warnings.simplefilter("error")
    check_not_shared(store, "Not a directory", dense())
    assert store.read_text() == "mine"


@in_new_process
def test_the_least_recently_used_entry_makes_room_and_its_sessions_go_on(tmp_path):
    store = turn_on(tmp_path)
    inferpool.configure(weights_limit=5 * len(dense()))  # an entry takes twice its model
    models = [saved(tmp_path, dense(seed), f"{seed}.onnx") for seed in range(3)]
    load(models[0])
    [first] = entries(store)
    evicted = load(models[1])
    [second] = set(entries(store)) - {first}
    settle()
    load(models[0]), load(models[2])
    assert (first.exists(), second.exists(), len(entries(store))) == (True, False, 2)
    assert bits(evicted) == bits(load_unshared(store, models[1]))
    inferpool.configure(weights_limit="64KiB")
    check_warns_once(store, "INFERPOOL_WEIGHTS_LIMIT")


@in_new_process
def test_an_entry_that_turns_out_too_large_is_built_once_until_the_limit_is_raised(tmp_path):
    store, builds = turn_on(tmp_path), []
    inferpool.configure(weights_limit=len(dense()) * 3 // 2)
    with during_builds(lambda: builds.append(1)):
        check_warns_once(store, "INFERPOOL_WEIGHTS_LIMIT")
        check_not_shared(store, "INFERPOOL_WEIGHTS_LIMIT", dense(7))
        assert len(builds) == 2  # of the two models that the check loads
        inferpool.configure(weights_limit="none")
        check_shared(store, dense(7))


@in_new_process
def test_a_store_on_a_tmpfs_is_filled_only_on_request(tmp_path):
    turn_on(tmp_path)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as store:
        inferpool.configure(share_weights=store)
        check_warns_once(store, "tmpfs")
        run_cli("weights", "build", as_file(dense(7)), "--store", store)
        check_shared(store, dense(7))


@in_new_process
def test_a_process_that_drops_what_it_stores_stops_storing(tmp_path):
    store, _policy.THROWAWAY_SECONDS = turn_on(tmp_path), 600
    for seed in range(8):
        load(dense(seed))
    assert "drops most models" in why_not_shared()
    assert len(entries(store)) == 5
    check_shared(store, dense(0))


@in_new_process
def test_folders_as_people_write_them(tmp_path):
    turn_on(tmp_path)
    os.environ |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": ""}
    for text, folder in (
        ("ON", ".cache/inferpool/weights"),
        (" '~/my störe/' ", "my störe"),
        ("relative", "relative"),
    ):
        os.chdir(tmp_path)
        inferpool.configure(share_weights=text, weights_limit="none")
        load(dense())
        assert len(entries(tmp_path / folder)) == 1
    inferpool.configure(share_weights="~nobody by this name/store")
    check_warns_once("~nobody by this name/store", "no such home")
    for wrong in ({"share_weights": "auto"}, {"weights_limit": "50%"}, {"weights_limit": 0}):
        with pytest.raises(inferpool.ConfigError):
            inferpool.configure(**wrong)
