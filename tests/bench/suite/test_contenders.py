import pytest

from inferpool.bench._suite.contenders import CONTENDERS, choose, environment_with, make_entry
from inferpool.bench._suite.peers import Peer
from support.bench import build_library

FOREIGN = {
    "MALLOC_CONF": "thp:never",
    "MALLOC_ARENA_MAX": "1",
    "MIMALLOC_PURGE_DELAY": "0",
    "TCMALLOC_RELEASE_RATE": "9",
    "THP_MEM_ALLOC_ENABLE": "1",
    "INFERPOOL_ENABLE": "torch",
}


def environment_of(name, folders=()):
    return environment_with(make_entry(CONTENDERS[name], "numpy", folders).environment)


@pytest.fixture
def tuned_shell(monkeypatch):
    lists = {
        "LD_PRELOAD": "/opt/libjemalloc.so.2 /opt/libother.so",
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.pthread.rseq=0",
    }
    own = {"INFERPOOL_LIMIT": "2GiB", "INFERPOOL_HUGE_PAGES": "on", "INFERPOOL_PORT": "80"}
    for name, value in (FOREIGN | lists | own).items():
        monkeypatch.setenv(name, value)


def test_the_default_runs_untuned(tuned_shell):
    environment = environment_of("default")
    assert not environment.keys() & {*FOREIGN, "INFERPOOL_LIMIT"}
    assert environment["LD_PRELOAD"] == "/opt/libother.so"
    assert environment["GLIBC_TUNABLES"] == "glibc.pthread.rseq=0"
    assert environment["INFERPOOL_PORT"] == "80"


def test_settings_reach_the_pool_and_a_variant_overrides_its_own(tuned_shell):
    assert make_entry(CONTENDERS["pool-no-huge"], "numpy", ()).environment == {
        "INFERPOOL_ENABLE": "numpy",
        "INFERPOOL_LIMIT": "2GiB",
        "INFERPOOL_HUGE_PAGES": "off",
    }
    assert environment_of("pool")["INFERPOOL_HUGE_PAGES"] == "on"


def test_a_peer_is_preloaded_first_with_only_its_own_tuning(tuned_shell, tmp_path):
    (tmp_path / "libjemalloc.so.2").touch()
    environment = environment_of("jemalloc", [tmp_path])
    assert environment["LD_PRELOAD"] == f"{tmp_path}/libjemalloc.so.2:/opt/libother.so"
    assert "MALLOC_CONF" not in environment
    assert "dirty_decay_ms:-1" in environment_of("jemalloc-amd", [tmp_path])["MALLOC_CONF"]


def test_a_peer_is_found_in_a_conda_prefix_or_a_named_folder(monkeypatch, tmp_path):
    peer = Peer("rare", ("librare.so*",), "librare1", "rare", str, id)
    assert peer.find() is None
    assert "apt install librare1" in peer.how_to_get

    (tmp_path / "lib").mkdir()
    library = tmp_path / "lib/librare.so.1.2"
    library.touch()
    (tmp_path / "lib/librare.so.9").symlink_to(library)
    assert peer.find([tmp_path]) == peer.find([tmp_path / "lib"]) == library
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path))
    assert peer.find() == library


def test_a_build_that_leaves_malloc_to_libc_is_passed_over(tmp_path):
    peer = Peer("rare", ("librare.so*",), "librare1", None, str, id)
    own_api = "void *malloc(unsigned long); void *rare_malloc(int size) { return malloc(size); }"
    build_library(tmp_path / "librare.so.2", own_api)
    assert peer.find([tmp_path]) is None
    assert "replaces malloc: `apt install librare1`, or give" in peer.how_to_get
    build_library(tmp_path / "librare.so.1")
    assert peer.find([tmp_path]) == tmp_path / "librare.so.1"


def test_the_default_always_takes_part():
    assert [contender.name for contender in choose(["jemalloc"])] == ["default", "jemalloc"]
    assert CONTENDERS["pool-no-moves"] not in choose([])
    assert choose(["all"]) == list(CONTENDERS.values())
