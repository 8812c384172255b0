"""Which of a module's storages can be given other memory without anyone noticing."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from inferpool.integrations.weights._policy import SMALLEST_BYTES

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_LEADING_WORDS = 8


@dataclass
class Loaded:
    """A storage, and by their ids all the tensors on it that the module and the state dict hold."""

    storage: Any
    tensors: dict[int, Any] = field(default_factory=dict)

    def is_held_elsewhere(self) -> bool:
        """NumPy, DLPack and a running operation keep the address, along with a tensor."""
        if torch._C._storage_Use_Count(self.storage._cdata) != len(self.tensors) + 1:
            return True
        views = Counter(id(tensor._base) for tensor in self.tensors.values())
        return any(tensor._use_count() != 1 + views[key] for key, tensor in self.tensors.items())

    def writes(self) -> list[int]:
        return [tensor._version for tensor in self.tensors.values() if not tensor.is_inference()]


def loaded_storages(module: Any, state: Mapping[str, Any], missing: Iterable[str]) -> list[Loaded]:
    """The large ones that were just filled, and whose memory is torch's own."""
    found: dict[int, Loaded] = {}
    others, unfilled = list(state.values()), set(missing)
    for prefix, part in module.named_modules(remove_duplicate=False):
        others += vars(part).values()
        for name, tensor in (*part._parameters.items(), *part._buffers.items()):
            others.append(tensor)
            is_filled = f"{prefix}.{name}".removeprefix(".") not in unfilled
            if is_filled and name not in part._non_persistent_buffers_set and _is_plain(tensor):
                storage = tensor.untyped_storage()
                if storage.nbytes() >= SMALLEST_BYTES and owns_its_memory(storage):
                    found.setdefault(storage._cdata, Loaded(storage))
    for tensor in filter(_is_plain, others):
        if loaded := found.get(tensor.untyped_storage()._cdata):
            loaded.tensors |= {
                id(each): each for each in (tensor, tensor._base) if each is not None
            }
    return list(found.values())


def large_storages(values: Iterable[Any]) -> Iterator[Any]:
    storages = (tensor.untyped_storage() for tensor in filter(_is_plain, values))
    return (storage for storage in storages if storage.nbytes() >= SMALLEST_BYTES)


def _is_plain(value: Any) -> bool:
    return (
        type(value) in _PLAIN_TYPES
        and value.is_cpu
        and value.layout == torch.strided
        and not (value.is_quantized or value.is_nested)
        and torch._C._has_storage(value)
    )


def owns_its_memory(storage: Any) -> bool:
    """Not so if it is mapped, shared between processes, pinned, or borrowed as from NumPy.

    A storage holds its address and what to free. Only with the default allocator are they the same.
    """
    words = (ctypes.c_size_t * _LEADING_WORDS).from_address(storage._cdata)
    is_pinned = torch.cuda.is_initialized() and storage.is_pinned()
    return list(words).count(storage.data_ptr()) == 2 and not is_pinned
