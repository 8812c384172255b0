"""Replacing the memory of a module's storages with private mappings of one file in the store."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from blake3 import blake3

from inferpool._pool import default_pool
from inferpool._units import format_size
from inferpool.integrations import _notices
from inferpool.integrations._shims import load_shim
from inferpool.integrations.torch._loaded_storages import (
    Loaded,
    large_storages,
    loaded_storages,
    owns_its_memory,
)
from inferpool.integrations.torch._origins import mapped_files
from inferpool.integrations.weights import _policy
from inferpool.integrations.weights._digests import digest_of_file
from inferpool.integrations.weights._errors import NOT_ENCRYPTED, NotSharedError
from inferpool.integrations.weights._outcomes import attempt
from inferpool.integrations.weights._store import EntrySpec, Store

_WEIGHTS = "weights.bin"

_shim = load_shim("torch")
_shim.inferpool_torch_map_file.argtypes = (ctypes.c_int, ctypes.c_size_t)
_shim.inferpool_torch_map_file.restype = ctypes.c_void_p
_shim.inferpool_torch_offer_mapping.argtypes = (ctypes.c_void_p, ctypes.c_size_t)

# Modules of whose weights the user has been told.
_reported: WeakSet[object] = WeakSet()
# Memory that another thread took hold of just as it was replaced, by the storage that had it.
_still_read: WeakKeyDictionary[object, list[object]] = WeakKeyDictionary()


def share(
    folder: str, module: Any, state: Mapping[str, Any], missing: Iterable[str], veto: str | None
) -> None:
    """`veto` is a reason to share nothing more in this process."""

    def share_module(store: Store) -> None:
        _reported.update(module.modules())
        if not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
            raise NotSharedError(f"PyTorch {torch.__version__} cannot replace a storage's memory")
        if veto:
            raise NotSharedError(veto)
        storages = loaded_storages(module, state, missing)
        if not storages:
            raise NotSharedError(_why_not(module, "they are small, or not in PyTorch's CPU memory"))
        if None in _files_behind(state.values()):
            raise NotSharedError(f"they were loaded from a buffer in memory, {NOT_ENCRYPTED}")
        for loaded in storages:
            _policy.note_overwritten(loaded.storage)
        # Before the hashing, which is a cost even if the store has these weights.
        _policy.require_few_throwaways()
        _share(store, _name_of(module), _replaceable(_name_of(module), storages))

    attempt(folder, _name_of(module), share_module)


def report_if_unseen(folder: str, module: Any) -> None:
    """Say what became of a model whose weights did not come through `load_state_dict`."""

    def decline(store: Store) -> None:
        raise NotSharedError(_why_not(module, "they did not pass through load_state_dict"))

    with suppress(Exception):  # a module that cannot be walked must still switch to evaluation
        if not any(part in _reported for part in module.modules()):
            _reported.update(module.modules())
            if next(large_storages(module.parameters()), None) is not None:
                attempt(folder, _name_of(module), decline)


def _name_of(module: Any) -> str:
    return f"{type(module).__module__}.{type(module).__qualname__}"


def _files_behind(values: Iterable[Any]) -> set[str | None]:
    """For the tensors whose memory is borrowed: the files that they map, or None for a buffer."""
    borrowed = [each.data_ptr() for each in large_storages(values) if not owns_its_memory(each)]
    return mapped_files(borrowed) if borrowed else set()


def _why_not(module: Any, otherwise: str) -> str:
    files = sorted(filter(None, _files_behind(module.parameters())))
    return f"they are mapped already from {files[0]}, which workers share" if files else otherwise


def _replaceable(name: str, storages: list[Loaded]) -> list[Loaded]:
    free = [loaded for loaded in storages if not loaded.is_held_elsewhere()]
    reason = "something else holds them too, such as a NumPy array or another state_dict()"
    if not free:
        raise NotSharedError(reason)
    if len(free) < len(storages):
        _notices.print_verbose_line(
            f"{len(storages) - len(free)} tensors of {name} are not shared: {reason}"
        )
    return free


def _share(store: Store, name: str, storages: Sequence[Loaded]) -> None:
    _policy.require_mappings(len(storages))
    writes = [loaded.writes() for loaded in storages]
    sizes = [loaded.storage.nbytes() for loaded in storages]
    hasher = blake3()
    for piece in _pieces(storages):
        hasher.update(piece)
    digest, total = hasher.hexdigest(), sum(sizes)
    build = partial(_write, storages, digest)
    source = f"{name} ({len(sizes)} tensors, {format_size(total)})"
    entry = store.obtain(EntrySpec(["torch", digest], "torch", source, total, total, build))
    replacements = _mapped_storages(entry / _WEIGHTS, sizes)
    for loaded, writes_before in zip(storages, writes, strict=True):
        other = replacements.pop(0)
        if loaded.writes() == writes_before and not loaded.is_held_elsewhere():
            loaded.storage._swap_data_ptr_(other)
            if loaded.is_held_elsewhere():
                _still_read.setdefault(loaded.storage, []).append(other)
        del other
    _policy.note_stored(loaded.storage for loaded in storages)
    # The point is to save this memory now, before the next worker needs it.
    default_pool().trim()


def _padding(size: int) -> int:
    return -size % mmap.PAGESIZE


def _pieces(storages: Sequence[Loaded]) -> Iterator[Any]:
    """The file's content. Not through NumPy, which would make the storages fixed in size."""
    for loaded in storages:
        size = loaded.storage.nbytes()
        yield memoryview((ctypes.c_ubyte * size).from_address(loaded.storage.data_ptr())).cast("B")
        yield bytes(_padding(size))


def _write(storages: Sequence[Loaded], digest: str, draft: Path) -> None:
    with (draft / _WEIGHTS).open("w+b") as file:
        file.writelines(_pieces(storages))
        file.seek(0)
        if digest_of_file(file) != digest:
            raise NotSharedError("they changed while they were being stored")


def _mapped_storages(path: Path, sizes: Sequence[int]) -> list[Any]:
    *offsets, total = accumulate((size + _padding(size) for size in sizes), initial=0)
    with path.open("rb") as file:
        start = _shim.inferpool_torch_map_file(file.fileno(), total)
    if not start:
        raise NotSharedError("this process cannot map any more files")
    # Each part is offered even after one has failed, since that is what unmaps it in the end.
    storages = [_storage_at(start + at, size) for at, size in zip(offsets, sizes, strict=True)]
    if any(storage is None for storage in storages):
        raise NotSharedError("this process cannot map any more tensors")
    return storages


def _storage_at(address: int, size: int) -> Any:
    _shim.inferpool_torch_offer_mapping(address, size)
    try:
        storage = torch.UntypedStorage(size, device="cpu")
    finally:
        _shim.inferpool_torch_end_offer()
    return storage if storage.data_ptr() == address else None
