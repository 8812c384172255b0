"""Protobuf messages that are read from a file in place, so that weights are never loaded."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import BinaryIO

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_FIXED_TYPES = {width: wire_type for wire_type, width in _FIXED_BYTES.items()}
_LONGEST_HEAD_BYTES = 20  # a tag and a length
# These bound the time and memory that any file can take. BERT has 20,000 fields.
_MOST_FIELDS = 400_000
_MOST_BYTES = 16 << 20


class UnreadableError(Exception):
    """The model cannot be analyzed. The message says why."""


def damaged() -> UnreadableError:
    return UnreadableError("the file is damaged, or is not an ONNX model")


class Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._fields_left, self._bytes_left = _MOST_FIELDS, _MOST_BYTES

    def root(self) -> Message:
        return Message(self, [range(self._file.seek(0, os.SEEK_END))])

    def spend(self, fields: int, size: int = 0) -> None:
        self._fields_left -= fields
        self._bytes_left -= size
        if self._fields_left < 0 or self._bytes_left < 0:
            raise UnreadableError("its graph is too large to analyze")

    def read(self, span: range) -> bytes:
        self.spend(0, len(span))
        self._file.seek(span.start)
        return self._file.read(len(span))

    def field(self, at: int) -> tuple[int, int | range, int]:
        """The tag of the field at this offset, its integer or its bytes' span, and its end."""
        self.spend(1)
        self._file.seek(at)
        head = self._file.read(_LONGEST_HEAD_BYTES)
        tag, used = _varint(head, 0)
        if not 8 <= tag < 2**32:  # protobuf would drop the upper bits
            raise damaged()
        if tag & 7 in _FIXED_BYTES:
            size = _FIXED_BYTES[tag & 7]
        elif tag & 7 in (_VARINT, _SIZED):
            size, used = _varint(head, used)
        else:
            raise damaged()
        if tag & 7 == _VARINT:
            return tag, size, at + used
        if size < 0:
            raise damaged()
        return tag, range(at + used, at + used + size), at + used + size


class Message:
    """As in protobuf, the last of a repeated scalar counts, and repeated messages are merged."""

    def __init__(self, reader: Reader, spans: Iterable[range]) -> None:
        self._reader = reader
        self._integers: dict[int, list[int]] = {}
        self._spans: dict[int, list[range]] = {}
        self._wire_types: dict[int, int] = {}
        for span in spans:
            at = span.start
            while at < span.stop:
                tag, value, at = reader.field(at)
                number, wire_type = divmod(tag, 8)
                if at > span.stop or self._wire_types.setdefault(number, wire_type) != wire_type:
                    raise damaged()
                if isinstance(value, int):
                    self._integers.setdefault(number, []).append(value)
                else:
                    self._spans.setdefault(number, []).append(value)

    def has(self, number: int) -> bool:
        return number in self._wire_types

    def _spans_of(self, number: int, wire_type: int = _SIZED) -> list[range]:
        """Protobuf skips a field of the wrong wire type, so the runtime would not see it."""
        if self._wire_types.get(number, wire_type) != wire_type:
            raise damaged()
        return self._spans.get(number, [])

    def child(self, number: int) -> Message:
        return Message(self._reader, self._spans_of(number))

    def children(self, number: int) -> Iterable[Message]:
        return (Message(self._reader, [span]) for span in self._spans_of(number))

    def chunks(self, number: int) -> list[bytes]:
        return [self._reader.read(span) for span in self._spans_of(number)]

    def fixed(self, number: int, width: int, may_be_packed: bool = False) -> bytes:
        """The bytes of numbers that each take `width` of them."""
        is_packed = may_be_packed and self._wire_types.get(number) == _SIZED
        spans = self._spans_of(number, _SIZED if is_packed else _FIXED_TYPES[width])
        return b"".join(map(self._reader.read, spans))

    def texts(self, number: int) -> list[str]:
        return [chunk.decode(errors="surrogateescape") for chunk in self.chunks(number)]

    def text(self, number: int) -> str:
        return ["", *self.texts(number)][-1]

    def integer(self, number: int) -> int:
        return self._integers.get(number, [0])[-1]

    def integers(self, number: int) -> list[int]:
        if number in self._integers:
            return self._integers[number]
        found = []
        for chunk in self.chunks(number):
            self._reader.spend(len(chunk))
            at = 0
            while at < len(chunk):
                value, at = _varint(chunk, at)
                found.append(value)
        return found


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A signed number of 64 bits, and where it ends."""
    number = shift = 0
    for byte in data[at : at + 10]:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return (number + 2**63) % 2**64 - 2**63, at + shift // 7
    raise damaged()
