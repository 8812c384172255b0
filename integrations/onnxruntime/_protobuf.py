"""Enough of protobuf's wire format that the hook needs no `onnx` package."""

from __future__ import annotations

from collections.abc import Iterator

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def message(fields: dict[int, int | str | bytes]) -> bytes:
    return b"".join(field(number, value) for number, value in fields.items())


def field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | _SIZED) + _varint(len(data)) + data


def fields(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each field's number, its value without the length, and its whole encoding."""
    end = 0
    while end < len(data):
        start = end
        tag, value = read_varint(data, start)
        if tag & 7 == _VARINT:
            end = read_varint(data, value)[1]
        elif tag & 7 == _SIZED:
            length, value = read_varint(data, value)
            end = value + length
        else:
            end = value + _FIXED_BYTES[tag & 7]
        yield tag >> 3, data[value:end], data[start:end]


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = shift = 0
    while data[at] & 0x80:
        number |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return number | data[at] << shift, at + 1


def _varint(number: int) -> bytes:
    rest = number >> 7
    return bytes([number & 0x7F | 0x80]) + _varint(rest) if rest else bytes([number])
