"""The allocators and settings that are compared, and the environment that each one runs in.

A new contender is one item of `_ALL`. A new library also needs a `Peer` in peers.py.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from inferpool._errors import ConfigError
from inferpool._settings import Settings
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.peers import JEMALLOC, MIMALLOC, TCMALLOC, Peer
from inferpool.bench._suite.results import BASELINE, Entry
from inferpool.integrations._preload import preload_variables


@dataclass(frozen=True)
class Contender:
    name: str
    description: str
    variables: Mapping[str, str] = field(default_factory=dict)  # an empty one is unset
    pooled: bool = False
    malloc: bool = False  # the pool's own library is preloaded
    shares_weights: bool = False  # from a store that an unmeasured run has filled
    peer: Peer | None = None
    only_for: str | None = None  # a runtime
    arena: str = "on"  # ONNX Runtime's: "on", "off", "shrink" or "shared"
    only_if_named: bool = False  # or with "all"


def _preloaded(name: str, description: str, peer: Peer, **variables: str) -> Contender:
    # With its arena on, ONNX Runtime would keep the tensors from the peer.
    return Contender(name, description, variables, peer=peer, arena="off")


def _arena(arena: str, description: str) -> Contender:
    return Contender(f"arena-{arena}", description, only_for="onnxruntime", arena=arena)


def _pool_with(name: str, description: str, **variables: str) -> Contender:
    return Contender(name, description, variables, pooled=True, only_if_named=True)


def pool_in_service(
    name: str, description: str, *, only_if_named: bool = False, **variables: str
) -> Contender:
    """The pool in several workers, with no limit or group but those given here."""
    unset = {f"INFERPOOL_{name}": "" for name in ("MEMORY", "LIMIT", "SHARED_LIMIT", "GROUP")}
    return Contender(name, description, unset | variables, pooled=True, only_if_named=only_if_named)


_ALL = (
    Contender(BASELINE, "the runtime as it comes"),
    Contender("pool", "inferpool, with your INFERPOOL_* settings", pooled=True),
    Contender("pool-malloc", "inferpool with --malloc", pooled=True, malloc=True),
    Contender(
        "inferpool-shared",
        "inferpool with --share-weights, on a warm store",
        pooled=True,
        shares_weights=True,
        only_if_named=True,
    ),
    _pool_with("pool-limit", "inferpool with --limit 80MiB", INFERPOOL_LIMIT="80MiB"),
    _pool_with("pool-split", "inferpool with --split 64MiB", INFERPOOL_SPLIT="64MiB"),
    _pool_with("pool-no-huge", "inferpool without huge pages", INFERPOOL_HUGE_PAGES="off"),
    _pool_with("pool-no-moves", "inferpool without page moves", INFERPOOL_MOVE_PAGES="off"),
    _arena("off", "ONNX Runtime with its arena off"),
    _arena("shrink", "ONNX Runtime shrinking its arena after each run"),
    _arena("shared", "ONNX Runtime with one arena for all sessions"),
    Contender(
        "torch-thp",
        "PyTorch asking for huge pages",
        {"THP_MEM_ALLOC_ENABLE": "1"},
        only_for="torch",
    ),
    Contender(
        "glibc-mmap",
        "glibc unmapping each freed block of 64 KiB or more",
        {"MALLOC_MMAP_THRESHOLD_": "65536"},
        arena="off",
    ),
    _preloaded("tcmalloc", "tcmalloc, preloaded", TCMALLOC),
    _preloaded("mimalloc", "mimalloc, preloaded", MIMALLOC),
    _preloaded("jemalloc", "jemalloc, preloaded", JEMALLOC),
    _preloaded(
        "jemalloc-amd",
        "jemalloc as AMD tunes it: nothing is given back",
        JEMALLOC,
        MALLOC_CONF="oversize_threshold:1,background_thread:true,metadata_thp:auto,"
        "dirty_decay_ms:-1,muzzy_decay_ms:-1",
    ),
    _preloaded(
        "jemalloc-thp",
        "jemalloc with huge pages, giving memory back after 2 s",
        JEMALLOC,
        MALLOC_CONF="background_thread:true,thp:always,dirty_decay_ms:2000,muzzy_decay_ms:0",
    ),
)
CONTENDERS = {contender.name: contender for contender in _ALL}

# Keeps the benchmark's workers out of the group of the user's other processes.
OWN_GROUP = f"bench-{os.getpid()}"

_POOL_SETTINGS = {f"INFERPOOL_{name.upper()}" for name in Settings.__annotations__}
_ALLOCATOR_VARIABLE = re.compile(
    r"(JE_|MI|TC)?MALLOC_\w+|PYTHONMALLOC|THP_MEM_ALLOC_ENABLE|NUMPY_MADVISE_HUGEPAGE"
    r"|TF_CPU_ALLOCATOR_USE_BFC|INFERPOOL_ENABLE"
)


def choose(names: Sequence[str], among: Sequence[Contender] = _ALL) -> list[Contender]:
    """No names stand for the usual contenders. The first is the baseline, and is always chosen."""
    known = [contender.name for contender in among]
    for name in names:
        if name not in (*known, "all"):
            raise BenchError(f"no contender is called {name!r}: choose from {', '.join(known)}")
    if not names:
        return [contender for contender in among if not contender.only_if_named]
    return [each for each in among if "all" in names or each.name in (known[0], *names)]


def make_entry(contender: Contender, enable: str, peer_folders: Sequence[Path]) -> Entry:
    """The contender's entry in the results, with the environment variables that it runs under."""
    entry = Entry(name=contender.name)
    if contender.pooled:
        entry.environment["INFERPOOL_ENABLE"] = enable
        entry.environment |= {k: v for k, v in os.environ.items() if k in _POOL_SETTINGS and v}
    if contender.malloc:
        try:
            entry.environment |= preload_variables({})
        except ConfigError as error:
            entry.missing = str(error).removeprefix("inferpool: ")
    if contender.peer:
        if library := contender.peer.find(peer_folders):
            entry.environment["LD_PRELOAD"] = str(library)
        else:
            entry.missing = contender.peer.how_to_get
    entry.environment = {k: v for k, v in {**entry.environment, **contender.variables}.items() if v}
    return entry


def environment_with(variables: Mapping[str, str]) -> dict[str, str]:
    """This process's environment, with no allocator or tuning but that of `variables`."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in _POOL_SETTINGS and not _ALLOCATOR_VARIABLE.fullmatch(name)
    }
    environment |= variables
    # These two variables are lists. Keep the items that are not about malloc.
    for name, separator in (("LD_PRELOAD", "[: ]"), ("GLIBC_TUNABLES", ":")):
        inherited = re.split(separator, os.environ.get(name, ""))
        kept = [item for item in inherited if "malloc" not in Path(item).name]
        environment[name] = ":".join(filter(None, [variables.get(name), *kept]))
        if not environment[name]:
            del environment[name]
    return environment
