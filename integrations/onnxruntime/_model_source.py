"""A model as the program gave it: the digests of its files, and a copy that cannot change."""

from __future__ import annotations

import io
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from blake3 import blake3

from inferpool.integrations.onnxruntime._protobuf import field, read_varint
from inferpool.integrations.weights._errors import NotSharedError
from inferpool.integrations.weights._memory import CHUNK_BYTES, digest_of_file, recall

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


def survey(file: BinaryIO) -> dict[str, Any]:
    hasher, locations, tail = blake3(), set(), b""
    while chunk := file.read(CHUNK_BYTES):
        hasher.update(chunk)
        locations |= locations_in(tail + chunk)
        tail = chunk[-_LONGEST_LOCATION_BYTES:]
    return {"digest": hasher.hexdigest(), "locations": sorted(locations)}


class Source:
    def __init__(self, model: str | bytes, data_folder: str | None, digests: Path) -> None:
        self._model = model
        if isinstance(model, str) and data_folder is not None:
            raise NotSharedError("it has both a path and a folder for its external data")
        if isinstance(model, str) and not os.path.isfile(model):  # noqa: PTH113
            raise NotSharedError("it is not a regular file")
        self._folder = Path(model).parent if isinstance(model, str) else Path(data_folder or ".")
        with self._open(_COPY) as file:
            is_named_ort = isinstance(model, str) and model.lower().endswith(".ort")
            if file.read(8)[4:] == b"ORTM" or is_named_ort:
                raise NotSharedError("it is in the .ort format")
            self.bytes = file.seek(0, os.SEEK_END)
            file.seek(0)
            found = recall(digests, file, survey) if isinstance(model, str) else survey(file)
        self.digests: dict[str, str] = {_COPY: found["digest"]}
        for location in found["locations"]:
            # An older runtime would follow it from the copy, and store data that is not in the key.
            if location.startswith("/") or ".." in Path(location).parts:
                raise NotSharedError(f"it names data outside its folder ({location})")
        for location in filter(self._is_data_file, found["locations"]):
            with self._open(location) as file:
                self.digests[location] = recall(digests, file, digest_of_file)
                self.bytes += file.seek(0, os.SEEK_END)

    def copy_to(self, folder: Path) -> Path:
        """Only a copy is certain to be what the digests say for the whole of a build."""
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
        source = self._model if name == _COPY else str(self._folder / name)
        try:
            return io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")
        except OSError as error:
            raise NotSharedError(f"{error.filename} cannot be read: {error.strerror}") from error

    def _is_data_file(self, location: str) -> bool:
        """ONNX Runtime refuses a file outside the model's folder, which a copy would hide."""
        path = self._folder / location
        if not os.path.isfile(path):  # noqa: PTH113
            return False
        homes = [self._folder.resolve()]
        if isinstance(self._model, str):  # in Hugging Face's cache, both are links to one folder
            homes.append(Path(self._model).resolve().parent)
        return location != _COPY and any(map(path.resolve().is_relative_to, homes))
