"""Profiles written by hand, on a clock that only the test moves."""

import struct
from contextlib import contextmanager

from inferpool.profiler._analysis import analyse
from inferpool.profiler._header import ENDINGS, NO_LIMIT, Header
from inferpool.profiler._records import TEXT_PIECE_BYTES, Kind
from inferpool.profiler._ring import SEGMENT_BYTES
from inferpool.profiler._surveys import FIGURES
from support import MIB

SECOND = 10**9
_TICK = SECOND // 40


class Story:
    """A process with `heap`, `mapped` and `inherited` bytes beside a pool that holds `cache`."""

    def __init__(self, folder, *, release_after=2, prealloc=0, prior=0, inherited=0):
        self.heap, self.mapped, self.cache, self.unwritten = 50 * MIB, 0, 0, 0
        self.inherited, self.faulted, self.heap_free = inherited, 0, 0
        self.surveys = True
        self.path = folder / "story.ipool"
        self._header = Header(0, 1, 0, 0, 0, 0, 0, prior, NO_LIMIT, 0, inherited)
        self._records, self._sizes, self._sites = [], {}, {}
        self._start, self._time, self._count, self._live = 0, 0, 0, prior
        self._text(Kind.SETTING, f"release_after_ns={int(release_after * SECOND)}")
        self._text(Kind.SETTING, f"prealloc_bytes={prealloc}")
        self.wait(0.025)

    def allocate(self, size, line="app.py:1 in main", thread=1):
        if line not in self._sites:
            self._sites[line] = len(self._sites) + 1
            self._text(Kind.SITE, line, label=self._sites[line] << 8)
        self._count += 1
        self._sizes[self._count] = size
        self._live += size
        self._put(Kind.ALLOCATE, self._count, size, self._sites[line] << 8, thread)
        return self._count

    def free(self, *blocks):
        for block in blocks:
            self._live -= self._sizes.pop(block)
            self._put(Kind.FREE, block)

    def free_prior(self, size):
        self._live -= size
        self._put(Kind.FREE, 0, size)

    @contextmanager
    def mark(self, name="request", thread=1):
        self._count += 1
        number = self._count
        self._text(Kind.MARK_BEGIN, name, number, thread=thread)
        yield
        self._put(Kind.MARK_END, number, thread=thread)

    def requests(self, count, size=4 * MIB):
        """The body of the loop runs inside each."""
        for number in range(count):
            with self.mark():
                work = self.allocate(size, "app.py:2 in work")
                yield number
                self.free(work)
            self.wait(0.025)

    def serve(self, count, size=4 * MIB):
        list(self.requests(count, size))

    def wait(self, seconds):
        for _ in range(round(seconds * SECOND / _TICK)):
            self._time += _TICK
            pool = self._live + self.cache - self.unwritten
            private = pool + self.heap
            process = private + self.inherited + self.mapped
            figures = dict.fromkeys(FIGURES, 0) | {
                **{name: getattr(self, name) for name in ("inherited", "mapped", "faulted")},
                "process": process,
                "proportional": process,
                "private": private,
                "pool": pool,
                "libc_resident": self.heap,
                "libc_used": self.heap - self.heap_free,
                "libc_free": self.heap_free,
            }
            for part in range(len(FIGURES) // 2 * self.surveys):
                self._put(Kind.SURVEY, *(figures[name] for name in FIGURES[2 * part :][:2]), part)
            self._put(Kind.SAMPLE, self._live + self.cache, process, self.mapped >> 10)

    def imports(self):
        self._put(Kind.IMPORT)

    def forks(self, *, is_recorded):
        """All that it has is shared from now on."""
        self.inherited, self.heap = self.inherited + self.heap, 0
        if is_recorded:
            header = Header(0, 2, 1, 1, 0, self._time, 0, 0, NO_LIMIT, 0, self.inherited)
            self.path.with_name(f"{self.path.name}.2").write_bytes(header.pack())
        self.wait(0.025)

    def exits(self):
        """As Python does: what is still live goes afterwards, and that takes a while."""
        self._put(Kind.EXIT)
        self.free(*self._sizes)
        self.wait(0.5)
        self._header = self._header._replace(ending=ENDINGS.index("complete"))
        return self.findings()

    def findings(self, digests=()):
        """With digests, the story is a flight recording's one segment."""
        contents = self._header.pack() + b"".join(self._records)
        if digests:
            front = self._header._replace(ring_segments=3).pack()
            front += b"".join(struct.pack("<8Q", *digest) for digest in digests)
            start = struct.pack("<IIQQQ", Kind.SEGMENT, 0, self._start, 0, 7)
            contents = front.ljust(SEGMENT_BYTES, b"\0") + start + b"".join(self._records)
        self.path.write_bytes(contents)
        return analyse(self.path).findings

    def begin_at(self, seconds):
        self._records = []
        self._start = self._time = seconds * SECOND

    def _put(self, kind, a=0, b=0, label=0, thread=1):
        self._time += 1000
        self._records.append(struct.pack("<IIQQQ", kind | thread << 8, label, self._time, a, b))

    def _text(self, kind, text, a=0, **fields):
        for start in range(0, len(text), TEXT_PIECE_BYTES):
            self._records.append(struct.pack("<II24s", Kind.TEXT, 0, text[start:].encode()))
        self._put(kind, a, len(text), **fields)


def kinds(findings):
    return [finding.kind for finding in findings]
