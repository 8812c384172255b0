"""The figures of this environment's group.

Reading them means joining the group, so `doctor` runs this in a process of its own.
"""

from __future__ import annotations

import json
import sys

import inferpool
from inferpool._ffi import ffi, lib
from inferpool._native import text_of


def probe() -> dict[str, object] | None:
    stats = inferpool.stats()
    if stats.group_processes is None:
        return None
    path = ffi.new("char[512]")
    lib.inferpool_private_describe_ledger(path, len(path))
    return {
        "ledger": text_of(path),
        "processes": stats.group_processes - 1,
        "resident_bytes": stats.group_resident_bytes,
        "cached_bytes": stats.group_cached_bytes,
        "overdrawn_bytes": stats.group_overdrawn_bytes,
    }


if __name__ == "__main__":
    try:
        print("\n" + json.dumps(probe()))
    except inferpool.ConfigError as error:
        sys.exit(str(error))
