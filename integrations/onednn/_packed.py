"""Weights that are stored in the layout which a oneDNN kernel reads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

from inferpool._tensor import Tensor
from inferpool.integrations.onednn._job import Descriptor
from inferpool.integrations.onednn._layouts import Layout, Shape


@dataclass(frozen=True, eq=False)
class Packing:
    """How packed weights lie in memory. Layers that are packed alike share one, and so a plan."""

    dtype: str
    shape: Shape
    groups: int
    layout: Layout  # of the values
    descriptor: Descriptor  # of all bytes: an 8-bit kernel may want sums after the values
    nbytes: int
    owner: object  # of the descriptor


class PackedBytes:
    """Packed weights as the shim reads an array. It tells arrays apart by their `dtype` object."""

    def __init__(self, storage: Tensor, packing: Packing) -> None:
        self.address, self.dtype = storage.address, packing
        self._pin = storage._pin()

    @property
    def __array_struct__(self) -> object:
        return self._pin.__array_struct__


class PackedWeights:
    """What `pack` returns. Its memory goes back to the pool with its last reference."""

    def __init__(self, storage: Tensor, packing: Packing) -> None:
        self._bytes = PackedBytes(storage, packing)

    @property
    def shape(self) -> Shape:
        """That of the weights before they were packed."""
        return self._bytes.dtype.shape

    @property
    def nbytes(self) -> int:
        return self._bytes.dtype.nbytes

    def __repr__(self) -> str:
        packing = self._bytes.dtype
        return f"<PackedWeights {packing.shape} {packing.dtype} in {packing.layout.name}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("packed weights cannot be pickled or copied: pack the plain ones again")
