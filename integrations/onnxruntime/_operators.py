"""Telling a recording which operator ran when, from ONNX Runtime's own profiler.

That profiler holds its events in memory and cannot be restarted, so it sees only a session's first
run. Later runs allocate in the same order, by which the report finds their operators.
"""

from __future__ import annotations

import json
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from inferpool.integrations.onnxruntime._native import extension
from inferpool.integrations.onnxruntime._patching import Method, wrap_method
from inferpool.profiler._marking import are_layers_marked, note_operator

_ENDING = "_kernel_time"

# Sessions that have not run yet, each with what removes the folder of its profile.
_profiled: weakref.WeakKeyDictionary[object, Callable[[], object]] = weakref.WeakKeyDictionary()


def patch() -> None:
    wrap_method(extension.InferenceSession, "__init__", _construct)


def noting(session: object, run: Callable[[], Any]) -> Callable[[], Any]:
    return partial(_run_and_note, session, run) if session in _profiled else run


def _construct(original: Method, session: object, options: Any, *rest: Any, **named: Any) -> None:
    is_ours = are_layers_marked() and isinstance(options, extension.SessionOptions)
    if not is_ours or options.enable_profiling:
        original(session, options, *rest, **named)
        return
    folder = tempfile.mkdtemp(prefix="inferpool-operators-")
    remove = weakref.finalize(session, shutil.rmtree, folder, ignore_errors=True)
    prefix = options.profile_file_prefix
    options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
    try:
        original(session, options, *rest, **named)
    finally:
        options.enable_profiling, options.profile_file_prefix = False, prefix
    _profiled[session] = remove


def _run_and_note(session: Any, run: Callable[[], Any]) -> Any:
    outputs = run()
    if remove := _profiled.pop(session, None):
        # Forks of one session share its file, which only the first to run can read.
        with suppress(OSError, ValueError):
            _note_operators(session)
        remove()
    return outputs


def _note_operators(session: Any) -> None:
    started = session.get_profiling_start_time_ns
    for event in json.loads(Path(session.end_profiling()).read_bytes()):
        if event["name"].endswith(_ENDING) and event["tid"] == threading.get_native_id():
            name = f"{event['name'].removesuffix(_ENDING)} ({event['args']['op_name']})"
            note_operator(name, started + 1000 * event["ts"])
