"""Profiles of made-up services, in made-up time."""

from itertools import count

import numpy as np

from inferpool._mark_notes import CALL_DEPTH, REQUEST_DEPTH
from inferpool.profiler._header import ENDINGS, NO_LIMIT, Header
from inferpool.profiler._records import RECORD, TEXT_PIECE_BYTES, Kind
from inferpool.profiler._surveys import FIGURES

MIB = 1 << 20
TAGS = {"numpy": 1, "onnxruntime": 2, "torch": 3, "malloc": 4}

_SECOND = 10**9
_EPOCH = 1_700_000_000


class Script:
    """Times are seconds. The process is its live bytes plus `outside`, sampled at each event."""

    def __init__(self, path, pid=100, *, start=0, outside=50 * MIB, inherited=0, ending="complete"):
        self.path, self._outside, self._inherited = path, outside, inherited
        self._header = Header(
            *(ENDINGS.index(ending), pid, 100, path.name.endswith(f".{pid}"), 0),
            *(int((_EPOCH + start) * _SECOND), 0, inherited, NO_LIMIT),
        )
        self._entries, self._numbers, self._tags = [], count(1), set()
        self.add(0, Kind.SETTING, text=f"release_after_ns={2 * _SECOND}")

    def worker(self, pid, **options):
        return Script(self.path.with_name(f"{self.path.name}.{pid}"), pid, **options)

    def add(self, time, kind, a=0, b=0, *, label=0, thread=1, text=None, change=0):
        self._entries.append((round(time * _SECOND), kind, a, b, label, thread, text, change))

    def site(self, number, line):
        self.add(0, Kind.SITE, label=number << 8, text=line)

    def block(self, born, died, size, *, thread=1, runtime="numpy", site=0):
        if runtime not in self._tags:
            self._tags.add(runtime)
            self.add(0, Kind.TAG, label=TAGS[runtime], text=runtime)
        address, label = next(self._numbers) << 12, TAGS[runtime] | site << 8
        self.add(born, Kind.ALLOCATE, address, size, label=label, thread=thread, change=size)
        if died is not None:
            self.add(died, Kind.FREE, address, thread=thread, change=-size)

    def mark(self, begin, end, name, *, thread=1, depth=0):
        number = next(self._numbers)
        self.add(begin, Kind.MARK_BEGIN, number, label=depth, thread=thread, text=name)
        self.add(end, Kind.MARK_END, number, thread=thread)

    def request(self, begin, end, need, name="work", *, thread=1, size=0, can_wait=True):
        if can_wait:
            self.mark(begin, begin, str(size), thread=thread, depth=REQUEST_DEPTH)
        self.mark(begin, end, name, thread=thread)
        self.block(begin + 1e-4, end - 1e-4, need, thread=thread)

    def call(self, begin, end, need, shape, traits="0", *, model="Bert", thread=1):
        """A call of a PyTorch model. `traits` are as `note_call` writes them."""
        self.mark(begin, begin, traits, thread=thread, depth=CALL_DEPTH)
        name = f"torch call {model} ids={shape}"
        self.request(begin, end, need, name, thread=thread, can_wait=False)

    def survey(self, time, **figures):
        values = [figures.get(name, 0) for name in FIGURES]
        for part in range(len(FIGURES) // 2):
            self.add(time, Kind.SURVEY, *values[2 * part : 2 * part + 2], label=part)

    def save(self):
        records, live = [], self._inherited
        for time, kind, a, b, label, thread, text, change in sorted(
            self._entries, key=lambda entry: entry[0]
        ):
            if text is not None:
                raw = text.encode()
                b = len(raw)
                for first in range(0, b, TEXT_PIECE_BYTES):
                    piece = raw[first : first + TEXT_PIECE_BYTES].ljust(TEXT_PIECE_BYTES, b"\0")
                    records.append((Kind.TEXT, 0, *np.frombuffer(piece, "<i8")))
            records.append((kind | thread << 8, label, time, a, b))
            if change:
                live += change
                records.append((Kind.SAMPLE, 0, time, live, live + self._outside))
        self.path.write_bytes(self._header.pack() + np.array(records, RECORD).tobytes())
        return self.path
