"""Runs a program as `python PROGRAM` would, and notes its threads and its use of the pool.

python observer.py NOTES PROGRAM
"""

import ast
import atexit
import json
import sys
import time
import types
from contextlib import suppress
from pathlib import Path

RELEASE_THREAD = "inferpool"
PATIENCE_SECONDS = 15


def thread_names():
    names = []
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            names.append((task / "comm").read_text().strip())
    return sorted(names)


def settled_threads():
    """The kernel lists a thread for a moment after it was joined."""
    before = None
    while (now := thread_names()) != before:
        before = now
        time.sleep(0.03)
    return now


def pool_figure(name):
    pool = sys.modules.get("inferpool")
    return getattr(pool.stats(), name) if pool else 0


def threads_at_rest():
    """Without the one thread that the pool may have for as long as it has a cache."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while RELEASE_THREAD in (names := settled_threads()) and time.monotonic() < deadline:
        if pool_figure("cached_bytes"):
            names.remove(RELEASE_THREAD)
            break
    return names


def split_after_imports(program):
    body = ast.parse(program.read_text()).body
    imports = [n for n, node in enumerate(body, 1) if isinstance(node, ast.Import | ast.ImportFrom)]
    parts = body[: imports[-1]], body[imports[-1] :]
    return [compile(ast.Module(part, []), str(program), "exec") for part in parts]


def observe(notes_file, program):
    notes = {}

    def note(**figures):
        notes.update(figures)
        notes_file.write_text(json.dumps(notes))

    # Registered first, so it runs after the program's own handlers.
    @atexit.register
    def note_the_end():
        note(threads_at_end=threads_at_rest(), allocations_at_end=pool_figure("allocations"))

    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = str(program)
    sys.argv, sys.path[0] = [str(program)], str(program.parent)
    imports, rest = split_after_imports(program)
    exec(imports, vars(main))
    note(threads_after_imports=settled_threads())
    note(allocations_after_imports=pool_figure("allocations"))
    exec(rest, vars(main))


if __name__ == "__main__":
    observe(*map(Path, sys.argv[1:]))
