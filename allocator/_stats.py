"""A snapshot of a pool's counters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NoReturn

from inferpool._ffi import ffi, lib
from inferpool._native import check_status, text_of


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
    """A pool's counters at one moment. `resident_bytes` is capacity plus cache."""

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

    def as_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"by_runtime": dict(self.by_runtime)}


Stats.__module__ = "inferpool"


def read_stats(handle: Any) -> Stats:
    raw = ffi.new("inferpool_stats *", {"struct_size": ffi.sizeof("inferpool_stats")})
    live_by_tag = ffi.new("uint64_t[]", lib.INFERPOOL_PRIVATE_MAX_TAGS)
    check_status(lib.inferpool_get_stats(handle, raw, live_by_tag, len(live_by_tag)))
    values = {f.name: getattr(raw, f.name) for f in fields(Stats) if f.name != "by_runtime"}
    if raw.limit_bytes == lib.INFERPOOL_NO_LIMIT:
        values["limit_bytes"] = None
    by_runtime = _FrozenCounts(
        (text_of(name), live)
        for tag, live in enumerate(live_by_tag)
        if (name := lib.inferpool_tag_name(tag))
    )
    return Stats(**values, by_runtime=by_runtime)
