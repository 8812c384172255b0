"""Reading a profile as far as it goes."""

from __future__ import annotations

import io
from pathlib import Path
from typing import BinaryIO

import numpy as np

from inferpool.profiler._header import (
    ENDINGS,
    LAYOUT,
    Header,
    is_being_recorded,
    read_header,
)
from inferpool.profiler._model import Marks, Profile, Refusals, Room, Site, Waits
from inferpool.profiler._pairing import Pairing
from inferpool.profiler._records import (
    CHUNK_RECORDS,
    MAX_BYTES,
    RECORD,
    Kind,
    Records,
    RecordStream,
    kinds_of,
    read_text,
)
from inferpool.profiler._ring import read_history, unroll
from inferpool.profiler._surveys import build_breakdowns, build_samples

# A note is any record but an allocation or a free, with its number in the file and its moment.
_NOTE = np.dtype([(name, np.int64) for name in (*(RECORD.names or ()), "record", "moment")])
# In nanoseconds: about three days. The cap keeps sums from overflowing in a damaged file.
_LONGEST_WAIT = 1 << 48


def read_profile(path: Path, chunk_records: int = CHUNK_RECORDS) -> Profile:
    header = read_header(path)
    # A file that is being recorded grows meanwhile; what it holds now is enough.
    on_disk = room = (path.stat().st_size - LAYOUT.size) // RECORD.itemsize
    with path.open("rb") as opened:
        ring = unroll(opened) if header.ring_segments else None
        file = io.BytesIO(ring.contents) if ring else opened
        if ring:
            header = header._replace(prior_live_bytes=ring.prior_live)
            room = len(ring.contents) // RECORD.itemsize
        pairing = Pairing(room, min(header.prior_live_bytes, MAX_BYTES), ring.start if ring else 0)
        stream = RecordStream(file, chunk_records)
        notes = _read_notes(stream, room, pairing)
        time, live, blocks = pairing.result()
        breakdowns, bounds = build_breakdowns(notes[Kind.SURVEY]), notes[Kind.BOUNDS]
        is_damaged = stream.damaged or bool(ring and ring.is_damaged)
        is_damaged |= stream.has_gap and not is_being_recorded(path)
        is_cut = (on_disk if ring else stream.count) < header.record_count
        ending = _ending(path, header, is_cut or bool(ring and ring.is_cut), is_damaged)
        exits, rooms = notes[Kind.EXIT]["time"], notes[Kind.ROOM][["time", "a", "b"]]
        return Profile(
            path=path,
            header=header,
            ending=ending,
            duration=stream.last_time,
            time=time,
            live=live,
            blocks=blocks,
            samples=build_samples(notes[Kind.SAMPLE], breakdowns),
            breakdowns=breakdowns,
            marks=_marks(notes, stream.last_time, pairing.moment),
            refusals=_refusals(notes[Kind.REFUSE]),
            waits=_waits(notes[Kind.WAIT]),
            import_times=notes[Kind.IMPORT]["time"],
            limits=_limits(bounds),
            high_water=_high_water(bounds),
            sites={
                int(note["label"]) >> 8: Site.parse(text, bool(note["a"]))
                for note, text in _texts(file, notes[Kind.SITE])
            },
            tags={int(note["label"]): text for note, text in _texts(file, notes[Kind.TAG])},
            settings=dict(
                text.partition("=")[::2] for _, text in _texts(file, notes[Kind.SETTING])
            ),
            history=ring.history if ring else read_history(),
            exit_time=int(exits[-1])
            if len(exits) and ending in ("complete", "terminated")
            else None,
            last_room=Room(*rooms[-1].tolist()) if len(rooms) else None,
            peak_spilled=min(int(notes[Kind.SPILL]["a"].max(initial=0)), MAX_BYTES),
            unrolled=ring.contents if ring else None,
        )


def _read_notes(stream: RecordStream, room: int, pairing: Pairing) -> dict[Kind, Records]:
    parts = {kind: [np.empty(0, _NOTE)] for kind in Kind}
    for first, chunk in stream:
        notes = _split(chunk[: max(room - first, 0)], first, pairing)
        kinds = kinds_of(notes)
        for kind in Kind:
            parts[kind].append(notes[kinds == kind])
    return {kind: np.concatenate(parts.pop(kind)) for kind in Kind}


def _split(chunk: Records, first: int, pairing: Pairing) -> Records:
    """Hand the chunk's allocations and frees to `pairing`, and return its other records."""
    kinds = kinds_of(chunk)
    is_event = kinds <= Kind.FREE
    rows = np.flatnonzero(~is_event & (kinds != Kind.TEXT))
    notes = np.empty(len(rows), _NOTE)
    for name in RECORD.names or ():
        notes[name] = chunk[name][rows]
    notes["record"] = first + rows
    notes["moment"] = pairing.moment + np.cumsum(is_event)[rows]
    pairing.add(chunk[is_event])
    return notes


def _texts(file: BinaryIO, notes: Records) -> list[tuple[Records, str]]:
    return [(note, read_text(file, int(note["record"]), int(note["b"]))) for note in notes]


def _ending(path: Path, header: Header, is_cut: bool, is_damaged: bool) -> str:
    if is_damaged or header.ending >= len(ENDINGS):
        return "damaged"
    if is_cut:
        return "truncated"
    if ENDINGS[header.ending] == "unfinished" and is_being_recorded(path):
        return "recording"
    return ENDINGS[header.ending]


def _marks(notes: dict[Kind, Records], last_time: int, last_moment: int) -> Marks:
    begins, ends = notes[Kind.MARK_BEGIN], notes[Kind.MARK_END]
    _, ended, enders = np.intersect1d(begins["a"], ends["a"], return_indices=True)
    end_time, end = np.full(len(begins), last_time), np.full(len(begins), last_moment)
    finished = np.zeros(len(begins), bool)
    end_time[ended], end[ended] = ends["time"][enders], ends["moment"][enders]
    finished[ended] = True
    return Marks(
        begin_time=begins["time"],
        end_time=np.maximum(end_time, begins["time"]),
        begin=begins["moment"],
        end=np.maximum(end, begins["moment"]),
        finished=finished,
        thread=begins["head"] >> 8,
        depth=begins["label"] & 0xFF,
        record=begins["record"],
        name_length=begins["b"],
    )


def _refusals(notes: Records) -> Refusals:
    sizes = np.where(notes["b"] < 0, MAX_BYTES, notes["b"].clip(0, MAX_BYTES))
    return Refusals(notes["time"], notes["moment"], sizes, notes["head"] >> 8, notes["label"])


def _waits(notes: Records) -> Waits:
    return Waits(notes["time"], notes["a"].clip(0, _LONGEST_WAIT), notes["record"], notes["b"])


def _limits(bounds: Records) -> list[tuple[int, int | None]]:
    changes = bounds[np.diff(bounds["a"], prepend=-1) != 0]
    return [(int(note["time"]), int(note["a"]) if note["a"] >= 0 else None) for note in changes]


def _high_water(bounds: Records) -> int:
    peaks = bounds["b"]
    return int(peaks.max()) if len(peaks) and peaks.max() > peaks[0] else 0
