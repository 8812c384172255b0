"""The fixed-size records that follow a profile's header. See docs/profile-reference.md."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from inferpool.profiler._header import LAYOUT

Ints = NDArray[np.int64]
Records = NDArray[Any]

RECORD = np.dtype([("head", "<u4"), ("label", "<u4"), ("time", "<i8"), ("a", "<i8"), ("b", "<i8")])
TEXT_PIECE_BYTES = 24
MAX_TEXT_BYTES = 1008
# More than any address space holds. The cap keeps sums of a damaged file's sizes from overflowing.
MAX_BYTES = 1 << 48
CHUNK_RECORDS = 1 << 18


class Kind(IntEnum):
    ALLOCATE = 1
    FREE = 2
    REFUSE = 3
    SAMPLE = 4
    BOUNDS = 5
    MARK_BEGIN = 6
    MARK_END = 7
    TEXT = 8
    SITE = 9
    TAG = 10
    SETTING = 11
    IMPORT = 12
    WAIT = 13
    SURVEY = 14
    EXIT = 15
    SEGMENT = 16
    ROOM = 17
    SPILL = 18


def kinds_of(records: Records) -> NDArray[np.uint8]:
    kinds: NDArray[np.uint8] = records["head"].astype(np.uint8)
    return kinds


class RecordStream:
    """The valid records of a file, a chunk at a time."""

    def __init__(self, file: BinaryIO, chunk_records: int = CHUNK_RECORDS) -> None:
        self._file = file
        self._chunk_bytes = chunk_records * RECORD.itemsize
        self.count = 0
        self.last_time = 0
        self.damaged = False
        self.has_gap = False  # zeros before later records: damage, unless still recording

    def __iter__(self) -> Iterator[tuple[int, Records]]:
        """Each chunk with the number of its first record."""
        self._file.seek(LAYOUT.size)
        while data := self._file.read(self._chunk_bytes):
            chunk = np.frombuffer(data, RECORD, len(data) // RECORD.itemsize)
            valid = self._valid_prefix(chunk)
            yield self.count, chunk[:valid]
            self.count += valid
            if valid * RECORD.itemsize < self._chunk_bytes:
                # Zeros mark the part of the file that the recorder had not yet written.
                self.damaged = valid < len(chunk) and bool(chunk["head"][valid])
                if valid < len(chunk) and not self.damaged:
                    self.has_gap = bool(chunk["head"][valid:].any()) or not self._is_rest_blank()
                return

    def _is_rest_blank(self) -> bool:
        return not any(data.strip(b"\0") for data in iter(lambda: self._file.read(1 << 20), b""))

    def _valid_prefix(self, chunk: Records) -> int:
        kinds = kinds_of(chunk)
        timed = kinds != Kind.TEXT
        clock = np.maximum.accumulate(np.where(timed, chunk["time"], 0).clip(self.last_time))
        bad = (kinds == 0) | (kinds > max(Kind)) | (timed & (chunk["time"] < clock))
        bad |= timed & (kinds != Kind.REFUSE) & ((chunk["b"] < 0) | (chunk["b"] >= MAX_BYTES))
        bad |= (kinds == Kind.SAMPLE) & ((chunk["a"] < 0) | (chunk["a"] >= MAX_BYTES))
        valid = int(bad.argmax()) if bad.any() else len(chunk)
        if valid:
            self.last_time = int(clock[valid - 1])
        return valid


def read_text(file: BinaryIO, record: int, length: int) -> str:
    """The text of `length` bytes whose pieces come just before record number `record`."""
    length = min(length, MAX_TEXT_BYTES)
    count = min(-(-length // TEXT_PIECE_BYTES), record)
    file.seek(LAYOUT.size + (record - count) * RECORD.itemsize)
    data = file.read(count * RECORD.itemsize)
    ends = range(RECORD.itemsize, len(data) + 1, RECORD.itemsize)
    raw = b"".join(data[end - TEXT_PIECE_BYTES : end] for end in ends)
    return raw[:length].decode(errors="replace")
