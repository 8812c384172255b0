"""Telling a recording which operator ran when, from ONNX Runtime's own profiler.

That profiler holds its events in memory and cannot be restarted, so it sees only a session's first
run. Later runs allocate in the same order, by which the report finds their operators.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from inferpool.integrations._standard_imports import StandardImports
from inferpool.integrations.onnxruntime._records import SessionRecord
from inferpool.profiler._marking import are_layers_marked, note_operator

_ENDING = "_kernel_time"


@contextmanager
def profiling(session: object, record: SessionRecord, options: Any) -> Iterator[None]:
    """Around the construction of a session: turn its profiler on, if a recording wants layers."""
    if not are_layers_marked() or options.enable_profiling:
        yield
        return
    with StandardImports():  # only now, since they take 1 MiB
        import shutil
        import tempfile
    folder = tempfile.mkdtemp(prefix="inferpool-operators-")
    record.remove_profile = weakref.finalize(session, shutil.rmtree, folder, ignore_errors=True)
    prefix = options.profile_file_prefix
    options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
    try:
        yield
    finally:
        options.enable_profiling, options.profile_file_prefix = False, prefix


def noting(session: object, record: SessionRecord, run: Callable[[], Any]) -> Callable[[], Any]:
    return partial(_run_and_note, session, record, run) if record.remove_profile else run


def _run_and_note(session: Any, record: SessionRecord, run: Callable[[], Any]) -> Any:
    outputs = run()
    remove, record.remove_profile = record.remove_profile, None
    if remove:
        # Forks of one session share its file, which only the first to run can read.
        with suppress(OSError, ValueError):
            _note_operators(session)
        remove()
    return outputs


def _note_operators(session: Any) -> None:
    with StandardImports():
        import json
        from pathlib import Path
    started = session.get_profiling_start_time_ns
    for event in json.loads(Path(session.end_profiling()).read_bytes()):
        if event["name"].endswith(_ENDING) and event["tid"] == threading.get_native_id():
            name = f"{event['name'].removesuffix(_ENDING)} ({event['args']['op_name']})"
            note_operator(name, started + 1000 * event["ts"])
