"""`install` and `uninstall`: hooking each runtime now, or as it is imported."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from inferpool._errors import ConfigError, HookError
from inferpool._ffi import lib
from inferpool._pool import default_pool
from inferpool._settings import effective_settings, parse_switch
from inferpool.integrations._import_watch import ImportWatch
from inferpool.integrations._runtimes import RUNTIMES, hook_of

_TESTED_MACHINE = "x86_64"

OnError = Callable[[Exception], None]


class _Request(NamedTuple):
    required: bool
    on_error: OnError


# Runtimes to hook once they are imported.
_awaited: dict[str, _Request] = {}
_hooked: set[str] = set()
# One each: a hook runs inside its runtime's import, and a shared lock could cross an import lock.
_locks: dict[str, threading.RLock] = {}


def _renew_locks() -> None:
    _locks.update((runtime, threading.RLock()) for runtime in RUNTIMES)


_renew_locks()
os.register_at_fork(after_in_child=_renew_locks)


def _raise(error: Exception) -> None:
    raise error


def _warn(error: Exception) -> None:
    warnings.warn(f"{error}; it runs on its own allocator", RuntimeWarning, stacklevel=2)


def _is_imported(runtime: str) -> bool:
    return sys.modules.get(runtime) is not None


def is_hooked(runtime: str) -> bool:
    """False while its hook is still proving itself."""
    return runtime in _hooked


def _setting(name: str) -> tuple[str, str]:
    return next((s.value, s.source) for s in effective_settings() if s.name == name)


def _hook(runtime: str) -> None:
    if os.uname().machine != _TESTED_MACHINE:
        raise HookError(f"the hook has only been tested on {_TESTED_MACHINE}")
    if _setting("trace")[0] != "none":
        from inferpool.profiler._recording import attach

        attach()
    lib.inferpool_private_begin_probe()
    try:
        hook_of(runtime).install()
    finally:
        lib.inferpool_private_end_probe(default_pool()._handle)
    _hooked.add(runtime)


def _on_import(runtime: str) -> None:
    with _locks[runtime]:
        request = _awaited.pop(runtime, None)
        if request is None or runtime in _hooked:
            return None
        try:
            default_pool()
        except (ConfigError, MemoryError) as unusable:
            return request.on_error(unusable)
        try:
            _hook(runtime)
        except Exception as cause:
            reason = str(cause).removeprefix("inferpool: ")
            error = HookError(f"inferpool: cannot hook {runtime}: {reason}")
            error.__cause__ = cause
            (request.on_error if request.required else _warn)(error)


_watch = ImportWatch(_awaited, _on_import)


@atexit.register
def _report_missed_imports() -> None:
    for runtime in filter(_is_imported, list(_awaited)):
        _warn(HookError(f"inferpool: cannot hook {runtime}: another import hook loaded it"))


def _announce(runtimes: Sequence[str]) -> None:
    if parse_switch(_setting("verbose")[0]):
        limit, source = _setting("limit")
        hooks = ", ".join(name for name in runtimes if _is_imported(name) or find_spec(name))
        print(f"inferpool: hooks {hooks or 'nothing'}; limit {limit} ({source})", file=sys.stderr)


def activate(named: Sequence[str], on_error: OnError) -> None:
    """Hook the named runtimes, or with no names all that can be, warning of the rest."""
    for runtime in named:
        if runtime not in RUNTIMES:
            raise HookError(f"inferpool: {runtime!r} is none of {', '.join(RUNTIMES)}")
        if not _is_imported(runtime) and find_spec(runtime) is None:
            raise HookError(f"inferpool: cannot hook {runtime}: it is not installed")
    _announce(named or RUNTIMES)
    _watch.start()
    for runtime in named or RUNTIMES:
        if runtime not in _hooked and (named or runtime not in _awaited):
            _awaited[runtime] = _Request(bool(named), on_error)
        if _is_imported(runtime):
            import_module(runtime)  # waits if another thread is still importing it
            _on_import(runtime)


def install(*runtimes: str) -> None:
    """Put runtimes on the default pool, now or when they are imported.

    With no names that is every supported one, with a warning for each that cannot be hooked.
    A named one that cannot be raises HookError, here or from its import.
    """
    default_pool()
    activate(runtimes, _raise)


def uninstall() -> None:
    """Send new requests back to each runtime's own allocator. Live blocks stay valid."""
    _watch.stop()
    _awaited.clear()
    for runtime in RUNTIMES:
        with _locks[runtime]:
            if runtime in _hooked:
                hook_of(runtime).uninstall()
                _hooked.remove(runtime)
