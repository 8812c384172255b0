"""The store: folders of files that appear whole, never change, and are checked before each use.

v1/KEY/entry.json     what the entry is, and the digest of each file beside it
v1/KEY.lock           while it is being built, in v1/KEY.*.draft/
v1/digests/           what was found in files that have not changed since
v1/unshared/          why models were loaded as usual
"""

from __future__ import annotations

import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from inferpool._units import format_size
from inferpool.integrations.weights import _digests, _policy
from inferpool.integrations.weights._errors import NotSharedError, StoreError
from inferpool.integrations.weights._file_systems import is_in_memory
from inferpool.integrations.weights._locks import BusyError, locked
from inferpool.integrations.weights._permissions import require_owner_only_writes
from inferpool.integrations.weights._settings import size_limit

VERSION = 1
_MANIFEST = "entry.json"
_KEY_LENGTH = 32
_MADV_POPULATE_READ = 22
_RECORDS_KEPT = {"digests": 1000, "unshared": 20}
_SLOW_TO_HASH_BYTES = 16 << 20
_SHORTEST_WAIT_SECONDS = 20
_SLOWEST_BYTES_PER_SECOND = 10 << 20


class EntrySpec(NamedTuple):
    identity: object  # everything that decides the entry's content, as JSON
    runtime: str
    source: str  # the model, in words
    weight_bytes: int
    working_bytes: int  # the most that the build writes
    # Fills a folder. May instead return a reason why it never can, which is then stored.
    build: Callable[[Path], str | None]

    @property
    def key(self) -> str:
        return _digests.digest_of(self.identity)[:_KEY_LENGTH]


class Entry(NamedTuple):
    key: str
    runtime: str
    source: str
    bytes: int
    last_used: float


class Store:
    """Its paths lead through an open descriptor, so renaming a folder above it changes nothing."""

    def __init__(self, descriptor: int, name: str) -> None:
        self._folder, self._name = Path(f"/proc/self/fd/{descriptor}"), name
        self._is_in_memory = is_in_memory(descriptor)
        self.digests = self._folder / "digests"

    def obtain(self, spec: EntrySpec) -> Path:
        """The folder of a valid entry, which is built first if need be."""
        folder = self._folder / spec.key
        if self._is_valid(folder):
            return folder
        if spec.weight_bytes > size_limit():
            raise self._too_large(spec.weight_bytes)
        if self._is_in_memory and not _policy.is_explicit_build:
            raise StoreError(
                f"{self._name} is on a tmpfs, where a build takes several times the model's size "
                "in memory: move it to a disk, or fill it with `inferpool weights build`"
            )
        _policy.require_few_throwaways()
        timeout = _SHORTEST_WAIT_SECONDS + spec.weight_bytes / _SLOWEST_BYTES_PER_SECOND
        with locked(folder.with_suffix(".lock"), timeout):
            if not self._is_valid(folder):
                self._build(spec, folder)
                if not self._is_valid(folder):
                    raise StoreError(f"what was written to {self._name} did not read back")
        return folder

    def entries(self) -> list[Entry]:
        """The most recently used first."""
        found = []
        for folder in self._folder.glob("[0-9a-f]" * _KEY_LENGTH):
            about = _digests.read_record(folder / _MANIFEST) or {"runtime": "", "source": "damaged"}
            with suppress(FileNotFoundError):
                size, used = _bytes_in(folder), folder.stat().st_mtime
                found.append(Entry(folder.name, about["runtime"], about["source"], size, used))
        return sorted(found, key=lambda entry: entry.last_used, reverse=True)

    def prune(self, room: int, used_since: float = 0) -> list[Entry]:
        """Remove the least recently used entries until the rest fit, and return them."""
        removed = []
        for entry in self.entries():
            room -= entry.bytes
            if room < 0 or entry.last_used < used_since:
                _remove(self._folder / entry.key)
                removed.append(entry)
        for name, kept in _RECORDS_KEPT.items():
            self._forget_all_but(name, kept)
        self._clear_abandoned_builds()
        return removed

    def note_unshared(self, source: str, reason: str) -> None:
        note = {"source": source, "reason": reason}
        with suppress(OSError):
            _digests.write_record(self._note_about(source), note)
            self._forget_all_but("unshared", _RECORDS_KEPT["unshared"])

    def note_shared(self, source: str) -> None:
        with suppress(OSError):
            self._note_about(source).unlink()

    def unshared(self) -> list[dict[str, str]]:
        return list(filter(None, map(_digests.read_record, self._newest_first("unshared"))))

    def _note_about(self, source: str) -> Path:
        return self._folder / "unshared" / _digests.digest_of(source)[:_KEY_LENGTH]

    def _is_valid(self, folder: Path) -> bool:
        try:
            for path in (folder, folder / _MANIFEST):
                require_owner_only_writes(path.stat(), f"an entry of {self._name}")
            about = _digests.read_record(folder / _MANIFEST)
            if not about or about["key"] != folder.name:
                return False
            if any(self._digest(folder / name) != sum_ for name, sum_ in about["files"].items()):
                return False
        except (FileNotFoundError, NotADirectoryError):
            return False
        with suppress(OSError):  # a store that is read-only still serves
            os.utime(folder)
        if size := about.get("excess_size"):
            if size <= size_limit():
                return False  # the limit has been raised since
            raise self._too_large(size)
        if about["refusal"]:
            raise NotSharedError(about["refusal"])
        return True

    def _digest(self, path: Path) -> str:
        with path.open("rb") as file:
            require_owner_only_writes(os.fstat(file.fileno()), f"an entry of {self._name}")
            return _digests.examine_cached(self.digests, file, _digest_in_huge_pages)

    def _build(self, spec: EntrySpec, folder: Path) -> None:
        for leftover in (folder, *self._folder.glob(f"{folder.name}.*.draft")):
            _remove(leftover)
        self._clear_abandoned_builds()
        if (free := shutil.disk_usage(self._folder).free) < spec.working_bytes:
            raise StoreError(
                f"the disk of {self._name} is too full: it has {format_size(free)} free, "
                f"and storing a model may take {format_size(spec.working_bytes)}"
            )
        draft = (
            self._folder / Path(tempfile.mkdtemp(".draft", f"{folder.name}.", self._folder)).name
        )
        try:
            refusal = spec.build(draft)
            size = _bytes_in(draft)
            # A refused entry is kept empty, so that no later start builds it again.
            excess_size = size if size > size_limit() and not refusal else None
            for path in list(draft.iterdir()):
                _remove(path) if refusal or excess_size else _finish(path)
            if _bytes_in(draft) > _SLOW_TO_HASH_BYTES:
                time.sleep(_digests.SETTLING_SECONDS)  # a newer file's digest cannot be cached
            about: dict[str, Any] = {
                "key": folder.name,
                "runtime": spec.runtime,
                "source": spec.source,
                "refusal": refusal,
                "excess_size": excess_size,
                "files": {path.name: self._digest(path) for path in draft.iterdir()},
            }
            _digests.write_record(draft / _MANIFEST, about)
            draft.rename(folder)
        finally:
            _remove(draft)
        self.prune(size_limit())

    def _too_large(self, size: int) -> StoreError:
        return StoreError(
            f"a model of {format_size(size)} does not fit in "
            f"INFERPOOL_WEIGHTS_LIMIT ({format_size(size_limit())})"
        )

    def _clear_abandoned_builds(self) -> None:
        for path in [*self._folder.glob("*.draft"), *self._folder.glob("*.lock")]:
            with suppress(BusyError), locked(self._folder / f"{path.name[:_KEY_LENGTH]}.lock", 0):
                if path.suffix == ".draft":
                    _remove(path)

    def _newest_first(self, name: str) -> list[Path]:
        times = {}
        for path in (self._folder / name).glob("*"):
            with suppress(FileNotFoundError):
                times[path] = path.stat().st_mtime
        return sorted(times, key=times.__getitem__, reverse=True)

    def _forget_all_but(self, name: str, kept: int) -> None:
        for path in self._newest_first(name)[kept:]:
            _remove(path)


def _finish(path: Path) -> None:
    """Writing leaves small pages in the cache, which must go before huge ones can be read in."""
    path.chmod(0o400)
    with path.open("rb") as file:
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _digest_in_huge_pages(file: BinaryIO) -> str:
    """A file's first reader decides the size of its pages for all who map it later."""
    with suppress(OSError, ValueError), mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as whole:
        whole.madvise(mmap.MADV_HUGEPAGE)
        whole.madvise(_MADV_POPULATE_READ)
    return _digests.digest_of_file(file)


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*") if path.name != _MANIFEST)


def _remove(path: Path) -> None:
    """Only ever by unlinking, which is safe while another process maps the files."""
    with suppress(FileNotFoundError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def opened(name: str, *, create: bool = True) -> Iterator[Store]:
    """Within the block, whatever the file system refuses becomes a StoreError."""

    def enter(path: Path, shown: str) -> int:
        if create and not path.exists():
            path.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        descriptors.callback(os.close, descriptor)
        require_owner_only_writes(os.fstat(descriptor), shown)
        return descriptor

    if not name.startswith("/"):
        raise StoreError(f"{name} cannot be used: there is no such home folder")
    with ExitStack() as descriptors:
        try:
            root = enter(Path(name), name)
            version = enter(Path(f"/proc/self/fd/{root}/v{VERSION}"), f"{name}/v{VERSION}")
            for part in _RECORDS_KEPT:
                with suppress(OSError):  # the store works without these
                    enter(Path(f"/proc/self/fd/{version}/{part}"), f"{name}/v{VERSION}/{part}")
            yield Store(version, name)
        except OSError as error:
            raise StoreError(f"{name} cannot be used: {error.strerror or error}") from error
