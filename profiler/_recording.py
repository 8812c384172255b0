"""`profile`, and what Python adds to a recording. It imports no runtime."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from inferpool._errors import ConfigError
from inferpool._pool import configure, default_pool
from inferpool.profiler import _recorder

RUN_MARK = "onnxruntime run"

_VARIABLE = "INFERPOOL_TRACE"

# A line in one of these says less about an allocation than the line that called it.
_RUNTIME_PACKAGES = ("inferpool", "keras", "numpy", "onnxruntime", "tensorflow", "torch")

_attached = False
_sought_modules: set[str] = set()


@contextmanager
def profile(path: str | os.PathLike[str]) -> Iterator[None]:
    """Record the default pool to `path`, in place of an earlier profile there.

    Child processes that use the pool record to `path`.PID. Raises ConfigError if `path` cannot
    be written or is some other file, or if this process is being recorded already.
    """
    from pathlib import Path

    from inferpool.profiler._header import ProfileError, clear_for_recording

    default_pool()
    if (current := _recorder.current_path()) is not None:
        raise ConfigError(f"inferpool: this process is already being recorded to {current}")
    file = Path(path).absolute()
    try:
        clear_for_recording(file)
    except ProfileError as error:
        raise ConfigError(f"inferpool: {error}") from None
    inherited = os.environ.get(_VARIABLE)
    _set_trace(str(file))
    try:
        attach()
        yield
    finally:
        _set_trace(None)
        _detach()
        os.environ.pop(_VARIABLE, None)
        if inherited is not None:
            os.environ[_VARIABLE] = inherited


def attach() -> None:
    """Add lines, imports and ONNX Runtime's runs to the recording, if there is one."""
    global _attached
    default_pool()
    path = _recorder.current_path()
    if path is None:
        return
    os.environ[_VARIABLE] = path  # absolute, for children that start in another folder
    _register_hooks()
    _recorder.start_lines(_file_ranks())
    _attached = True
    if _ImportNotes not in sys.meta_path:
        sys.meta_path.insert(0, _ImportNotes)


def is_attached() -> bool:
    """Whether a hook should mark its runtime's runs."""
    return _attached


def _detach() -> None:
    global _attached
    _recorder.stop_lines()
    _attached = False
    # A new list, since an import on another thread may be going through this one.
    sys.meta_path = [finder for finder in sys.meta_path if finder is not _ImportNotes]


class _ImportNotes:
    """A finder that only records each import, so that the report can tell loading from leaking."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name not in _sought_modules:  # an import that fails may be tried in every request
            _sought_modules.add(name)
            _recorder.note_import()


def _set_trace(path: str | None) -> None:
    setting: dict[str, Any] = {"trace": path}
    configure(**setting)


@cache
def _register_hooks() -> None:
    atexit.register(_recorder.stop_lines)
    atexit.register(_recorder.note_exit)
    _watch_endings()
    os.register_at_fork(after_in_parent=_recorder.resume_soon)


def _watch_endings() -> None:
    """Wraps the calls by which a process ends itself without running its exit handlers.

    docs/profile-reference.md promises that `ending` tells a clean end from a kill. Workers of
    multiprocessing end with os._exit, uvicorn with raise_signal(SIGTERM), and other SIGTERM
    handlers with os.kill. A signal handler of ours would not do: some libraries install theirs only
    if there is none.
    """
    calls = {"os": ("_exit", "kill"), "_signal": ("raise_signal",), "signal": ("raise_signal",)}
    for module_name, names in calls.items():
        namespace = getattr(sys.modules.get(module_name), "__dict__", {})
        for name in names:
            if getattr(namespace.get(name), "__module__", None) in ("posix", "_signal"):
                namespace[name] = getattr(_recorder, name)


def _file_ranks() -> tuple[tuple[bytes, int], ...]:
    """Parts of paths, each with a rank. An allocation is named after its highest-ranked frame.

    The runtimes and Python itself rank 0, other packages 1, and the user's own files highest.
    """
    runtimes = [f"-packages/{name}/" for name in _RUNTIME_PACKAGES]
    python = [
        "<frozen ",
        f"{sys.prefix}/bin/",
        getattr(os, "__file__", "os.py").removesuffix("os.py"),
    ]
    own = __file__.removesuffix("profiler/_recording.py")
    own_folders = [f"{own}{folder}/" for folder in ("allocator", "profiler", "integrations")]
    ranks = [
        *((part, 0) for part in runtimes + own_folders),
        ("/site-packages/", 1),
        ("/dist-packages/", 1),
        *((part, 0) for part in python if part),
    ]
    return tuple((part.encode(errors="surrogatepass"), rank) for part, rank in ranks)
