"""Pools, and the default one that the runtime hooks share."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from inferpool._core_settings import inherited
from inferpool._errors import ConfigError
from inferpool._ffi import ffi, lib
from inferpool._native import check_status
from inferpool._new_tensor import new_registry, new_tensor
from inferpool._settings import Settings, Size, as_c_pairs, for_another_process
from inferpool._stats import Stats, read_stats
from inferpool._workers import pass_to_workers

if TYPE_CHECKING:
    from numpy.typing import DTypeLike
    from typing_extensions import Unpack

    from inferpool._tensor import Shape, Tensor


class Pool:
    """A memory pool. Arguments override the INFERPOOL_* variables of the same names."""

    __module__ = "inferpool"

    def __init__(self, **settings: Unpack[Settings]) -> None:
        created = ffi.new("inferpool_pool **")
        with as_c_pairs(settings) as pairs:
            check_status(lib.inferpool_create(pairs, created))
        self._adopt(ffi.gc(created[0], lib.inferpool_release))

    def _adopt(self, handle: Any) -> None:
        self._handle = handle
        self._address = int(ffi.cast("uintptr_t", handle))
        self._registry = new_registry(handle)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Pool belongs to its process and cannot be copied or pickled")

    def empty(
        self,
        shape: Shape,
        dtype: DTypeLike = "float32",
        *,
        capacity: Size | None = None,
        consumers: int | None = None,
        name: str | None = None,
    ) -> Tensor:
        """A tensor whose contents are whatever the memory held.

        `capacity` is the least that it can hold without growing; by default the `oversize`
        setting decides. With `consumers`, that many calls of `consumed()` release it.
        """
        return new_tensor(self, shape, dtype, capacity, consumers, name, False)

    def zeros(
        self,
        shape: Shape,
        dtype: DTypeLike = "float32",
        *,
        capacity: Size | None = None,
        consumers: int | None = None,
        name: str | None = None,
    ) -> Tensor:
        """As `empty`, with every byte of the shape zero."""
        return new_tensor(self, shape, dtype, capacity, consumers, name, True)

    def tensors(self) -> list[Tensor]:
        """The pool's tensors that are referred to and not released, oldest first."""
        return self._registry.tensors()

    def stats(self) -> Stats:
        """The pool's counters now."""
        return read_stats(self._handle)

    def reset_peak(self) -> None:
        """Start both peaks again from the present values."""
        lib.inferpool_reset_peak(self._handle)

    def trim(self) -> int:
        """Give the cache back to the kernel now, and return how many bytes that was."""
        return int(lib.inferpool_trim(self._handle))

    def check(self) -> None:
        """Verify the pool's bookkeeping; raise RuntimeError on the first fault."""
        check_status(lib.inferpool_check(self._handle))


# Filled by setdefault rather than under a lock, which a fork could leave held.
_default: dict[str, Pool] = {}
# All that `configure` has been given, here or in the process whose worker this is.
_configured: dict[str, str] = {}
# Called after each change of the default pool's settings.
on_configure: list[Callable[[], None]] = []


def default_pool() -> Pool:
    """The pool that the runtime hooks share, made from the variables on first use."""
    if not _default:
        if inherited:
            _apply({})
        shared = ffi.new("inferpool_pool **")
        check_status(lib.inferpool_default(shared))
        pool = Pool.__new__(Pool)
        pool._adopt(shared[0])
        _default.setdefault("pool", pool)
    return _default["pool"]


def configure(**settings: Unpack[Settings]) -> None:
    """Change the given settings of the default pool, all or none, at any time.

    Workers that multiprocessing starts afterwards get them too.
    """
    _apply(settings)
    default_pool()
    _remember(for_another_process(settings))


def _apply(settings: Mapping[str, object]) -> None:
    with as_c_pairs({**inherited, **settings}) as pairs:
        check_status(lib.inferpool_configure(ffi.NULL, pairs))
    inherited.clear()
    for listener in tuple(on_configure):
        listener()


def _remember(settings: Mapping[str, str]) -> None:
    _configured.update(settings)
    pass_to_workers(_inherit, _configured.copy, first=True)


def _inherit(settings: dict[str, str]) -> None:
    """A worker that never uses the pool must not pre-allocate or start a recording."""
    inherited.update(each for each in settings.items() if each not in _configured.items())
    _remember(settings)
    if _default and inherited:
        try:
            _apply({})
        except (ConfigError, MemoryError) as error:
            # A worker that dies as it starts is replaced by another, for ever.
            inherited.clear()
            print(f"{error}; this worker keeps its own settings", file=sys.stderr)


def stats() -> Stats:
    """The default pool's counters now."""
    return default_pool().stats()


def reset_peak() -> None:
    """Start the default pool's peaks again from the present values."""
    default_pool().reset_peak()


def trim() -> int:
    """Give the default pool's cache back to the kernel, and return how many bytes that was."""
    return default_pool().trim()
