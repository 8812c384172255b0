"""Replacing the memory of a module's storages with private mappings of one file in the store."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from blake3 import blake3

from inferpool._pool import default_pool
from inferpool._units import format_size
from inferpool.integrations import _notices
from inferpool.integrations._shims import load_shim
from inferpool.integrations.torch._loaded_storages import Loaded, loaded_storages
from inferpool.integrations.weights._attempts import attempt
from inferpool.integrations.weights._errors import NotSharedError
from inferpool.integrations.weights._memory import digest_of_file
from inferpool.integrations.weights._store import Recipe, Store

_WEIGHTS = "weights.bin"
# Enough for a base model, a fine-tuning and an update. More is a loop that would flood the store.
_MOST_LOADS = 3

_shim = load_shim("torch")
_shim.inferpool_torch_map_file.argtypes = (ctypes.c_int, ctypes.c_size_t)
_shim.inferpool_torch_map_file.restype = ctypes.c_void_p
_shim.inferpool_torch_offer_mapping.argtypes = (ctypes.c_void_p, ctypes.c_size_t)

_loads: WeakKeyDictionary[object, int] = WeakKeyDictionary()
# Memory that another thread took hold of just as it was replaced, by the storage that had it.
_still_read: WeakKeyDictionary[object, list[object]] = WeakKeyDictionary()


def share(
    folder: str, module: Any, state: Mapping[str, Any], missing: Iterable[str], has_trained: bool
) -> None:
    def share_module(store: Store) -> None:
        if not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
            raise NotSharedError(f"PyTorch {torch.__version__} cannot replace a storage's memory")
        if has_trained:
            raise NotSharedError("this process trains, so they are likely to change")
        _share(store, name, _replaceable(name, loaded_storages(module, state, missing)))

    name = f"{type(module).__module__}.{type(module).__qualname__}"
    attempt(folder, name, share_module)


def _replaceable(name: str, storages: list[Loaded]) -> list[Loaded]:
    if not storages:
        raise NotSharedError("they are small, mapped already, or not in PyTorch's CPU memory")
    for loaded in storages:
        _loads[loaded.storage] = _loads.get(loaded.storage, 0) + 1
    storages = [loaded for loaded in storages if _loads[loaded.storage] <= _MOST_LOADS]
    if not storages:
        raise NotSharedError(f"it has been loaded more than {_MOST_LOADS} times")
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
    writes = [loaded.writes() for loaded in storages]
    sizes = [loaded.storage.nbytes() for loaded in storages]
    hasher = blake3()
    for piece in _pieces(storages):
        hasher.update(piece)
    digest, total = hasher.hexdigest(), sum(sizes)
    build = partial(_write, storages, digest)
    source = f"{name} ({len(sizes)} tensors, {format_size(total)})"
    entry = store.obtain(Recipe(["torch", digest], "torch", source, total, total, build))
    replacements = _mapped_storages(entry / _WEIGHTS, sizes)
    for loaded, writes_before in zip(storages, writes, strict=True):
        other = replacements.pop(0)
        if loaded.writes() == writes_before and not loaded.is_held_elsewhere():
            loaded.storage._swap_data_ptr_(other)
            if loaded.is_held_elsewhere():
                _still_read.setdefault(loaded.storage, []).append(other)
        del other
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
