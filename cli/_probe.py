"""Whether one runtime's allocations reach the pool. `doctor` runs this in a process of its own."""

from __future__ import annotations

import json
import sys
from importlib import import_module

import inferpool
from inferpool.integrations._runtimes import hook_of


def probe(runtime: str) -> dict[str, object]:
    version = None
    try:
        version = str(import_module(runtime).__version__)
        inferpool.install(runtime)
        result = hook_of(runtime).exercise()
        pool_bytes = inferpool.stats().by_runtime.get(runtime, 0)
        del result
    except Exception as error:
        return {"version": version, "pool_bytes": 0, "problem": str(error) or repr(error)}
    problem = None if pool_bytes else "a real computation took no memory from the pool"
    return {"version": version, "pool_bytes": pool_bytes, "problem": problem}


if __name__ == "__main__":
    print("\n" + json.dumps(probe(sys.argv[1])))
