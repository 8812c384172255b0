"""A model's files as the program gave them: their digests, and a copy that cannot change."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from blake3 import blake3

from inferpool.integrations.onnxruntime._protobuf import field, read_varint
from inferpool.integrations.weights import _policy
from inferpool.integrations.weights._digests import CHUNK_BYTES, digest_of_file, examine_cached
from inferpool.integrations.weights._errors import NOT_ENCRYPTED, NotSharedError

# A tensor names its file in this way wherever it is: in a subgraph, an attribute or a function.
# A name that the search misses is missing from the copy too, and then the build fails.
_LOCATION = re.compile(re.escape(field(1, "location") + b"\x12"))
_LONGEST_LOCATION_BYTES = 4200
_COPY = "inferpool-source.onnx"


def locations_in(data: bytes) -> set[str]:
    found = set()
    for match in _LOCATION.finditer(data):
        with suppress(IndexError):
            length, start = read_varint(data[match.end() : match.end() + 2], 0)
            if len(name := data[match.end() + start : match.end() + start + length]) == length:
                found.add(os.fsdecode(name))
    return found


def scan_model(file: BinaryIO) -> dict[str, Any]:
    hasher, locations, tail = blake3(), set(), b""
    while chunk := file.read(CHUNK_BYTES):
        hasher.update(chunk)
        locations |= locations_in(tail + chunk)
        tail = chunk[-_LONGEST_LOCATION_BYTES:]
    return {"digest": hasher.hexdigest(), "locations": sorted(locations)}


class Source:
    def __init__(self, model: str, digests: Path) -> None:
        if not os.path.isfile(model):  # noqa: PTH113
            raise NotSharedError("it is not a regular file")
        self._model, self._folder = Path(model), Path(model).parent
        with self._open(_COPY) as file:
            if file.read(8)[4:] == b"ORTM" or model.lower().endswith(".ort"):
                raise NotSharedError("it is in the .ort format")
            self.bytes = file.seek(0, os.SEEK_END)
            found = examine_cached(digests, file, scan_model)
        self.digests: dict[str, str] = {_COPY: found["digest"]}
        for location in found["locations"]:
            # An older runtime would follow it from the copy, and store data that is not in the key.
            if location.startswith("/") or ".." in Path(location).parts:
                raise NotSharedError(f"it names data outside its folder ({location})")
        for location in filter(self._is_data_file, found["locations"]):
            with self._open(location) as file:
                self.digests[location] = examine_cached(digests, file, digest_of_file)
                self.bytes += file.seek(0, os.SEEK_END)

    def copy_to(self, folder: Path) -> Path:
        """Only a copy is certain to be what the digests say for the whole of a build."""
        for name in self.digests:
            with self._open(name) as file:
                if not (_policy.is_on_a_disk(file.fileno()) or _policy.is_explicit_build):
                    raise NotSharedError(f"its file is not on a disk, {NOT_ENCRYPTED}")
        for name, digest in self.digests.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            hasher = blake3()
            with self._open(name) as original, (folder / name).open("wb") as copy:
                while chunk := original.read(CHUNK_BYTES):
                    hasher.update(chunk)
                    copy.write(chunk)
            if hasher.hexdigest() != digest:
                raise NotSharedError("it changed while it was being stored")
        return folder / _COPY

    def _open(self, name: str) -> BinaryIO:
        try:
            return (self._model if name == _COPY else self._folder / name).open("rb")
        except OSError as error:
            raise NotSharedError(f"{error.filename} cannot be read: {error.strerror}") from error

    def _is_data_file(self, location: str) -> bool:
        """ONNX Runtime refuses a file outside the model's folder, which a copy would hide."""
        path = self._folder / location
        if not os.path.isfile(path):  # noqa: PTH113
            return False
        # In Hugging Face's cache, the model and its data are both links into another folder.
        homes = [self._folder.resolve(), self._model.resolve().parent]
        return location != _COPY and any(map(path.resolve().is_relative_to, homes))
