"""A snapshot of a pool's counters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NoReturn

from inferpool._ffi import ffi, lib
from inferpool._native import text_of


class _FrozenCounts(dict[str, int]):
    """Read-only, yet a dict to json and pickle, which a mapping proxy is not."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("Stats is frozen")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[str, int]]]:
        return type(self), (dict(self),)


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A pool's counters at one moment. Resident plus overdrawn is capacity plus cache."""

    live_bytes: int
    capacity_bytes: int
    resident_bytes: int
    cached_bytes: int
    peak_live_bytes: int
    peak_resident_bytes: int
    limit_bytes: int | None
    allocations: int
    frees: int
    moved_bytes: int
    released_bytes: int
    refusals: int
    by_runtime: Mapping[str, int]
    overdrawn_bytes: int = 0
    requests_running: int = 0
    requests_waiting: int = 0
    waited_ns: int = 0
    reruns: int = 0
    busy_refusals: int = 0
    too_large_refusals: int = 0
    splits: int = 0
    spilled_bytes: int = 0
    group_processes: int | None = None
    group_resident_bytes: int | None = None
    group_cached_bytes: int | None = None
    group_overdrawn_bytes: int | None = None
    shared_limit_bytes: int | None = None

    @property
    def waited_seconds(self) -> float:
        return self.waited_ns / 1e9

    def as_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"by_runtime": dict(self.by_runtime)}


Stats.__module__ = "inferpool"


def stats_from_snapshot(snapshot: Any) -> Stats:
    counters = snapshot.stats
    values = {f.name: getattr(counters, f.name) for f in fields(Stats) if f.name != "by_runtime"}
    for limit in ("limit_bytes", "shared_limit_bytes"):
        if values[limit] == lib.INFERPOOL_NO_LIMIT:
            values[limit] = None
    if not counters.group_processes:
        values |= {name: None for name in values if name.startswith("group_")}
    tags = zip(snapshot.tag_names, snapshot.live_by_tag, strict=True)
    by_runtime = _FrozenCounts((text_of(name), live) for name, live in tags if name[0] != b"\0")
    return Stats(**values, by_runtime=by_runtime)


def read_stats(handle: Any) -> Stats:
    snapshot = ffi.new("inferpool_private_snapshot *")
    lib.inferpool_private_take_snapshot(handle, snapshot)
    return stats_from_snapshot(snapshot)
