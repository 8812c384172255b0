"""A profile in memory.

Its events are the allocations and frees. A moment is a position among them: moment n is the state
after n events. Times are nanoseconds since the recording began.
"""

from __future__ import annotations

import io
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from inferpool.profiler._columns import batches
from inferpool.profiler._header import Header
from inferpool.profiler._records import Ints, read_text

# The `died` of a block that the profile never frees.
NEVER = np.iinfo(np.int64).max

_Table = TypeVar("_Table", bound="Table")


@dataclass(frozen=True)
class Table:
    """Columns of equal length."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def where(self: _Table, rows: NDArray[Any] | slice) -> _Table:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class Blocks(Table):
    """In order of allocation. A block is live from moment `born` up to, not at, `died`."""

    born: Ints
    died: Ints
    size: Ints
    thread: NDArray[np.uint32]
    label: NDArray[np.uint32]  # tag and site, as in the file

    def live_at(self, moment: int) -> Blocks:
        return self.chosen(lambda some: (some.born <= moment) & (some.died > moment))

    def chosen(self, test: Callable[[Blocks], NDArray[np.bool_]]) -> Blocks:
        """The blocks that pass `test`, found a batch at a time to bound memory."""
        rows = [np.flatnonzero(test(self.where(part))) + part.start for part in batches(len(self))]
        return self.where(np.concatenate([np.empty(0, np.int64), *rows]))


@dataclass(frozen=True)
class Samples(Table):
    time: Ints
    moment: Ints
    resident: Ints  # the pool's resident bytes
    process: Ints  # RSS
    files: Ints  # the part of the RSS in files and shared memory; 0 in version 1
    proportional: Ints  # PSS, which adds up over processes; RSS where there is no breakdown
    private: Ints  # anonymous memory that no other process shares
    unwritten: Ints  # counted in `resident`, but never written and so not in the RSS

    @property
    def outside(self) -> Ints:
        return self.process - self.resident + self.unwritten


@dataclass(frozen=True)
class Breakdowns(Table):
    """What the process's memory was made of: rarer than samples, and absent from version 1.

    `pool` and the columns in OUTSIDE_PARTS add up to `process`. The others overlap them.
    """

    time: Ints
    moment: Ints
    process: Ints
    proportional: Ints
    private: Ints
    inherited: Ints  # anonymous memory still shared across a fork, the pool's included
    shared: Ints  # outside the pool: mapped files, and whatever another process maps too
    faulted: Ints  # a page for each of the process's page faults so far
    pool: Ints  # as the kernel counts it, so without pages that were never written
    libc_used: Ints
    libc_free: Ints
    python: Ints  # objects of up to 512 bytes; larger ones are in libc's heap
    mapped: Ints  # files that are not code, such as weights
    code: Ints
    stacks: Ints
    shared_memory: Ints  # /dev/shm and the like, which the kernel cannot drop
    other: Ints

    def rows_at(self, times: Ints | int) -> Ints:
        """The latest row at each time, or the first if none is that early. The table has rows."""
        return np.asarray(np.maximum(np.searchsorted(self.time, times, side="right") - 1, 0))


OUTSIDE_PARTS = {
    "libc_used": "libc's heap, in use",
    "libc_free": "libc's heap, free",
    "python": "Python's objects",
    "mapped": "mapped weights and other files",
    "code": "code",
    "stacks": "stacks",
    "shared_memory": "shared memory",
    "other": "other mappings",
}


@dataclass(frozen=True)
class History(Table):
    """A flight recording's digest of each second, which goes further back than its events."""

    time: Ints  # the end of the second
    least_live: Ints
    most_live: Ints
    resident: Ints  # the pool's highest in that second
    process: Ints  # the highest RSS in that second
    least_outside: Ints  # anonymous memory outside the pool
    allocated: Ints  # bytes, since the start
    imports: Ints  # modules, since the start


class Room(NamedTuple):
    """The tightest of the container's limits, or the machine's memory, and how much was used."""

    time: int
    limit: int
    used: int


@dataclass(frozen=True)
class Marks(Table):
    """In order of beginning. One that never ended lasts to the end of the profile."""

    begin_time: Ints
    end_time: Ints
    begin: Ints
    end: Ints
    finished: NDArray[np.bool_]
    thread: Ints
    depth: Ints
    record: Ints
    name_length: Ints


@dataclass(frozen=True)
class Refusals(Table):
    time: Ints
    moment: Ints
    size: Ints
    thread: Ints
    label: Ints


@dataclass(frozen=True)
class Waits(Table):
    """Requests that had to wait for room, ordered by when the wait ended."""

    end_time: Ints
    duration: Ints
    record: Ints
    name_length: Ints


class Site(NamedTuple):
    line: str
    is_mark: bool  # the line of the mark that the thread was in, not of the allocation itself
    library_line: str | None = None  # where it was in a library that `line` had called

    @classmethod
    def parse(cls, text: str, is_mark: bool) -> Site:
        line, _, library_line = text.partition("\n")
        return cls(line, is_mark, library_line.rpartition("-packages/")[2] or None)


@dataclass(frozen=True)
class Profile:
    """Moment n is the state after n events, so `time` and `live` start with the prior state."""

    path: Path
    header: Header
    ending: str
    duration: int
    time: Ints
    live: Ints
    blocks: Blocks
    samples: Samples
    breakdowns: Breakdowns
    marks: Marks
    refusals: Refusals
    waits: Waits
    import_times: Ints
    limits: list[tuple[int, int | None]]  # each change of the limit: its time and new value
    high_water: int  # the kernel's peak for the process, if it was reached while recording
    sites: dict[int, Site]
    tags: dict[int, str]
    settings: dict[str, str]
    history: History  # empty unless it is a flight recording, whose events begin at time[0]
    exit_time: int | None  # when Python began to shut down
    last_room: Room | None
    peak_spilled: int
    unrolled: bytes | None  # a flight recording's records in order; the file may have moved on

    @property
    def process_peak(self) -> int:
        sizes = self.samples.process, self.history.process
        return max(self.high_water, *(int(column.max(initial=0)) for column in sizes))

    def open(self) -> BinaryIO:
        """The file that the `record` columns index."""
        return self.path.open("rb") if self.unrolled is None else io.BytesIO(self.unrolled)

    def setting(self, name: str) -> int:
        text = self.settings.get(name, "")
        return int(text) if text.isascii() and text.isdigit() else 0

    def runtime_of(self, label: int) -> str:
        return self.tags.get(label & 0xFF, "untagged")

    def site_of(self, label: int) -> Site | None:
        return self.sites.get(label >> 8)

    def names_of(self, marks: Marks | Waits) -> list[str]:
        """Read on demand: a profile may hold millions."""
        with self.open() as file:
            places = zip(marks.record.tolist(), marks.name_length.tolist(), strict=True)
            return [read_text(file, record, length) for record, length in places]

    def name_of(self, marks: Marks, row: int) -> str:
        return self.names_of(marks.where(np.array([row])))[0]

    def peak_live_between(self, begin: Ints, end: Ints) -> Ints:
        """The most live bytes over each range of moments, both ends included."""
        edges, places = np.unique(np.concatenate([begin, end]), return_inverse=True)
        peaks = self.live[end]
        if not len(edges):
            return peaks
        # Ranges may overlap, so each is covered by two runs of 2^k of the gaps between edges.
        first, last = places[: len(begin)], places[len(begin) :]
        gaps = last - first
        runs, width = np.maximum.reduceat(self.live, edges), 1
        while width <= gaps.max():
            rows = (gaps >= width) & (gaps < 2 * width)
            covered = np.maximum(runs[first[rows]], runs[last[rows] - width])
            peaks[rows] = np.maximum(peaks[rows], covered)
            runs, width = np.maximum(runs[:-width], runs[width:]), 2 * width
        return peaks
